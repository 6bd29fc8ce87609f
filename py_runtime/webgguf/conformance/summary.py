"""Reports as people read them: verdicts, then a matrix of ops by adapters, in text or as one HTML page."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from webgguf.conformance.report import Entry, Report, failures, title_of
from webgguf.conformance.verdict import verdict_of

PLOT_DECADES = 9  # the plots run from 1e-9 to 1


@dataclass
class Cell:
    """The cases of one op and type on one adapter."""

    cases: list[dict[str, Any]]

    def count(self, status: str) -> int:
        return sum(case["status"] == status for case in self.cases)

    @property
    def status(self) -> str:
        return next((status for status in ("fail", "pass", "skip") if self.count(status)), "absent")

    def __str__(self) -> str:
        if self.status in ("skip", "absent"):
            return "skip" if self.cases else "-"
        if self.count("fail"):
            return f"FAIL {self.count('fail')} of {len(self.cases)}"
        worst = max(case["max_error"] or 0 for case in self.cases)
        return f"{self.count('pass')} pass, {f'{worst:.0e}' if worst else 'exact'}" + (
            f", {self.count('skip')} skip" if self.count("skip") else ""
        )


def matrix(entries: list[Entry]) -> dict[tuple[str, str], list[Cell]]:
    rows: dict[tuple[str, str], list[Cell]] = {}
    for column, entry in enumerate(entries):
        for case in entry["cases"]:
            rows.setdefault((case["op"], case["dtype"]), [Cell([]) for _ in entries])[column].cases.append(case)
    ops = list(dict.fromkeys(op for op, _ in rows))
    return dict(sorted(rows.items(), key=lambda row: ops.index(row[0][0])))


def disagreements(entries: list[Entry]) -> dict[str, list[str]]:
    """The cases that fail on some adapters and not on others, with their status on each."""
    return {name: row for name, row in statuses(entries, "cases").items() if "fail" in row and set(row) != {"fail"}}


def statuses(entries: list[Entry], part: str) -> dict[str, list[str]]:
    """Each of the `cases` or `models`, with its status on each adapter."""
    columns = [{result["name"]: result["status"] for result in entry[part]} for entry in entries]
    return {name: [known.get(name, "-") for known in columns] for known in columns for name in known}


def scientific(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1e}"


def as_text(reports: list[Report]) -> str:
    entries = [entry for report in reports for entry in report["adapters"]]
    lines = []
    for number, entry in enumerate(entries, 1):
        _, headline, totals, advice = verdict_of(entry)
        lines += [f"[{number}] {title_of(entry)}", *(f"    {line}" for line in (headline, totals, *advice)), ""]
    table = [[op, dtype, *map(str, cells)] for (op, dtype), cells in matrix(entries).items()]
    table += [[name, "", *row] for name, row in (disagreements(entries) | statuses(entries, "models")).items()]
    if table:
        table.insert(0, ["op", "type", *(f"[{number + 1}]" for number in range(len(entries)))])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table), ""]
    for number, entry in enumerate(entries, 1):
        for model in entry["models"]:
            lines.append(
                f"[{number}] {model['name']}, {model['half']} against f32: {model['status']}, mean KL "
                f"{scientific(model['kl'])}, top-1 {model['top1']}, first parts at {model['first_parting'] or 'no op'}"
            )
        if table:  # which may have scrolled the verdict away
            lines.append(f"[{number}] {verdict_of(entry).headline}")
        for what, command in failures(entry):
            lines += [f"[{number}] FAILED {what}", f"    {command}"]
    return "\n".join(lines).rstrip()


def height_of(error: float | None) -> float:
    """From 0 at the top of a plot to 1 at the bottom, where exact results lie."""
    return 0.0 if error is None else min(1.0, max(0.0, -math.log10(error or 1e-99) / PLOT_DECADES))


def as_html(reports: list[Report]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"scientific": scientific, "height": height_of, "title_of": title_of, "failures": failures}
    environment.filters["verdict_of"] = verdict_of
    entries = [entry for report in reports for entry in report["adapters"]]
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    tables = {"matrix": matrix(entries), "disagreements": disagreements(entries), "models": statuses(entries, "models")}
    return template.render(reports=reports, entries=entries, decades=PLOT_DECADES, **tables)

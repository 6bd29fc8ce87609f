"""A comparison as JSON, Markdown, CSV or an HTML page. Names, prompts and replies stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from webgguf.evaluate import table
from webgguf.evaluate.table import COLUMNS, MEANINGS, extent, figure

MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")
FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
UNPLOTTED = ("context", "max_context", "precision", "recall")


def markdown(document: dict[str, Any]) -> str:
    def text(value: str) -> str:
        return MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(value.split()))

    def grid(rows: list[list[str]]) -> str:
        lines = ["| " + " | ".join(map(text, row)) + " |" for row in rows]
        return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])

    parts = [grid(table.cells(document)), *map(text, [table.choice(document), *table.notes(document)])]
    if rows := _difference_rows(document):
        parts += ["## Where the models differ", grid(rows)]
    return "\n\n".join(parts) + "\n"


def spreadsheet(document: dict[str, Any]) -> str:
    """Figures are plain numbers. Text that a spreadsheet would run as a formula goes behind an apostrophe."""

    def text(value: str) -> str:
        # A spreadsheet that splits at semicolons or tabs would start a cell there.
        return re.sub(rf"(^|[;\t\r\n])(?={FORMULA.pattern})", r"\1'", value)

    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(["model", *COLUMNS, "chosen", "verdict", "error"])
    for model in document["models"]:
        words = table.verdict(document, model), model["error"] or ""
        figures = [figure(model, key) for key in COLUMNS]
        writer.writerow([text(model["path"]), *figures, model["path"] == document["chosen"], *map(text, words)])
    return "\ufeff" + out.getvalue()  # without the mark, Excel does not read UTF-8


def page(document: dict[str, Any]) -> str:
    source = Path(__file__).with_name("comparison.html.jinja").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    return template.render(
        choice=table.choice(document),
        chosen=document["chosen"],
        rows=[[name, verdict, *figures] for name, *figures, verdict in table.cells(document)],
        meanings={COLUMNS[key].title: MEANINGS[key] for key in table.measured_keys(document) if key in MEANINGS},
        notes=table.notes(document),
        plots=[_plot(document, key) for key in table.measured_keys(document) if key not in UNPLOTTED],
        differences=_difference_rows(document),
    )


def _plot(document: dict[str, Any], key: str) -> dict[str, Any]:
    """Bars from zero, with their ends as percentages of the width."""
    values = [(model, value) for model in document["models"] if (value := figure(model, key)) is not None]
    ends = [[value, *(extent(model, key) or [])] for model, value in values]
    longest = max(map(max, ends)) or 1
    bars = [
        {"name": model["path"], "value": COLUMNS[key].show(value), "chosen": model["path"] == document["chosen"]}
        | {"ends": [round(100 * end / longest, 2) for end in each]}
        for (model, value), each in zip(values, ends, strict=True)
    ]
    return {"title": COLUMNS[key].title, "bars": bars}


def _difference_rows(document: dict[str, Any]) -> list[list[str]]:
    rows = [
        [str(case["line"]), case["prompt"], case["answer"], each["path"], f"{each['score']:.0%}", each["replies"][0]]
        for case in document["differences"]
        for each in case["models"]
    ]
    return [["line", "prompt", "answer", "model", "passed", "first reply"], *rows] if rows else []


WRITERS: dict[str, Callable[[dict[str, Any]], str]] = {
    ".json": lambda document: json.dumps(document, indent=2) + "\n",
    ".md": markdown,
    ".csv": spreadsheet,
    ".html": page,
}


def export(document: dict[str, Any], path: Path) -> None:
    """Replaces the file in one step, so that an interruption leaves the last whole one."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(WRITERS[path.suffix.lower()](document).encode(errors="replace"))
    partial.replace(path)

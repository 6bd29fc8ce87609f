"""The `conform` command."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.backends.native import GPU_BACKENDS, OTHER_DEVICES
from webgguf.cli.common import INTERRUPTED, print_json, printable, runnable_file
from webgguf.cli.flags import Json, one_of
from webgguf.conformance.report import failures, parse_report
from webgguf.errors import DeviceError, Error, FormatError
from webgguf.gguf.source import FileSource

MAX_REPORT_BYTES = 64 << 20


def conform(
    files: Annotated[list[str] | None, typer.Argument(help="A model to check too; with --compare, reports.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Set saved JSON reports side by side.")] = False,
    case: Annotated[list[str] | None, typer.Option(help="Run only these; * matches anything. May be repeated.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Add more sizes and formats.")] = False,
    list_names: Annotated[bool, typer.Option("--list", help="Print the cases' names, and run nothing.")] = False,
    backend: Annotated[str, one_of("Only these adapters", ("auto", "webgpu", *GPU_BACKENDS, *OTHER_DEVICES))] = "auto",
    device: Annotated[int | None, typer.Option(help="Only this native adapter: an index from `devices`.")] = None,
    browser: Annotated[str | None, typer.Option(help="Only this Chromium or Firefox program.")] = None,
    default_limits: Annotated[bool, typer.Option("--default-limits", help="No features, least limits.")] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds without progress that count as a hang.")] = 300,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="Write OUT.json and OUT.html.")] = None,
    as_json: Json = False,
) -> None:
    """Check every op, and FP16 against FP32, on each adapter here: native, and in installed browsers."""
    from jinja2 import UndefinedError
    from rich.console import Console
    from rich.text import Text

    from webgguf.browser.conform import Job, find_lanes, run_lanes
    from webgguf.conformance.suite import Choice, read_subject
    from webgguf.conformance.summary import as_html, as_text

    files = files or []
    if len(files) < 2 if compare else len(files) > 1:
        raise typer.BadParameter("give one model at most, or --compare and at least two reports")
    choice = Choice(case or [], full)
    names = choice.names()
    if list_names:
        print("\n".join(names))
        return
    if out and not out.parent.is_dir():
        raise Error(f"cannot write {out}: there is no folder {out.parent}")
    stem = out.with_suffix("") if out and out.suffix in (".json", ".html") else out

    if compare:
        if stem and Path(f"{stem}.html").resolve() in [Path(file).with_suffix(".html").resolve() for file in files]:
            raise Error(f"{stem}.html belongs to one of the reports, and would be overwritten; give -o another name")
        reports = [read_report(Path(file)) for file in files]
    else:
        lanes = find_lanes(backend, device, browser)
        job = Job(choice, default_limits, runnable_file(*files) if files else None)
        if job.model:
            asyncio.run(read_subject(FileSource(job.model)))
        with Console(stderr=True).status("Starting") as status:
            reports = [run_lanes(lanes, job, timeout, lambda doing: status.update(Text(doing)))]
    try:
        text, html = as_text(reports), as_html(reports)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, UndefinedError) as error:
        raise FormatError(f"a report is damaged: {error!r}") from error
    entries = [entry for report in reports for entry in report["adapters"]]
    document = reports[0] | {"adapters": entries}
    if stem:
        Path(f"{stem}.html").write_text(html, "utf-8")
        if not compare:  # which must never overwrite one of its own inputs
            Path(f"{stem}.json").write_text(json.dumps(document, indent=1), "utf-8")
    if as_json:
        print_json(document)
    print(printable(text), file=sys.stderr if as_json else sys.stdout)
    if not compare and entries[-1]["status"] == "interrupted":
        print("Interrupted; these are the results so far.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    if failed := sum(len(failures(entry)) for entry in entries):
        raise Error(f"{failed} of the checks failed")
    if all(entry["status"] == "unavailable" for entry in entries):
        raise DeviceError("no adapter could run the suite")


def read_report(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_REPORT_BYTES:
        raise FormatError(f"{path} is over the limit of {MAX_REPORT_BYTES >> 20} MiB for a report")
    return parse_report(path.read_bytes(), path.name)

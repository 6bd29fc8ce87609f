"""The `plan` command: will a model fit, and if not, what would."""

from typing import Annotated, Any

import typer

from webgguf.api import runner
from webgguf.cli.common import print_json, printable
from webgguf.cli.flags import LOAD, Json, ModelName, memory_size
from webgguf.cli.progress import terminal_progress
from webgguf.engine.options import LoadOptions
from webgguf.engine.plan import mib
from webgguf.errors import Error, FormatError, UnsupportedError
from webgguf.sources.fetch import quantisations

BROWSER_NOTE = "A browser does not reveal its GPU's memory. This assumes that it shares the system's; see --memory."


def plan(
    model: ModelName,
    memory: Annotated[str | None, typer.Option(help="Such as 8GiB. Default: what the device has free.")] = None,
    unified: Annotated[
        bool | None, typer.Option("--unified/--dedicated", help="Whether a GPU shares --memory with the system.")
    ] = None,
    *,
    options: Annotated[LoadOptions, LOAD.without("gpu_layers", "prompt_cache", "draft", "chat_template")],
    as_json: Json = False,
) -> None:
    """Say whether a model fits, from its header alone. For a Hub repo, list each quantisation."""
    from webgguf.api import planning

    size = memory_size(memory)
    machine, found = runner.wait(planning.find_machine(options.backend, options.device, options.threads))
    judged = planning.given_memory(size, machine, found, unified) if size else found

    headers, refused, tower = [], [], 0
    with terminal_progress() as progress:
        for name in (names := quantisations(model)):
            try:
                headers.append(planning.header_only(name, progress))
            except (FormatError, UnsupportedError) as error:
                if len(names) == 1:
                    raise
                refused.append(str(error))
                continue
            if len(headers) == 1:  # a repo's quantisations share it
                try:
                    tower = planning.tower_bytes(name, headers[0], machine, options, progress)
                except Error as error:
                    if options.mmproj:
                        raise
                    refused.append(f"The vision tower is not counted: {error}")
    if not headers:
        raise Error(f"no file of {model} can run: {refused[0]}")
    reports = [planning.report(header, machine, judged, options, tower) for header in headers]

    any_device = options.backend == "auto" and options.device is None and not size
    others = planning.reports_for_other_gpus(headers[0], options, tower) if any_device else []
    if as_json:
        listing = {"files": sorted(reports, key=lambda each: each["file_bytes"])} if len(names) > 1 else {}
        print_json(reports[0] | listing | {"refused": refused, "other_devices": others})
        return
    if len(names) > 1:
        print_files(reports, refused)
    else:
        print_plan(reports[0])
        print(*map(printable, refused), sep="\n", end="\n" if refused else "")
    for other in others:
        print(f"\nWith --device {other['device']}:")
        print_plan(other)
    if options.backend == "webgpu" and not size:
        print(BROWSER_NOTE)


def describe_memory(report: dict[str, Any]) -> str:
    keeper = "the system keeps the rest" if report["unified"] else "the rest is in use or is headroom"
    sequences = f" for each of {report['parallel']} sequences" if report["parallel"] > 1 else ""
    return (
        f"{report['backend']} on {report['adapter']}, with a context of {report['context']:,}{sequences}\n"
        f"{mib(report['budget_bytes'])} of {mib(report['memory_bytes'])} can be used; {keeper}"
    )


def print_plan(report: dict[str, Any]) -> None:
    print(f"{printable(report['model'])}: {describe_memory(report)}\n")
    for label in "weights", "KV cache", "scratch", *(["tower"] if report["tower_bytes"] else []), "overhead", "total":
        print(f"  {label:<10}{mib(report[label.split()[0].lower() + '_bytes']):>14}")
    advice = " or ".join(report["advice"]) or "no model"
    print("\nIt fits." if report["fits"] else f"\nIt does not fit; {advice} would.")
    print(
        f"Longest context: {report['max_context']:,}. Layers on the GPU: {report['gpu_layers']} of {report['layers']}."
    )


def print_files(reports: list[dict[str, Any]], refused: list[str]) -> None:
    width = max(len(report["model"]) for report in reports)
    print(f"{describe_memory(reports[0])}\n")
    print(f"{'file':<{width}}{'size':>14}{'needs':>14}  fits  longest context  GPU layers")
    for report in sorted(reports, key=lambda each: each["file_bytes"]):
        sizes = f"{mib(report['file_bytes']):>14}{mib(report['total_bytes']):>14}"
        verdict = f"{'yes' if report['fits'] else 'no':<4}{report['max_context']:>17,}{report['gpu_layers']:>12}"
        verdict += ", or dense" if report["fits_without_experts"] and not report["fits"] else ""
        print(f"{printable(report['model']):<{width}}{sizes}  {verdict}")
    for reason in refused:
        print(printable(reason))

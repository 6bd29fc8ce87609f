"""The `compare` command: plan, bench and eval for several files, in one table."""

import math
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.cli import evaluate
from webgguf.cli.common import INTERRUPTED, print_json, printable, runnable_file
from webgguf.cli.flags import Json, LoadFlags
from webgguf.errors import Error, FormatError, UnsupportedError
from webgguf.evaluate import exports, table


def threshold(text: str, most: float | None = None) -> Any:
    def check(value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise typer.BadParameter(f"{value} is not a finite number")
        return value

    return typer.Option(min=0, max=most, callback=check, help=f"Threshold: {text}.")


def size(value: str | None) -> str | None:
    from webgguf.api.planning import parse_size

    try:
        return value and str(parse_size(value))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def compare(
    models: Annotated[list[str] | None, typer.Argument(metavar="MODEL...", help="Paths, URLs or Hub names.")] = None,
    output: Annotated[
        list[Path] | None, typer.Option("-o", "--output", help="A .json, .md, .csv or .html file. Repeat it for more.")
    ] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", help="A saved .json: show it again or, with models, carry on from it.")
    ] = None,
    max_kl: Annotated[float | None, threshold("mean KL from the reference")] = None,
    min_top1: Annotated[float | None, threshold("share of top tokens that are the reference's", 1)] = None,
    max_perplexity: Annotated[float | None, threshold("perplexity")] = None,
    min_task_score: Annotated[float | None, threshold("share of tasks passed", 1)] = None,
    min_f1: Annotated[float | None, threshold("mean F1 of the labels", 1)] = None,
    min_prefill: Annotated[float | None, threshold("tokens a second")] = None,
    min_decode: Annotated[float | None, threshold("tokens a second")] = None,
    max_first_token: Annotated[float | None, threshold("milliseconds")] = None,
    max_memory: Annotated[str | None, typer.Option(callback=size, help="Threshold: peak memory, as 2GiB.")] = None,
    memory: Annotated[str | None, typer.Option(callback=size, help="To plan for. Default: what is free.")] = None,
    prompt_tokens: Annotated[int | None, typer.Option("-p", min=1, help="Tokens to prefill. Default: 512.")] = None,
    steps: Annotated[int | None, typer.Option("-n", min=1, help="Tokens to decode. Default: 128.")] = None,
    depth: Annotated[int, typer.Option(min=0, help="Tokens already in the cache.")] = 0,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs, after a warm-up.")] = 5,
    reference: evaluate.Reference = None,
    text: evaluate.Text = None,
    tasks: evaluate.Tasks = None,
    window: Annotated[int | None, typer.Option(min=1, help=f"In tokens. Default: {evaluate.WINDOW}.")] = None,
    windows: evaluate.Windows = None,
    temperature: evaluate.Temperature = 0.0,
    repeats: evaluate.Repeats = None,
    seed: evaluate.Seed = 0,
    max_tokens: evaluate.MaxTokens = 256,
    raw: evaluate.Raw = False,
    *,
    options: LoadFlags,
    as_json: Json = False,
) -> None:
    """Run plan, bench and eval on each model, and mark the smallest that meets your thresholds."""
    from webgguf.evaluate import comparison
    from webgguf.evaluate.evaluation import Evaluation

    limits = {
        **{"max_kl": max_kl, "min_top1": min_top1, "max_perplexity": max_perplexity},
        **{"min_task_score": min_task_score, "min_f1": min_f1},
        **{"min_prefill_tps": min_prefill, "min_decode_tps": min_decode, "max_first_token_ms": max_first_token},
        "max_peak_bytes": int(max_memory) if max_memory else None,
    }
    thresholds = {name: limit for name, limit in limits.items() if limit is not None}
    check_outputs(output or [], [text, tasks])
    document = comparison.read_saved(saved) if saved else None
    thresholds = thresholds or (document["thresholds"] if document else {})

    def publish() -> dict[str, Any]:
        assert document
        concluded = comparison.conclude(document, thresholds)
        for path in output or []:
            exports.export(concluded, path)
        return concluded

    if not models:
        if not document:
            raise typer.BadParameter("name the models to compare, or give --from")
        show(publish(), as_json)
        return

    check_measurable(thresholds, bool(reference), bool(tasks), bool(text))
    asking = evaluate.make_asking(temperature, repeats, seed, max_tokens, raw)
    standard = runnable_file(reference) if reference else None
    window = window or min(evaluate.WINDOW, options.context or evaluate.WINDOW)
    evaluation = Evaluation(evaluate.opener(options), standard, text, tasks, window, windows, asking)
    paths: dict[str, Path] = {}
    refused: dict[str, str] = {}
    for name in models:
        try:
            paths[name] = runnable_file(name)
        except (FormatError, UnsupportedError) as error:
            refused[name] = str(error)
        else:
            evaluation.check(paths[name])
    settings = evaluation.settings | comparison.step_flags(options, memory, prompt_tokens, steps, depth, runs)
    document = comparison.start(paths, refused, settings, document)

    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for _ in comparison.fill(document, paths, evaluation):
            publish()
    except KeyboardInterrupt:
        print("Interrupted; these are the results so far.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, usual)
        show(comparison.conclude(document, thresholds), as_json)
        publish()
    if failed := [model for model in document["models"] if model["error"]]:
        raise Error("; ".join(f"{model['path']}: {model['error']}" for model in failed))


def check_outputs(outputs: list[Path], inputs: list[Path | None]) -> None:
    for path in outputs:
        if path.suffix.lower() not in exports.WRITERS:
            raise typer.BadParameter(f"{path} does not end in one of {', '.join(exports.WRITERS)}", param_hint="-o")
        if not path.parent.is_dir() or path.is_dir():
            raise Error(f"cannot write {path}: it is a folder, or its folder does not exist")
        if any(each and each.resolve() == path.resolve() for each in inputs):
            raise Error(f"{path} is an input, and would be overwritten")


def check_measurable(thresholds: dict[str, float], reference: bool, tasks: bool, text: bool) -> None:
    for names, given, needs in (
        ({"max_kl", "min_top1"}, reference, "--reference"),
        ({"min_task_score", "min_f1"}, tasks, "--tasks"),
        ({"max_perplexity"}, text or reference or not tasks, "--text"),
    ):
        if not given and (asked := names & thresholds.keys()):
            raise typer.BadParameter(f"--{min(asked).replace('_', '-')} needs {needs}")


def show(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(document)
        return
    rows = [[printable(cell) for cell in row] for row in table.cells(document)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures, verdict in rows:
        aligned = (cell.rjust(width) for cell, width in zip(figures, widths[1:-1], strict=True))
        print("  ".join([name.ljust(widths[0]), *aligned, verdict]).rstrip())
    print("", *map(printable, [table.choice(document), *table.notes(document)]), sep="\n")
    evaluate.print_differences(document["differences"])

"""The `eval` command, and the flags and output that `compare` shares with it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from webgguf.cli.common import open_model, print_json, printable, runnable_file
from webgguf.cli.flags import Json, OneSequenceFlags
from webgguf.engine.options import LoadOptions
from webgguf.evaluate.table import COLUMNS, method

if TYPE_CHECKING:
    from webgguf.evaluate.evaluation import Opener
    from webgguf.evaluate.scoring import Asking

WINDOW = 512
SAMPLED_REPEATS = 5
SHOWN_DIFFERENCES = 10
SHOWN_FAILURES = 3  # of each model
SHOWN_FIELDS = 20  # the worst

Reference = Annotated[str | None, typer.Option(metavar="MODEL", help="The model that KL and top-1 are measured from.")]
Text = Annotated[Path | None, typer.Option(help="For perplexity, KL and top-1. Default: a built-in sample.")]
Tasks = Annotated[Path | None, typer.Option(help="Prompts and their answers, as JSON Lines or CSV.")]
Windows = Annotated[int | None, typer.Option(min=1, help="The most windows to score. Default: all of --text.")]
Temperature = Annotated[float, typer.Option(min=0, max=1000, help="For tasks. Above 0, sample as a chat does.")]
Repeats = Annotated[int | None, typer.Option(min=1, help=f"Of each task. Default: 1, or {SAMPLED_REPEATS} if sampled.")]
Seed = Annotated[int, typer.Option(help="The first seed. Every model gets the same ones.")]
MaxTokens = Annotated[int, typer.Option(min=1, help="The longest reply to a task.")]
Raw = Annotated[bool, typer.Option("--raw", help="Give tasks without the chat template.")]


def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Paths, URLs or Hub names.")],
    reference: Reference = None,
    text: Text = None,
    tasks: Tasks = None,
    window: Annotated[int | None, typer.Option(min=1, help=f"In tokens. Default: --context, or {WINDOW}.")] = None,
    windows: Windows = None,
    temperature: Temperature = 0.0,
    repeats: Repeats = None,
    seed: Seed = 0,
    max_tokens: MaxTokens = 256,
    raw: Raw = False,
    *,
    options: OneSequenceFlags,
    as_json: Json = False,
) -> None:
    """Measure quality: perplexity, distance from a reference, and a score on your own tasks."""
    from webgguf.evaluate.evaluation import Evaluation
    from webgguf.evaluate.scoring import differences

    asking = make_asking(temperature, repeats, seed, max_tokens, raw)
    standard = runnable_file(reference) if reference else None
    evaluation = Evaluation(
        opener(options), standard, text, tasks, window or options.context or WINDOW, windows, asking
    )
    paths = [runnable_file(name) for name in models]
    for path in paths:
        evaluation.check(path)
    results = [{"path": name} | evaluation.score(path) for name, path in zip(models, paths, strict=True)]
    shown, of_reference = list(results), None
    if standard in paths:
        of_reference = results[paths.index(standard)]
    elif standard:
        shown.append(of_reference := {"path": reference} | evaluation.score_reference())
    differing = differences(shown)
    if as_json:
        settings = evaluation.settings
        print_json({"models": results, "reference": of_reference, "differences": differing, "settings": settings})
        return
    for result in shown:
        print_result(result, " (the reference)" if result is of_reference else "")
    print(*map(printable, method(evaluation.settings)), "Ranges are 95% confidence intervals.", sep="\n")
    print_differences(differing)


def make_asking(temperature: float, repeats: int | None, seed: int, max_tokens: int, raw: bool) -> "Asking":
    from webgguf.evaluate.scoring import Asking

    return Asking(temperature, repeats or (SAMPLED_REPEATS if temperature else 1), seed, max_tokens, raw)


def opener(options: LoadOptions) -> "Opener":
    """Tasks and windows are scored one at a time, in the context that they need unless the user gave one."""
    return lambda path, needed: open_model(path, replace(options, context=options.context or needed, parallel=1))


def print_result(result: dict[str, Any], remark: str) -> None:
    print(printable(result["path"]) + remark)
    for key, column in COLUMNS.items():
        if column.step == "eval" and result.get(key) is not None:
            low, high = map(column.show, result[f"{key}_interval"])
            print(f"  {column.title:<12}{column.show(result[key])} ({low} to {high})")
    for label, figures in result.get("labels", {}).items():
        print(
            f"    {printable(label)}:", "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}".format(**figures)
        )
    for path, share in sorted(result.get("fields", {}).items(), key=lambda each: each[1])[:SHOWN_FIELDS]:
        print(f"    {brief(path)}: {share:.1%}")
    print_failures([case for case in result.get("cases", ()) if case["score"] < 1])
    print()


def print_failures(failed: list[dict[str, Any]]) -> None:
    from webgguf.evaluate.fields import ABSENT
    from webgguf.evaluate.matching import fields_in, json_in

    for case in failed[:SHOWN_FAILURES]:
        reply = case["replies"][case["passed"].index(False)]
        print(f"  It failed line {case['line']}: {brief(case['prompt'])}\n    it said: {brief(reply)}")
        if case["match"] in ("json", "schema") and json_in(reply) is ABSENT:
            print("    which is not JSON; give the task a json_schema, or if it was cut short raise --max-tokens")
        elif case["match"] == "json":
            for field in [field for field in fields_in(reply, case["answer"]) if not field.right][:SHOWN_FAILURES]:
                print(f"    {brief(str(field))}")
        else:
            print(f"    {case['match']}: {brief(case['answer'])}")
    if hidden := len(failed[SHOWN_FAILURES:]):
        print(f"  It failed {hidden:,} more, which --json lists.")


def brief(text: str) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= 100 else f"{line[:97]}..."


def print_differences(differing: list[dict[str, Any]]) -> None:
    for case in differing[:SHOWN_DIFFERENCES]:
        print(f"\nThe models differ on line {case['line']}: {brief(case['prompt'])}")
        print(f"  {case['match']}: {brief(case['answer'])}")
        for each in case["models"]:
            print(f"  {each['score']:>4.0%}  {printable(each['path'])}: {brief(each['replies'][0])}")
    if hidden := len(differing[SHOWN_DIFFERENCES:]):
        print(f"\nThey differ on {hidden:,} more, which --json lists.")

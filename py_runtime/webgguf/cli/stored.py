"""The commands that look after fetched models: `pull`, `list` and `rm`."""

import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.cli.common import print_json, printable, runnable_file
from webgguf.cli.flags import Json, ModelName
from webgguf.engine.plan import mib
from webgguf.sources import short_names, stored
from webgguf.sources.stored import Stored, size_of


def pull(model: ModelName, as_json: Json = False) -> None:
    """Fetch a model, and convert it if it needs that, without running it."""
    path = runnable_file(model)
    found = [each for each in stored.stored_models() if path in each.files]
    if not found:
        print(f"note: {printable(model)} is your own file, so there is nothing to fetch", file=sys.stderr)
        found = [Stored([model], path, path.stat().st_mtime, "", [path])]
    if as_json:
        print_json({"models": [*map(row, found)]})
    else:
        print(printable(f"{found[0].name}: {mib(size_of(found[0].files))} at {path}"))
    if not (checkpoint := found[0].checkpoint):
        return
    kept = f"The checkpoint that it was converted from takes {mib(size_of(checkpoint))} more"
    print(f"{kept}. Only a conversion to another type, or a first image, needs it again.", file=sys.stderr)
    if not as_json and sys.stdin.isatty() and sys.stderr.isatty() and typer.confirm("Free it now?", err=True):
        print(f"Freed {mib(stored.remove_fetched(checkpoint))}.")
    else:
        print(printable(f"`webgguf rm --checkpoint {shlex.quote(found[0].name)}` frees it."), file=sys.stderr)


def list_models(
    recommended: Annotated[bool, typer.Option("--recommended", help="List the short names instead.")] = False,
    as_json: Json = False,
) -> None:
    """List the models that were fetched or converted."""
    models = [] if recommended else stored.stored_models()
    if as_json:
        table = [{"name": name, "source": each["source"]} for name, each in short_names.table().items()]
        print_json({"recommended": table} if recommended else {"models": [*map(row, models)]})
    elif models:
        print_models(models)
    else:
        if not recommended:
            print("There are no models yet. `webgguf pull NAME` fetches one of these, or any owner/repo on the Hub:\n")
        print_table([[name, each["source"], each["note"]] for name, each in short_names.table().items()], "<<<")


def rm(
    names: Annotated[list[str], typer.Argument(metavar="MODEL...", help="As `list` shows them.")],
    checkpoint: Annotated[
        bool, typer.Option("--checkpoint", help="Keep the model, and remove only what it was converted from.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Remove models that were fetched or converted. Your own files are never touched."""
    models = stored.stored_models()
    found = [model for name in names for model in stored.named(name, models)]
    chosen = [model for model in models if model in found]
    rows = [*map(row, chosen)]
    if checkpoint:
        freed = stored.remove_fetched([file for model in chosen for file in model.checkpoint])
    else:
        freed, left = stored.remove(chosen, models)
        for file in left:
            note = f"note: {file} stays, as there is no record that webgguf fetched it; `hf cache rm` removes it"
            print(printable(note), file=sys.stderr)
    if as_json:
        print_json({"models": rows, "freed_bytes": freed})
    elif checkpoint and not freed:
        print("Nothing was freed: webgguf has no record of fetching a checkpoint that is still here.")
    else:
        print(f"Freed {mib(freed)}.")


def row(model: Stored) -> dict[str, Any]:
    return {
        **{"name": model.name, "path": str(model.path), "bytes": size_of(own_files(model))},
        "checkpoint_bytes": size_of(model.checkpoint),
        "last_used": datetime.fromtimestamp(model.last_used, UTC).isoformat(timespec="seconds"),
    }


def own_files(model: Stored) -> list[Path]:
    return model.files + [file for file in model.shared if file.suffix == ".gguf"]


def print_models(models: list[Stored]) -> None:
    lines = [["name", "size", "checkpoint", "last used"]]
    for model in models:
        kept = mib(size_of(model.checkpoint)) if model.checkpoint else ""
        used = datetime.fromtimestamp(model.last_used).strftime("%Y-%m-%d %H:%M")
        lines.append([" ".join(printable(model.name).split()), mib(size_of(own_files(model))), kept, used])
    print_table(lines, "<>><")
    total = mib(size_of([file for model in models for file in model.files + model.shared]))
    if kept_bytes := size_of([file for model in models for file in model.checkpoint]):
        total += f", of which `webgguf rm --checkpoint MODEL` can free {mib(kept_bytes)}"
    print(f"\nIn all, {total}.")


def print_table(lines: list[list[str]], alignments: str) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, alignments, widths, strict=True)
        print("  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in cells).rstrip())

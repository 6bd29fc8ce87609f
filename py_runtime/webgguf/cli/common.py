"""What commands share: opening a model, and printing."""

import json
import re
from pathlib import Path

from webgguf.api.loading import load
from webgguf.api.model import Model
from webgguf.cli.progress import terminal_progress
from webgguf.engine import Info, LoadOptions
from webgguf.sources.fetch import resolve_runnable

INTERRUPTED = 130  # a shell's status for Ctrl-C
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def open_model(source: str | Path, options: LoadOptions) -> Model:
    with terminal_progress() as progress:
        return load(source, progress=progress, **vars(options))


def runnable_file(name: str) -> Path:
    """A file that is no model fails here, in the terminal, and not later in a page or another process."""
    with terminal_progress() as progress:
        return resolve_runnable(name, progress)


def describe(info: Info) -> str:
    why = f"; chosen because {info.reason}" if info.reason else ""
    cache = f" {info.precision} cache," if info.task == "generate" else ""
    return f"{info.backend} on {info.adapter},{cache} context of {info.context:,}{why}"


def printable(text: str) -> str:
    """A model's or a file's text, less the characters that would command a terminal."""
    return CONTROL_CHARACTERS.sub("", text)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))

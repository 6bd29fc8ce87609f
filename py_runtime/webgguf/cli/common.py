"""The arguments and output that commands share."""

import json
import re
from typing import Annotated, Any

import typer

from webgguf.api.loading import load
from webgguf.api.model import Model
from webgguf.engine.options import BACKENDS, KV_TYPES, MAX_PARALLEL, PRECISIONS
from webgguf.progress import terminal_progress

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def one_of(name: str, choices: tuple[str, ...], *flags: str) -> Any:
    def check(value: str) -> str:
        for choice in choices:
            if value.lower() == choice.lower():
                return choice
        raise typer.BadParameter(f"{value!r} is not one of {', '.join(choices)}")

    return typer.Option(*flags, callback=check, help=f"{name}: {', '.join(choices)}.")


def layers(value: str | None) -> str | None:
    if value not in (None, "auto") and not str(value).isdecimal():
        raise typer.BadParameter(f"{value!r} is not a whole number or auto")
    return value


ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A path, a URL, or a Hub name such as owner/repo:Q4_0.")
]
Backend = Annotated[str, one_of("Where to run", BACKENDS)]
Device = Annotated[int | None, typer.Option(help="An index from `devices`. Default: the fastest.")]
Context = Annotated[int | None, typer.Option(min=2, help="Tokens to hold. Default: 4096, or the model's own if less.")]
Precision = Annotated[str, one_of("Of the KV cache", PRECISIONS)]
KvType = Annotated[str, one_of("The KV cache's type, in place of the precision's", KV_TYPES)]
GpuLayers = Annotated[
    str | None,
    typer.Option(callback=layers, help="How many go on the GPU, or auto. The CPU takes the rest. Default: all."),
]
Threads = Annotated[int | None, typer.Option(min=1, help="For cpu and wasm (default: all cores) and hexagon (4).")]
Parallel = Annotated[
    int, typer.Option(min=1, max=MAX_PARALLEL, help="Sequences that share each step, each with its own context.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_model(
    name: str,
    backend: str,
    device: int | None,
    context: int | None,
    precision: str,
    threads: int | None,
    kv_type: str = "auto",
    gpu_layers: str | None = None,
    parallel: int = 1,
) -> Model:
    on_gpu: Any = int(gpu_layers) if gpu_layers and gpu_layers.isdecimal() else gpu_layers
    with terminal_progress() as progress:
        return load(
            name,
            backend,
            context,
            precision,
            device=device,
            threads=threads,
            progress=progress,
            kv_type=kv_type,
            gpu_layers=on_gpu,
            parallel=parallel,
        )


def describe(model: Model) -> str:
    info = model.info
    why = f"; chosen because {info.reason}" if info.reason else ""
    return f"{info.backend} on {info.adapter}, {info.precision} cache, context of {info.context:,}{why}"


def printable(text: str) -> str:
    """A model's or a file's text, less the characters that would command a terminal."""
    return CONTROL_CHARACTERS.sub("", text)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))

"""The commands that make or serve a site: `web`, `export` and `notebook`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from webgguf.api import runner
from webgguf.api.adapter_files import fetched, read_stack
from webgguf.api.options import make_request
from webgguf.cli.common import printable, runnable_file
from webgguf.cli.flags import Context, LoraFlag, Mmproj, ModelName, Precision, Temperature, named_adapters, one_of
from webgguf.cli.progress import terminal_progress
from webgguf.engine.options import BROWSER_BACKENDS
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.source import FileSource
from webgguf.models.encoders import head_of, is_encoder, refuse_for_chat
from webgguf.models.image_rows import image_rows_of
from webgguf.models.towers import read_projector
from webgguf.progress import StageProgress, no_progress
from webgguf.sources.cache import header_of
from webgguf.sources.fetch import DEFAULT_MODEL
from webgguf.sources.projector import find_projector

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="Default: the same each time, if it is free.")]
NoOpen = Annotated[bool, typer.Option("--no-open", help="Only print the address.")]
Encoder = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="An embedding model to search long attachments with. Default: one on the Hub."),
]


def web(
    model: ModelName = DEFAULT_MODEL,
    port: Port = None,
    no_open: NoOpen = False,
    temperature: Temperature = None,
    backend: Annotated[str, one_of("Where to run", ("auto", *BROWSER_BACKENDS))] = "auto",
    context: Context = None,
    precision: Precision = "auto",
    encoder: Encoder = None,
    mmproj: Mmproj = None,
    lora: LoraFlag = None,
) -> None:
    """Open the chat page, with MODEL loading."""
    from webgguf.browser.site import serve_chat

    make_request({"temperature": temperature})
    settings = {"temperature": temperature, "context": context, "precision": precision, "backend": backend}
    path = _chat_file(model)
    find = _projector_finder(model, path, mmproj)
    serve_chat(path, port, not no_open, settings, _encoder_file(encoder), find, _adapters(lora, path))


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    model: Annotated[str | None, typer.Option(help="A model to include, which the page then opens with.")] = None,
    temperature: Temperature = None,
    context: Context = None,
    encoder: Encoder = None,
    mmproj: Mmproj = None,
    lora: LoraFlag = None,
) -> None:
    """Write the chat page as a static site."""
    from webgguf.browser.export import export_site

    make_request({"temperature": temperature})
    settings = {"temperature": temperature, "context": context}
    if (mmproj or lora) and not model:
        raise Error(f"{'--mmproj' if mmproj else '--lora'} needs the --model that it belongs to")
    path, projector = _chat_file(model) if model else None, None
    if model and path and (find := _projector_finder(model, path, mmproj)):
        try:
            with terminal_progress() as progress:
                projector = find(progress)
        except Error as error:
            if mmproj:
                raise
            print(f"warning: the site will take no pictures: {printable(str(error))}", file=sys.stderr)
    export_site(folder, path, settings, _encoder_file(encoder), projector, _adapters(lora, path) if path else None)
    print(f"Wrote {folder}. Serve it over https, or from localhost.")


def notebook(
    model: Annotated[str, typer.Option(help="The model that the notebooks find at /model.gguf.")] = DEFAULT_MODEL,
    port: Port = None,
    no_open: NoOpen = False,
    encoder: Annotated[str | None, typer.Option(help="What they find at /encoder.gguf. Default: MiniLM.")] = None,
    mmproj: Mmproj = None,
) -> None:
    """Open JupyterLite, with webgguf in its Pyodide kernel."""
    from webgguf.browser.notebook import build_site, serve_notebooks

    with terminal_progress() as progress:
        site = build_site(progress)
    path = runnable_file(model)
    serve_notebooks(site, path, _encoder_file(encoder), port, not no_open, _projector_finder(model, path, mmproj))


def _chat_file(name: str) -> Path:
    path = runnable_file(name)
    refuse_for_chat(header_of(FileSource(path)))
    return path


def _projector_finder(name: str, model: Path, mmproj: str | None) -> Callable[[StageProgress], Path | None] | None:
    """None for a model that takes no images."""
    header = header_of(FileSource(model))
    if not image_rows_of(header):
        if mmproj:
            raise UnsupportedError(f"{model.name}: this model does not take images, so it has no use for --mmproj")
        return None

    def find(progress: StageProgress) -> Path | None:
        if path := find_projector(name, model, mmproj, progress):
            read_projector(header_of(FileSource(path))).check_against(header)
        return path

    if mmproj and "://" not in mmproj:
        find(no_progress)  # a wrong file is said now, and not at the first image
    return find


def _adapters(given: list[str] | None, model: Path) -> dict[str, Path] | None:
    """A wrong one is said here, and not in the page."""
    with terminal_progress() as progress:
        if paths := fetched(named_adapters(given), progress):
            runner.wait(read_stack(paths, header_of(FileSource(model)), cache=False))
    return paths


def _encoder_file(name: str | None) -> Path | None:
    if name is None:
        return None
    path = runnable_file(name)
    header = header_of(FileSource(path))
    if not is_encoder(header) or head_of(header).task != "embed":
        raise UnsupportedError(f"--encoder takes an embedding model, and {path.name} is not one")
    return path

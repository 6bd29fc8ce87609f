"""The commands that make or serve a site: `web`, `export` and `notebook`."""

from pathlib import Path
from typing import Annotated

import typer

from webgguf.api.options import make_request
from webgguf.cli.common import runnable_file
from webgguf.cli.flags import Context, ModelName, Precision, Temperature, one_of
from webgguf.cli.progress import terminal_progress
from webgguf.engine.options import BROWSER_BACKENDS
from webgguf.sources.fetch import DEFAULT_MODEL

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="Default: the same each time, if it is free.")]
NoOpen = Annotated[bool, typer.Option("--no-open", help="Only print the address.")]


def web(
    model: ModelName = DEFAULT_MODEL,
    port: Port = None,
    no_open: NoOpen = False,
    temperature: Temperature = None,
    backend: Annotated[str, one_of("Where to run", ("auto", *BROWSER_BACKENDS))] = "auto",
    context: Context = None,
    precision: Precision = "auto",
) -> None:
    """Open the chat page, with MODEL loading."""
    from webgguf.browser.site import serve_chat

    make_request({"temperature": temperature})
    settings = {"temperature": temperature, "context": context, "precision": precision, "backend": backend}
    serve_chat(runnable_file(model), port, not no_open, settings)


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    model: Annotated[str | None, typer.Option(help="A model to include, which the page then opens with.")] = None,
    temperature: Temperature = None,
    context: Context = None,
) -> None:
    """Write the chat page as a static site."""
    from webgguf.browser.export import export_site

    make_request({"temperature": temperature})
    export_site(folder, runnable_file(model) if model else None, {"temperature": temperature, "context": context})
    print(f"Wrote {folder}. Serve it over https, or from localhost.")


def notebook(
    model: Annotated[str, typer.Option(help="The model that the notebooks find at /model.gguf.")] = DEFAULT_MODEL,
    port: Port = None,
    no_open: NoOpen = False,
) -> None:
    """Open JupyterLite, with webgguf in its Pyodide kernel."""
    from webgguf.browser.notebook import build_site, serve_notebooks

    with terminal_progress() as progress:
        site = build_site(progress)
    serve_notebooks(site, runnable_file(model), port, not no_open)

"""The `webgguf` command. A failure exits 1 with one line on standard error; bad usage exits 2.

Every command's module is imported at each start, so a library that is slow to import is imported where it is used.
"""

import sys
import warnings
from typing import Annotated, TextIO

import typer

from webgguf.cli import bench, chat, compare, conform, embed, evaluate, files, plan, serve, sites, stored, talk
from webgguf.cli.flags import expand_groups
from webgguf.cli.streams import use_utf8
from webgguf.errors import Error

app = typer.Typer(
    pretty_exceptions_enable=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (
    *(sites.web, sites.notebook, sites.export),
    *(chat.chat, talk.run, embed.embed, serve.serve),
    *(files.convert, files.inspect, plan.plan),
    conform.conform,
    *(bench.devices, bench.bench),
):
    app.command()(expand_groups(command))
app.command()(stored.pull)
app.command("list")(stored.list_models)
app.command()(stored.rm)
app.command("eval")(expand_groups(evaluate.evaluate))
app.command()(expand_groups(compare.compare))


def print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("webgguf", version("webgguf"))
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit.")
]


@app.callback(invoke_without_command=True)
def default(invocation: typer.Context, version: Version = False) -> None:
    """Run GGUF language models, in a browser or natively. With no command, opens the chat page."""
    if invocation.invoked_subcommand is None:
        sites.web()


def show_warning(
    message: Warning | str, _kind: type[Warning], _file: str, _line: int, _to: TextIO | None = None, _: object = None
) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    use_utf8()
    warnings.showwarning = show_warning  # type: ignore[assignment]
    try:
        app(prog_name="webgguf")
    except (Error, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)

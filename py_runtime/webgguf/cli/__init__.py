"""The `webgguf` command. A failure exits 1 with one line on standard error; bad usage exits 2.

Every command's module is imported at each start, so a library that is slow to import is imported where it is used.
"""

import sys
import warnings
from typing import TextIO

import typer

from webgguf.cli import bench, compare, conform, embed, evaluate, files, plan, serve, sites, talk
from webgguf.cli.flags import expand_groups
from webgguf.cli.streams import use_utf8
from webgguf.errors import Error

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(sites.web, sites.notebook, sites.export),
    *(talk.chat, talk.run, embed.embed, serve.serve),
    *(files.convert, files.inspect, plan.plan),
    conform.conform,
    *(bench.devices, bench.bench),
):
    app.command()(expand_groups(command))
app.command("eval")(expand_groups(evaluate.evaluate))
app.command()(expand_groups(compare.compare))


@app.callback(invoke_without_command=True)
def default(invocation: typer.Context) -> None:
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

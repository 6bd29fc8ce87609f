"""A chat's input and output in a terminal: a line editor with history, and answers drawn as Markdown."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import Completer, NestedCompleter, PathCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from webgguf.cli.common import printable

_FENCE = re.compile(r"(?m)^ *(```|~~~)")
_NEW_BLOCK = re.compile(r"\n\n(?=\S)")
_AS_TEXT = ("reference", "image", "entity")  # an entity could spell a character that commands the terminal


def line_reader(history: Path | None, commands: Iterable[str], of_files: Iterable[str]) -> Callable[[], str]:
    """Enter sends, Alt-Enter starts a line, and a paste stays one message. Ctrl-C drops what has been typed."""
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter")
    @keys.add("c-j")
    def enter(event: KeyPressEvent) -> None:
        # A terminal that does not mark pastes shows one only by the keys that are already waiting.
        if any(key.data.isprintable() for key in event.key_processor.input_queue):
            new_line(event)
        else:
            event.current_buffer.validate_and_handle()

    words: dict[str, Completer | None] = dict.fromkeys(commands) | dict.fromkeys(
        of_files, PathCompleter(expanduser=True)
    )
    session = PromptSession[str](
        "> ",
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        history=_history(history),
        completer=NestedCompleter(words),
        complete_while_typing=False,
        reserve_space_for_menu=3,
        output=create_output(always_prefer_tty=True),  # the answers may be going to a file
    )

    def read() -> str:
        with suppress(KeyboardInterrupt):
            return session.prompt()
        return ""

    return read


def _history(file: Path | None) -> History:
    with suppress(OSError):  # a cache that cannot be written
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(0o600)
            return FileHistory(file)
    return InMemoryHistory()


def draw(texts: Iterable[str]) -> None:
    """Only the last block is redrawn as it grows, since what has scrolled away cannot be."""
    console, pending = Console(highlight=False), ""
    try:
        with Live(console=console, transient=True, refresh_per_second=15, vertical_overflow="ellipsis") as live:
            for text in texts:
                pending += printable(text)
                if end := _settled(pending):
                    whole, pending = pending[:end], pending[end:]
                    live.update(_Markdown(pending))
                    console.print(_Markdown(whole), "")
                live.update(_Markdown(pending))
    finally:
        console.print(_Markdown(pending))


def _settled(text: str) -> int:
    """The length of the blocks to which nothing more can be added."""
    ends = [match.end() for match in _NEW_BLOCK.finditer(text)]
    return next((end for end in reversed(ends) if len(_FENCE.findall(text, 0, end)) % 2 == 0), 0)


class _Markdown(Markdown):
    """Rich would leave out HTML and the definitions of links, and join the lines of a poem."""

    PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(_AS_TEXT)

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = self.PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"

"""The `chat` command."""

import base64
import mimetypes
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from webgguf.api import runner
from webgguf.api.image_sources import image_bytes
from webgguf.api.model import Model, Piece
from webgguf.api.options import Options, make_request
from webgguf.api.vision import image_places
from webgguf.cli.common import describe, open_model, printable
from webgguf.cli.flags import ModelName, SamplingFlags, TalkFlags
from webgguf.cli.progress import terminal_progress
from webgguf.cli.talk import System, show, system_message
from webgguf.errors import ContextError, DeviceError, Error
from webgguf.folders import cache_root
from webgguf.sources.fetch import DEFAULT_MODEL

HELP = """\
/system TEXT  set the system message, or with no text show it
/image FILE   add a picture to your next message
/save FILE    write this chat to a file
/load FILE    go on from a chat that was saved
/new          start again
/exit         end, as Ctrl-D does
Enter sends, and Alt-Enter starts a new line. Up and Ctrl-R find what you sent before. Ctrl-C stops an answer."""
BARE_COMMANDS, FILE_COMMANDS = ("/help", "/new", "/exit"), ("/image", "/save", "/load")


def chat(
    model: ModelName = DEFAULT_MODEL,
    system: System = None,
    history: Annotated[bool, typer.Option(help="Keep what you type in the cache's folder, for later chats.")] = True,
    plain: Annotated[bool, typer.Option("--plain", help="Print answers as they are, and not as Markdown.")] = False,
    *,
    options: SamplingFlags,
    load_options: TalkFlags,
) -> None:
    """Chat in the terminal. /help lists the commands, and Ctrl-D or /exit ends."""
    make_request(options)
    is_typed = sys.stdin.isatty()
    read: Callable[[], str] = input
    if is_typed:
        from webgguf.cli.terminal import line_reader

        read = line_reader(
            cache_root() / "chat-history" if history else None, ["/system", *BARE_COMMANDS], FILE_COMMANDS
        )
    markdown = is_typed and sys.stdout.isatty() and not plain
    session = Session(partial(open_model, model, load_options), system, options, is_typed, markdown)
    with closing(session), suppress(EOFError):
        say(f"{describe(session.model.info)}. /help lists the commands, and /exit ends.")
        while (line := read().strip()) != "/exit":
            if line:
                session.take(line)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


class Session:
    def __init__(
        self, load: Callable[[], Model], system: str | None, options: Options, is_typed: bool, markdown: bool
    ) -> None:
        self._load = load
        self._options = options
        self._is_typed = is_typed
        self._markdown = markdown
        self._system = system
        self._turns: list[dict[str, Any]] = []
        self._images: list[dict[str, Any]] = []  # for the next message
        self._own_files: set[Path] = set()  # that hold this chat, and so may be written over
        self.model = load()
        self.model._require("generate")

    def close(self) -> None:
        self.model.close()

    def take(self, line: str) -> None:
        """Any line that is not a command is a message, even if it begins with a slash."""
        word, argument, *_ = *line.split(maxsplit=1), ""
        is_command = line in BARE_COMMANDS or word == "/system" or (word in FILE_COMMANDS and "\n" not in line)
        try:
            if is_command:
                self._obey(word, argument)
            elif self._is_typed and re.fullmatch(r"/[a-z?]+", line):
                say(f"{line} is not a command. These are:\n{HELP}")
            else:
                self._answer(line)
        except KeyboardInterrupt:
            print()
        except Error as error:
            if not (is_command or self._is_typed or isinstance(error, ContextError | DeviceError)):
                raise
            say(f"error: {error}")
            if isinstance(error, DeviceError):
                self.model.close()
                self.model = self._load()

    def _obey(self, command: str, argument: str) -> None:
        if command in FILE_COMMANDS and not argument:
            raise Error(f"{command} needs a file's name after it")
        match command:
            case "/help":
                say(HELP)
            case "/new":
                self._turns, self._images, self._own_files = [], [], set()
            case "/system":
                self._system = argument or self._system
                say("The system message is set." if argument else self._system or "There is no system message.")
            case "/image":
                self._add_image(_path(argument))
            case "/save":
                self._save(_path(argument))
            case "/load":
                self._restore(_path(argument))

    def _answer(self, text: str) -> None:
        asked = {"role": "user", "content": [*self._images, {"type": "text", "text": text}] if self._images else text}
        pieces: list[Piece] = []
        try:
            with terminal_progress() as progress:  # its bars end before the text begins
                messages = [*system_message(self._system), *self._turns, asked]
                answer = self.model.chat(messages, truncate=True, on_progress=progress, **self._options)
                first = next(answer)
            with closing(answer):
                (_draw if self._markdown else show)(chain([first], answer), pieces)
        except KeyboardInterrupt:
            print()
        except ContextError:
            if self._images:
                say("The pictures were taken off your next message.")
            self._images = []
            raise
        self._turns += [asked, {"role": "assistant", "content": "".join(piece.text for piece in pieces)}]
        self._images = []

    def _add_image(self, path: Path) -> None:
        data = base64.b64encode(image_bytes(path, path.name, files=True)).decode()
        part = {"type": "image_url", "image_url": {"url": f"data:{mimetypes.guess_type(path)[0] or ''};base64,{data}"}}
        self._check([{"role": "user", "content": [part]}])
        self._images.append(part)
        say(f"{path.name} goes with your next message.")

    def _save(self, path: Path) -> None:
        from webgguf.cli import saved_chat

        if path.exists() and path not in self._own_files:
            raise Error(f"{path} exists, and does not hold this chat; choose another name")
        saved_chat.save(path, [*system_message(self._system), *self._turns])
        self._own_files.add(path)
        say(f"Saved {len(self._turns)} messages to {path}.")

    def _restore(self, path: Path) -> None:
        from webgguf.cli import saved_chat

        self._check(messages := saved_chat.load(path))
        has_system = messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str)
        self._system = messages.pop(0)["content"] if has_system else None
        self._turns, self._images, self._own_files = messages, [], {path}
        say(f"Loaded {len(messages)} messages from {path}.")

    def _check(self, messages: list[dict[str, Any]]) -> None:
        """Now, or every later turn would fail. A saved chat may not name a file on this disk."""
        if self.model._vision:
            with terminal_progress() as progress:
                runner.wait(self.model._read_images(messages, progress, files=False))
        elif image_places(messages):
            raise Error(f"{self.model._name} does not take images")


def _path(text: str) -> Path:
    """A file that is dropped on a terminal comes quoted, as for a shell."""
    spellings = [text]
    with suppress(ValueError):
        spellings += words if len(words := shlex.split(text)) == 1 else []
    paths = [Path(os.path.expanduser(each)).absolute() for each in spellings]  # noqa: PTH111  that of Path may raise
    return next(filter(os.path.exists, paths), paths[-1] if text[0] in "'\"" else paths[0])


def _draw(answer: Iterable[Piece], shown: list[Piece]) -> None:
    from webgguf.cli.terminal import draw

    def texts() -> Iterator[str]:
        for piece in answer:
            shown.append(piece)
            yield piece.text

    draw(texts())
    if shown[-1].notice:
        say(f"note: {shown[-1].notice}")

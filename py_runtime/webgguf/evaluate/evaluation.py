"""One text, one set of tasks and one reference, which several models are held to in turn."""

import hashlib
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from webgguf.api.model import Model
from webgguf.errors import Error
from webgguf.evaluate.likelihood import score_text
from webgguf.evaluate.scoring import Asking, score_tasks
from webgguf.evaluate.tasks import read_tasks
from webgguf.evaluate.textfile import read_blocks
from webgguf.evaluate.windows import windows
from webgguf.gguf.header import Header
from webgguf.gguf.source import FileSource
from webgguf.sources.cache import header_of
from webgguf.tokenizer.tokenizer import Tokenizer

SAMPLE_WINDOWS = 4
SHORTEST_WINDOW = 8
NO_FIGURES = dict.fromkeys(("perplexity", "kl", "top1", "task_score"))

Opener = Callable[[Path, int | None], Model]  # takes a file and the context that the work needs, if that is known


class Evaluation:
    """Reads the text and the tasks when it is made, so that a bad file is found before any model loads."""

    def __init__(
        self,
        open_model: Opener,
        reference: Path | None,
        text: Path | None,
        tasks: Path | None,
        window: int,
        most_windows: int | None,
        asking: Asking,
    ) -> None:
        self._open = open_model
        self._reference = reference
        self._text = text
        self._window = window
        self._most_windows = most_windows or (None if text else SAMPLE_WINDOWS)
        self._asking = asking
        self._tasks = read_tasks(tasks) if tasks else []
        self._scores_text = bool(text or reference or not tasks)
        self._reference_figures: dict[str, Any] = {}

        self.settings: dict[str, Any] = {"reference": reference and str(reference)}
        if self._scores_text:
            self.settings["text"] = str(text or f"Python {platform.python_version()}'s language reference")
            self.settings |= {"text_sha256": _digest(self._blocks()), "window": window, "windows": self._most_windows}
        if tasks:
            self.settings |= {"tasks": str(tasks), "tasks_sha256": _digest(read_blocks(tasks)), **asdict(asking)}

    def check(self, path: Path) -> None:
        """Raises, from headers alone, if the model cannot be scored on the text."""
        if not self._scores_text:
            return
        if self._window < SHORTEST_WINDOW:
            raise Error(f"a window needs at least {SHORTEST_WINDOW} tokens, not {self._window}")
        header = _header(path)
        if self._reference and _tokens(header) != _tokens(_header(self._reference)):
            raise Error(
                f"{path.name} and {self._reference.name} have different vocabularies, so their predictions cannot "
                "be compared; leave out --reference"
            )
        if not any(windows(self._blocks(), Tokenizer.from_header(header), self._window)):
            raise Error(
                f"{self.settings['text']} does not fill one window of {self._window:,} tokens; "
                "give more text, or a smaller --window"
            )

    def score(self, path: Path) -> dict[str, Any]:
        """At most this model and the reference are loaded at once, and nothing is kept of a window once it is done."""
        result: dict[str, Any] = dict(NO_FIGURES)
        with self._open(path, None if self._tasks else self._window) as model:
            result |= {"backend": model.info.backend, "adapter": model.info.adapter, "cache": model.info.precision}
            if self._tasks:
                _say(f"{path.name}: {len(self._tasks):,} tasks")
                result |= score_tasks(model, self._tasks, self._asking)
            if self._scores_text:
                result |= self._score_text(path, model)
        return result

    def score_reference(self) -> dict[str, Any]:
        """After `score`, which finds the reference's perplexity on the way."""
        assert self._reference
        result = NO_FIGURES | self._reference_figures
        if self._tasks:
            with self._open(self._reference, None) as model:
                _say(f"{self._reference.name}: {len(self._tasks):,} tasks")
                result |= score_tasks(model, self._tasks, self._asking)
        return result

    def _score_text(self, path: Path, model: Model) -> dict[str, Any]:
        def announced() -> Iterator[list[int]]:
            cut = islice(windows(self._blocks(), model.tokenizer, self._window), self._most_windows)
            for number, window in enumerate(cut, 1):
                if number & (number - 1) == 0:  # at each power of two
                    _say(f"{path.name}: window {number:,}")
                yield window

        if self._window > model.info.context:
            raise Error(f"a window of {self._window:,} tokens does not fit a context of {model.info.context:,}")
        if self._reference and not self._reference.samefile(path):
            opened: Any = self._open(self._reference, self._window)
        else:
            opened = nullcontext(model if self._reference else None)
        with opened as reference:
            figures, self._reference_figures = score_text(announced(), model, reference)
        return figures

    def _blocks(self) -> Iterator[str]:
        if self._text:
            return read_blocks(self._text)
        from pydoc_data.topics import topics  # English prose that every Python carries

        return iter(topics.values())


def _header(path: Path) -> Header:
    return header_of(FileSource(path))


def _tokens(header: Header) -> list[str]:
    return header.get("tokenizer.ggml.tokens", list)


def _digest(blocks: Iterator[str]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block.encode())
    return digest.hexdigest()


def _say(progress: str) -> None:
    print(progress, file=sys.stderr)

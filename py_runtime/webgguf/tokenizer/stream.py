"""Turns tokens into pieces of text as they arrive."""

import codecs
from collections.abc import Sequence

from webgguf.errors import Error
from webgguf.tokenizer.spellings import Spellings
from webgguf.tokenizer.tokenizer import Tokenizer


class TextStream:
    """Holds back the bytes of an unfinished character, and any text that may yet become a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str] = (), begins_text: bool = False, markers: Sequence[str] = ()
    ) -> None:
        """`begins_text` is for a chat's answer, which loses the space that some tokenizers put before a text.

        The control tokens in `markers` are spelled out. Others add no text.
        """
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(text, str) and text for text in stops):
            raise Error(f"each stop string must be a string that is not empty; got {stop!r}")
        self._tokenizer = tokenizer
        self._spelled = {token for marker in markers for token in tokenizer.encode(marker, special=True)}
        self._stops = Spellings(stops)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._prefix = tokenizer._prefix if begins_text else ""
        self._held = ""
        self.stopped = False

    def push(self, token: int) -> str:
        """The text that is now safe to show, which may be none."""
        if self.stopped:
            return ""
        text = self._held + self._decoder.decode(self._tokenizer._bytes(token, special=token in self._spelled))
        if text:
            text, self._prefix = text.removeprefix(self._prefix), ""
        if stop := self._stops.pattern.search(text):
            self.stopped, self._held = True, ""
            return text[: stop.start()]
        safe = min(self._stops.unfinished(text), default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """The text still held when an answer ends. A character that was cut off is dropped."""
        text, self._held = self._held, ""
        self._decoder.reset()
        return text

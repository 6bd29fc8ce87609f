"""Turns tokens into pieces of text as they arrive."""

import codecs
from collections.abc import Sequence
from itertools import compress

from webgguf.errors import Error
from webgguf.tokenizer.spellings import Spellings
from webgguf.tokenizer.tokenizer import Tokenizer


class TextStream:
    """Holds back the bytes of an unfinished character, and any text that may yet become a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str] = (), begins_text: bool = False, markers: Sequence[str] = ()
    ) -> None:
        """`begins_text` is for a chat's answer, which loses the space that some tokenizers put before a text.

        The control tokens in `markers` are spelled out. Others add no text, though a stop string may name them.
        """
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(text, str) and text for text in stops):
            raise Error(f"each stop string must be a string that is not empty; got {stop!r}")
        self._tokenizer = tokenizer
        self._spelled = {token for marker in markers for token in tokenizer.encode(marker, special=True)}
        named = (part for text in stops for part in tokenizer._vocabulary.cut_special(text, control=True))
        self._unseen = (tokenizer._vocabulary.control_ids & set(named)) - self._spelled
        self._stops = Spellings(stops)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._prefix = tokenizer._prefix if begins_text else ""
        self._held = ""
        self._shown: list[bool] = []  # for each held character
        self.stopped = False

    def push(self, token: int) -> str:
        """The text that is now safe to show, which may be none."""
        if self.stopped:
            return ""
        unseen = token in self._unseen
        text = self._decoder.decode(self._tokenizer._bytes(token, special=unseen or token in self._spelled))
        if text and not unseen:
            text, self._prefix = text.removeprefix(self._prefix), ""
        self._held += text
        self._shown += [not unseen] * len(text)
        if stop := self._stops.pattern.search(self._held):
            text, self.stopped = self._release(stop.start()), True
            self._held, self._shown = "", []
            return text
        return self._release(min(self._stops.unfinished(self._held), default=len(self._held)))

    def flush(self) -> str:
        """The text still held when an answer ends. A character that was cut off is dropped."""
        self._decoder.reset()
        return self._release(len(self._held))

    def _release(self, length: int) -> str:
        text = "".join(compress(self._held[:length], self._shown))
        self._held, self._shown = self._held[length:], self._shown[length:]
        return text

"""What a grammar leaves no choice about, as tokens that can be drafted."""

from typing import Protocol

from webgguf.grammar.notation import TOKEN_MARK
from webgguf.tokenizer.tokenizer import Tokenizer

MOST_CHOICES = 64  # tokens in a mask. Forced text allows only those that it begins with, or that begin with it
MOST_BYTES = 256  # of forced text that is tokenised at a time


class LibraryMatcher(Protocol):
    def mask(self) -> bytes: ...

    def accept(self, token: int) -> None: ...

    def forced_text(self) -> bytes: ...


class Matcher:
    """An answer's place in its grammar."""

    def __init__(self, matcher: LibraryMatcher, tokenizer: Tokenizer) -> None:
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._mask = b""
        self._forced = b""  # kept, since finding it takes as long as it is

    def mask(self) -> bytes:
        """A bit a token, in whole 32-bit words, set for those that may come next."""
        self._mask = self._matcher.mask()
        return self._mask

    def accept(self, token: int) -> None:
        self._matcher.accept(token)
        self._forced = self._forced[len(self._tokenizer.token_bytes(token)) :] if self._forced else b""

    def forced_tokens(self) -> list[int]:
        """The usual spelling of the text that must come next. The model may choose another. It follows `mask`."""
        if not self._forced and int.from_bytes(self._mask).bit_count() <= MOST_CHOICES:
            self._forced = self._matcher.forced_text().partition(TOKEN_MARK)[0]
        if not self._forced:
            return []
        line_break = "\n" if self._tokenizer._prefix else ""  # which takes the space that a text is given
        tokens = self._tokenizer.encode(line_break + self._forced[:MOST_BYTES].decode(errors="ignore"))
        return tokens[len(self._tokenizer.encode(line_break)) :]

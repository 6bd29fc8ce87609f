"""WordPiece, the tokenizer model that GGUF calls `bert`.

A file spells a word's first piece with `▁` before it, and a later piece bare, where BERT's own files put `##`.
"""

import string
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from webgguf.gguf.header import Header
from webgguf.tokenizer.sentencepiece import SPACE
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.vocabulary import Kind, Vocabulary

# A word with more characters is unknown. GGUF has no key for it.
LONGEST_WORD = 100
_CACHED = 1 << 15  # runs, words or characters
# Each of these is a word. The ranges are those of `tokenizers`.
_IDEOGRAPHS = (
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
    range(0xF900, 0xFB00),
    range(0x20000, 0x2A6E0),
    range(0x2A700, 0x2B820),
    range(0x2B920, 0x2CEB0),
    range(0x2F800, 0x2FA20),
)

K = TypeVar("K")
V = TypeVar("V")


class _Cache(dict[K, V]):
    """A hit runs no Python, even for `str.translate`. A full one starts again."""

    def __init__(self, compute: Callable[[K], V], worth_keeping: Callable[[K], bool] = bool) -> None:
        self._compute, self._worth_keeping = compute, worth_keeping

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if len(self) >= _CACHED:
            self.clear()
        if self._worth_keeping(key):
            self[key] = value
        return value


class WordPiece:
    """Cuts text at spaces and punctuation, and then takes the longest token from the front of each word in turn."""

    add_bos = True
    space_prefix = True

    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        lowercase = header.get("tokenizer.ggml.normalizer.lowercase", bool, True)
        strip_accents = header.get("tokenizer.ggml.normalizer.strip_accents", bool, lowercase)
        self._normalized = _Cache(partial(_normalized, lowercase, strip_accents))
        self._vocabulary = vocabulary
        self._unknown_id = vocabulary.required_id("unknown")
        self._id_table = vocabulary.text_ids(without=(Kind.UNUSED,))
        self.tables: Sequence[Table[Any]] = (self._id_table,)
        self._runs, self._words = _Cache(self._encode_run, _is_short), _Cache(self._encode_word, _is_short)

    def encode(self, text: str) -> list[int]:
        # Runs are cached as they were written, so most text is never normalised.
        return list(chain.from_iterable(map(self._runs.__getitem__, text.replace("\n", " ").split(" "))))

    def token_bytes(self, token: int) -> bytes:
        spelling = self._vocabulary.tokens[token]
        return (f" {spelling[1:]}" if _starts_word(spelling) else spelling).encode()

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._id_table.whole()

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._ids), default=0)

    def _encode_run(self, run: str) -> list[int]:
        return list(chain.from_iterable(map(self._words.__getitem__, run.translate(self._normalized).split())))

    def _encode_word(self, word: str) -> list[int]:
        if len(word) > LONGEST_WORD:
            return [self._unknown_id]
        known, rest = self._ids, SPACE + word
        ids: list[int] = []
        while rest:
            piece = rest[: self._longest]
            while piece and not (piece in known and _starts_word(piece) == (not ids)):
                piece = piece[:-1]
            if not piece:
                return [self._unknown_id]
            ids.append(known[piece])
            rest = rest[len(piece) :]
        return ids


def _is_short(text: str) -> bool:
    return len(text) <= LONGEST_WORD


def _starts_word(spelling: str) -> bool:
    return spelling.startswith(SPACE) and spelling != SPACE


def _normalized(lowercase: bool, strip_accents: bool, code: int) -> str:
    """What a character becomes, with spaces around any part that is a word by itself."""
    char = chr(code)
    if char in "\t\n\r":
        return " "
    if char == "\ufffd" or unicodedata.category(char) in ("Cc", "Cf", "Co"):
        return ""
    text = f" {char} " if any(code in block for block in _IDEOGRAPHS) else char
    if strip_accents:
        text = "".join(part for part in unicodedata.normalize("NFD", text) if unicodedata.category(part) != "Mn")
    return "".join(f" {part} " if _is_punctuation(part) else part for part in (text.lower() if lowercase else text))


def _is_punctuation(char: str) -> bool:
    return char in string.punctuation or unicodedata.category(char).startswith("P")

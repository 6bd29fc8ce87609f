"""Byte-level BPE, the tokenizer model that GGUF calls `gpt2`."""

import unicodedata
from collections.abc import Callable
from functools import cached_property, lru_cache
from heapq import heappop, heappush

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.text.patterns import PRETOKENIZERS
from webgguf.text.split import Splitter
from webgguf.text.vocabulary import Vocabulary, array_of

# Tokens spell each byte as a printable character: itself where it is one, or else the next from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_CHAR_OF_BYTE = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(0x100 + index) for index, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))
}
_BYTE_OF_CHAR = {char: bytes([byte]) for byte, char in _CHAR_OF_BYTE.items()}

_CACHED_PIECES = 1 << 15
_LONGEST_CACHED_PIECE = 48


class ByteLevelBpe:
    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        name = header.get("tokenizer.ggml.pre", str)
        if name not in PRETOKENIZERS:
            known = ", ".join(PRETOKENIZERS)
            raise UnsupportedError(f"{header.name} needs the pre-tokenizer {name!r}; supported: {known}")
        patterns, self._whole_pieces, self.default_add_bos = PRETOKENIZERS[name]
        self._splitter = Splitter(patterns)
        self._nfc = header.get("tokenizer.ggml.normalizer.nfc", bool, False)
        self._merges: list[str] = array_of(header, "tokenizer.ggml.merges", str)
        self._vocabulary = vocabulary
        self._encode_short_piece = lru_cache(_CACHED_PIECES)(self._encode_piece)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in self._splitter.split(unicodedata.normalize("NFC", text) if self._nfc else text):
            ids += self._encode_short_piece(piece) if len(piece) <= _LONGEST_CACHED_PIECE else self._encode_piece(piece)
        return ids

    def token_bytes(self, token: int) -> bytes:
        return b"".join(_BYTE_OF_CHAR.get(char) or char.encode() for char in self._vocabulary.tokens[token])

    @cached_property
    def _ids(self) -> dict[str, int]:
        """No merge of plain text may arrive at a control token."""
        hidden = self._vocabulary.control_ids
        return {spelling: token for token, spelling in enumerate(self._vocabulary.tokens) if token not in hidden}

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return dict(zip(self._merges, range(len(self._merges)), strict=True))

    def _encode_piece(self, piece: str) -> list[int]:
        ids = self._ids
        spelled = piece.encode().decode("latin-1").translate(_CHAR_OF_BYTE)
        if self._whole_pieces and spelled in ids:
            return [ids[spelled]]
        # A byte with no token is dropped, as the model's own tokenizer drops it. SmolLM lacks a few.
        return [ids[symbol] for symbol in merge([char for char in spelled if char in ids], self._rank)]

    def _rank(self, left: str, right: str) -> int | None:
        return self._ranks.get(f"{left} {right}") if left + right in self._ids else None


def merge(symbols: list[str], rank: Callable[[str, str], float | None]) -> list[str]:
    """Joins the neighbours of lowest rank, leftmost on a tie, until none has one. A heap makes it O(n log n)."""
    # A joined symbol lives at its left part's index. Absorbed symbols are empty, as is the sentinel at both ends.
    symbols = [*symbols, ""]
    before = list(range(-1, len(symbols) - 1))
    after = list(range(1, len(symbols) + 1))
    queue: list[tuple[float, int, str, str]] = []

    def offer(at: int, next_at: int) -> None:
        left, right = symbols[at], symbols[next_at]
        if left and right and (priority := rank(left, right)) is not None:
            heappush(queue, (priority, at, left, right))

    for at in range(len(symbols) - 2):
        offer(at, at + 1)
    while queue:
        _, at, left, right = heappop(queue)
        if symbols[at] == left and symbols[after[at]] == right:
            symbols[at], symbols[after[at]] = left + right, ""
            after[at] = after[after[at]]
            before[after[at]] = at
            offer(before[at], at)
            offer(at, after[at])
    return [symbol for symbol in symbols if symbol]

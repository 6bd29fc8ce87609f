"""Byte-level BPE, the tokenizer model that GGUF calls `gpt2`."""

import unicodedata
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.tokenizer.merging import PieceEncoder, Ranks, merge, ranks_of_merges
from webgguf.tokenizer.patterns import PRETOKENIZERS
from webgguf.tokenizer.split import Splitter
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.vocabulary import Vocabulary, array_of

# Tokens spell each byte as a printable character: itself where it is one, or else the next from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_CHAR_OF_BYTE = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(0x100 + index) for index, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))
}
_BYTE_OF_CHAR = {char: bytes([byte]) for byte, char in _CHAR_OF_BYTE.items()}


class ByteLevelBpe:
    space_prefix = False

    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        name = header.get("tokenizer.ggml.pre", str, "")
        if not name:
            name = "default"
            warnings.warn(
                f"{header.name} names no pre-tokenizer, so answers may be poor; get a newer file", stacklevel=1
            )
        if name not in PRETOKENIZERS:
            known = ", ".join(PRETOKENIZERS)
            raise UnsupportedError(f"{header.name} needs the pre-tokenizer {name!r}; supported: {known}")
        patterns, self._whole_pieces, add_bos = PRETOKENIZERS[name]
        self.add_bos = header.get("tokenizer.ggml.add_bos_token", bool, add_bos)
        self._splitter = Splitter(patterns)
        self._nfc = header.get("tokenizer.ggml.normalizer.nfc", bool, False)
        self._id_table = vocabulary.text_ids()
        self._rank_table = ranks_of_merges(array_of(header, "tokenizer.ggml.merges", str))
        self.tables: Sequence[Table[Any]] = self._id_table, self._rank_table
        self._vocabulary = vocabulary
        self._pieces = PieceEncoder(self._encode_piece)

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(self._splitter.split(unicodedata.normalize("NFC", text) if self._nfc else text))

    def token_bytes(self, token: int) -> bytes:
        return b"".join(_BYTE_OF_CHAR.get(char) or char.encode() for char in self._vocabulary.tokens[token])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._id_table.whole()

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._rank_table.whole(), " ", self._ids)

    def _encode_piece(self, piece: str) -> list[int]:
        ids = self._ids
        spelled = piece.encode().decode("latin-1").translate(_CHAR_OF_BYTE)
        if self._whole_pieces and spelled in ids:
            return [ids[spelled]]
        # A byte with no token is dropped, as the model's own tokenizer drops it. SmolLM lacks a few.
        return [ids[symbol] for symbol in merge(filter(ids.__contains__, spelled), self._ranks)]

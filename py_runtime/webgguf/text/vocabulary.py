"""A file's tokens: their spellings, their kinds and the parts they play."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from webgguf.errors import FormatError
from webgguf.gguf.header import Header
from webgguf.text.spellings import Spellings

_END_KEYS = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_SPELLINGS = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "</s>",
}


class Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Vocabulary:
    def __init__(self, header: Header) -> None:
        self._header = header
        self.tokens: list[str] = array_of(header, "tokenizer.ggml.tokens", str)
        self.kinds: list[int] = array_of(header, "tokenizer.ggml.token_type", int, [Kind.NORMAL] * len(self.tokens))
        if len(self.kinds) != len(self.tokens):
            raise FormatError(f"{header.name} has {len(self.tokens):,} tokens but {len(self.kinds):,} token types")
        normal = Kind.NORMAL.value
        self._unusual = [token for token, kind in enumerate(self.kinds) if kind != normal]
        self.bos_id = self._id_of("bos")
        self.eos_id = self._id_of("eos")
        self.end_ids = frozenset(
            [token for role in _END_KEYS if (token := self._id_of(role)) is not None]
            + [token for token, spelling in enumerate(self.tokens) if spelling in _END_SPELLINGS]
        )

        # Some files mark an end token as user-defined, which would let a message end its own turn.
        self.control_ids = frozenset(self._of_kind(Kind.CONTROL, Kind.UNKNOWN)).union(
            token for token in self.end_ids if self.kinds[token] == Kind.USER_DEFINED
        )
        user_defined = [token for token in self._of_kind(Kind.USER_DEFINED) if token not in self.control_ids]
        self._special_ids = {self.tokens[token]: token for token in [*sorted(self.control_ids), *user_defined]}
        self.control = Spellings(self.tokens[token] for token in self.control_ids)
        self._user_defined = Spellings(self.tokens[token] for token in user_defined)
        self._special = Spellings(self._special_ids)

    def cut_special(self, text: str, control: bool) -> Iterator[str | int]:
        """Runs of plain text, and the ids of the special tokens between them. User-defined tokens always match."""
        for index, part in enumerate((self._special if control else self._user_defined).pattern.split(text)):
            if part:
                yield self._special_ids[part] if index % 2 else part

    def _of_kind(self, *kinds: Kind) -> list[int]:
        return [token for token in self._unusual if self.kinds[token] in kinds]

    def _id_of(self, role: str) -> int | None:
        key = f"tokenizer.ggml.{role}_token_id"
        token = self._header.get(key, int, None)
        if token is not None and not 0 <= token < len(self.tokens):
            raise FormatError(f"{self._header.name}: {key} is {token}, but there are {len(self.tokens):,} tokens")
        return token


def array_of(header: Header, key: str, kind: type, default: list[Any] | None = None) -> list[Any]:
    if default is not None and key not in header.metadata:
        return default
    items = header.get(key, list)
    # A GGUF array has one type throughout.
    if items and type(items[0]) is not kind:
        raise FormatError(f"{header.name}: the key {key} should hold {kind.__name__}, not {type(items[0]).__name__}")
    return items

"""A file's tokens: their spellings, their kinds and the parts they play."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import compress, count
from string import whitespace
from typing import Any

from webgguf.errors import FormatError
from webgguf.gguf.header import Header
from webgguf.tokenizer.spellings import Spellings
from webgguf.tokenizer.table import Table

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
_HARMONY_ENDS = {"<|return|>", "<|call|>"}
# GGUF has no key for the special tokens that swallow the whitespace after them. This one is our converter's.
STRIPPING_KEY = "tokenizer.webgguf.rstrip_token_ids"
SEPARATOR = "seperator"  # as GGUF spells it
_PHI3_NOT_STRIPPING = ("<unk>", "<s>", "<|endoftext|>")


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
        model = header.get("tokenizer.ggml.model", str, "")
        self.tokens: list[str] = array_of(header, "tokenizer.ggml.tokens", str)
        self.kinds: list[int] = array_of(header, "tokenizer.ggml.token_type", int, [Kind.NORMAL] * len(self.tokens))
        if len(self.kinds) != len(self.tokens):
            raise FormatError(f"{header.name} has {len(self.tokens):,} tokens but {len(self.kinds):,} token types")
        normal = Kind.NORMAL.value
        self._unusual = [token for token, kind in enumerate(self.kinds) if kind != normal]
        self._default_ids = self._defaults(model)
        self.bos_id = self.id_of("bos")
        self.eos_id = self.id_of("eos")
        self.unknown_id = self.id_of("unknown")
        endings = _END_SPELLINGS - {"</s>"} if model == "gemma4" else _END_SPELLINGS  # there it is an HTML tag
        if {self.tokens[token] for token in self._unusual} >= _HARMONY_ENDS:  # <|end|> ends only a part of its answer
            endings = endings - {"<|end|>"} | _HARMONY_ENDS
        spelled_ends = list(compress(count(), map(endings.__contains__, self.tokens)))
        self.end_ids = frozenset(spelled_ends).union(
            token for role in _END_KEYS if (token := self.id_of(role)) is not None
        )

        # Some files mark an end token as user-defined, which would let a message end its own turn. So would a normal
        # one, where no pre-tokenizer keeps its characters from merging.
        self.control_ids = frozenset(self._of_kind(Kind.CONTROL, Kind.UNKNOWN)).union(
            (token for token in self.end_ids if self.kinds[token] == Kind.USER_DEFINED),
            spelled_ends if model != "gpt2" else (),
        )
        user_defined = [token for token in self._of_kind(Kind.USER_DEFINED) if token not in self.control_ids]
        self._special_ids = {self.tokens[token]: token for token in [*sorted(self.control_ids), *user_defined]}
        self.control = Spellings(self.tokens[token] for token in self.control_ids)
        self._user_defined = Spellings(self.tokens[token] for token in user_defined)
        self._special = Spellings(self._special_ids)
        self._stripping_ids = set(array_of(header, STRIPPING_KEY, int, self._stripping_by_name()))

    def cut_special(self, text: str, control: bool) -> Iterator[str | int]:
        """Runs of plain text, and the ids of the special tokens between them. User-defined tokens always match."""
        token = None
        for index, part in enumerate((self._special if control else self._user_defined).pattern.split(text)):
            if index % 2:
                yield (token := self._special_ids[part])
            elif run := part.lstrip(whitespace) if token in self._stripping_ids else part:
                yield run

    def text_ids(self, without: Iterable[Kind] = ()) -> Table[int]:
        """The tokens that merging plain text may arrive at, by spelling. No control token is among them."""
        shown = [True] * len(self.tokens)
        for token in self.control_ids.union(self._of_kind(*without)):
            shown[token] = False
        return Table(compress(zip(self.tokens, count()), shown))

    def scores(self) -> list[float]:
        scores = array_of(self._header, "tokenizer.ggml.scores", float, [0.0] * len(self.tokens))
        if len(scores) != len(self.tokens):
            raise FormatError(f"{self._header.name} has {len(self.tokens):,} tokens but {len(scores):,} scores")
        return scores

    def id_of(self, role: str) -> int | None:
        key = f"tokenizer.ggml.{role}_token_id"
        token = self._header.get(key, int, self._default_ids.get(role))
        if token is not None and not 0 <= token < len(self.tokens):
            raise FormatError(f"{self._header.name}: {key} is {token}, but there are {len(self.tokens):,} tokens")
        return token

    def required_id(self, role: str) -> int:
        if (token := self.id_of(role)) is None:
            raise FormatError(f"{self._header.name} lacks the key tokenizer.ggml.{role}_token_id")
        return token

    def _defaults(self, model: str) -> dict[str, int]:
        """The tokens for the roles that a file leaves out. The numbers are llama.cpp's."""
        if model == "bert":  # older files call the first token CLS
            return {"bos": self._header.get("tokenizer.ggml.cls_token_id", int, 101), "unknown": 100, SEPARATOR: 102}
        if model == "t5":  # in XLM-RoBERTa, 2 is the end token
            return {"eos": 1, "unknown": min(self._of_kind(Kind.UNKNOWN), default=2)}
        return {}

    def _stripping_by_name(self) -> list[int]:
        if not re.search("(?i)phi-?3", self._header.get("general.name", str, "")):
            return []
        return [token for spelling, token in self._special_ids.items() if spelling not in _PHI3_NOT_STRIPPING]

    def _of_kind(self, *kinds: Kind) -> list[int]:
        return [token for token in self._unusual if self.kinds[token] in kinds]


def array_of(header: Header, key: str, kind: type, default: list[Any] | None = None) -> list[Any]:
    if default is not None and key not in header.metadata:
        return default
    items = header.get(key, list)
    # A GGUF array has one type throughout.
    if items and type(items[0]) is not kind:
        raise FormatError(f"{header.name}: the key {key} should hold {kind.__name__}, not {type(items[0]).__name__}")
    return items

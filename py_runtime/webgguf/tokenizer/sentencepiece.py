"""The tokenizer models that merge characters and fall back on bytes, which GGUF calls `llama` and `gemma4`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse, pairwise
from typing import Any

from webgguf.gguf.header import Header
from webgguf.tokenizer.merging import PieceEncoder, Ranks, merge, ranks_of_merges
from webgguf.tokenizer.spellings import Spellings
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.vocabulary import Kind, Vocabulary, array_of

SPACE = "\u2581"
BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in range(256)}

# Few tokens pass the end of such a run: newlines, or else spaces and then either letters or ASCII's other characters.
_MARKS = r"\0-\t\v-@\[-`{-~"
_RUN = re.compile(rf"\n+|{SPACE}*(?:[^{_MARKS}\n{SPACE}]+|[{_MARKS}]+)|{SPACE}+")


class _CharacterBpe(ABC):
    add_bos: bool
    space_prefix: bool

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._id_table = vocabulary.text_ids(without=(Kind.UNUSED, Kind.BYTE))
        self.tables: Sequence[Table[Any]] = (self._id_table,)
        self._words = PieceEncoder(self._encode_word)

    def encode(self, text: str) -> list[int]:
        prefix = SPACE if self.space_prefix else ""
        return self._words.encode(self._word.findall(prefix + text.replace(" ", SPACE)))

    def token_bytes(self, token: int) -> bytes:
        spelling = self._vocabulary.tokens[token]
        return bytes([BYTE_TOKENS[spelling]]) if spelling in BYTE_TOKENS else spelling.replace(SPACE, " ").encode()

    @cached_property
    def _word(self) -> re.Pattern[str]:
        """Runs, joined wherever a token could span two. So merging word by word gives what merging all at once does."""
        run, joints = _RUN.pattern, Spellings(self._joints()).expression
        return re.compile(f"(?s)(?:{run})(?:(?<=(?={joints}).)(?:{run}))*")

    def _joints(self) -> set[str]:
        """The two characters at each place where a token passes from one run to another."""
        spanning = filterfalse(_RUN.fullmatch, self._ids)
        return {left[-1] + right[0] for spelling in spanning for left, right in pairwise(_RUN.findall(spelling))}

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._id_table.whole()

    @cached_property
    def _byte_ids(self) -> dict[int, int]:
        tokens = self._vocabulary.tokens
        return {BYTE_TOKENS[spelling]: token for token, spelling in enumerate(tokens) if spelling in BYTE_TOKENS}

    @cached_property
    @abstractmethod
    def _ranks(self) -> Ranks: ...

    def _encode_word(self, word: str) -> list[int]:
        known, ids = self._ids, []
        for symbol in merge(word, self._ranks):
            if symbol in known:
                ids.append(known[symbol])
            else:
                ids += self._as_bytes(symbol)
        return ids

    def _as_bytes(self, char: str) -> list[int]:
        try:
            return [self._byte_ids[byte] for byte in char.encode()]
        except KeyError:
            return [] if (unknown := self._vocabulary.unknown_id) is None else [unknown]


class SentencePiece(_CharacterBpe):
    """The pair that joins into the token of highest score goes first."""

    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.add_bos = header.get("tokenizer.ggml.add_bos_token", bool, True)
        self.space_prefix = header.get("tokenizer.ggml.add_space_prefix", bool, True)
        self._scores = vocabulary.scores()

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks({spelling: -self._scores[token] for spelling, token in self._ids.items()}, "", self._ids)


class Gemma4(_CharacterBpe):
    """The pair that comes first in the list of merges goes first, and no merge crosses the end of a line."""

    add_bos = True  # even where the file says otherwise, as some published ones wrongly do

    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.space_prefix = False
        self._rank_table = ranks_of_merges(array_of(header, "tokenizer.ggml.merges", str))
        self.tables = self._id_table, self._rank_table

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._rank_table.whole(), " ", self._ids)

    def _joints(self) -> set[str]:
        return {joint for joint in super()._joints() if "\n" not in joint}

    def _encode_word(self, word: str) -> list[int]:
        return [self._ids[word]] if word.startswith("\n") and word in self._ids else super()._encode_word(word)

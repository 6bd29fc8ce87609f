"""SentencePiece's unigram model, which GGUF calls `t5`."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf
from typing import Any

from webgguf.gguf.header import Header
from webgguf.tokenizer.charsmap import Charsmap
from webgguf.tokenizer.merging import PieceEncoder
from webgguf.tokenizer.sentencepiece import SPACE
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.vocabulary import Kind, Vocabulary, array_of

_UNKNOWN_PENALTY = 10
_NOT_WHITESPACE = re.compile(r"[\S\x1c-\x1f]+")  # Python takes those four for whitespace, and Unicode does not
_WORD = re.compile(f"{SPACE}[^{SPACE}]*|[^{SPACE}]+")


class Unigram:
    """Each word takes the tokens whose scores have the highest sum."""

    def __init__(self, header: Header, vocabulary: Vocabulary) -> None:
        self.add_bos = header.get("tokenizer.ggml.add_bos_token", bool, False)
        self._merges_spaces = header.get("tokenizer.ggml.remove_extra_whitespaces", bool, False)
        self.space_prefix = header.get("tokenizer.ggml.add_space_prefix", bool, False) or self._merges_spaces
        # Some files hold it as signed bytes.
        charsmap = bytes(byte & 0xFF for byte in array_of(header, "tokenizer.ggml.precompiled_charsmap", int, []))
        self._charsmap = Charsmap(charsmap, header.name) if charsmap else None
        self._vocabulary = vocabulary
        self._scores = vocabulary.scores()
        self._unknown_id = vocabulary.required_id("unknown")
        self._id_table = vocabulary.text_ids(without=(Kind.UNUSED, Kind.BYTE))
        self._reach_table = Table(_reaches(vocabulary.tokens))
        self.tables: Sequence[Table[Any]] = self._id_table, self._reach_table
        self._words = PieceEncoder(self._encode_word)

    def encode(self, text: str) -> list[int]:
        if self._charsmap:
            text = self._charsmap.normalize(text)
        if self._merges_spaces:
            text = "".join([SPACE + word.removeprefix(SPACE) for word in _NOT_WHITESPACE.findall(text)])
        text = text.replace(" ", SPACE)
        if text and self.space_prefix:
            text = SPACE + text.removeprefix(SPACE)
        return self._words.encode(_WORD.findall(text))

    def token_bytes(self, token: int) -> bytes:
        return self._vocabulary.tokens[token].replace(SPACE, " ").encode()

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._id_table.whole()

    @cached_property
    def _reach(self) -> dict[str, int]:
        return self._reach_table.whole()

    @cached_property
    def _unknown_score(self) -> float:
        return min(map(self._scores.__getitem__, self._ids.values()), default=0) - _UNKNOWN_PENALTY

    def _encode_word(self, word: str) -> list[int]:
        """Viterbi's search. For each length it keeps the best sum, and that path's last token and where it starts."""
        known, reach, scores, unknown = self._ids, self._reach, self._scores, self._unknown_id
        sums = [0.0] + [-inf] * len(word)
        last = [(unknown, 0)] * len(sums)
        for start, char in enumerate(word):
            for end in range(start + 1, min(start + reach.get(word[start : start + 2], 1), len(word)) + 1):
                token = known.get(word[start:end])
                if token is not None and (total := sums[start] + scores[token]) > sums[end]:
                    sums[end], last[end] = total, (token, start)
            if char not in known and (total := sums[start] + self._unknown_score) > sums[start + 1]:
                sums[start + 1], last[start + 1] = total, (unknown, start)
        ids: list[int] = []
        end = len(word)
        while end:
            token, end = last[end]
            if token != unknown or ids[-1:] != [unknown]:  # a run of unknown characters is one token
                ids.append(token)
        return ids[::-1]


def _reaches(tokens: list[str]) -> Iterator[tuple[str, int]]:
    """The length of the longest token that starts with each two characters. A later item replaces an earlier one."""
    for spelling in sorted(tokens, key=len):
        yield spelling[:2], len(spelling)

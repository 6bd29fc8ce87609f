"""SentencePiece's compiled normaliser: a double-array trie over UTF-8, whose leaves point to replacements.

It is applied as `tokenizers` applies it: to a short grapheme as a whole, and otherwise to each character.
"""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from unicodedata import category

from webgguf.errors import FormatError

_CACHED = 1 << 15
_SHORT_RUN = 48
_SHORT_GRAPHEME_BYTES = 5
_RUN = re.compile(" ?[^ ]*")  # no grapheme goes on into a space
# Beside marks, these join the character before them: joiners, Thai and Lao AM, half-width voicing, skin tones, tags.
_JOINING = re.compile("[\u200c\u200d\u0e33\u0eb3\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
# These spacing marks, of Myanmar and Tai scripts, do not.
_APART = re.compile(
    "[\u102b\u102c\u1038\u1062-\u1064\u1067-\u106d\u1083\u1087-\u108c\u108f\u109a-\u109c\u1a61\u1a63\u1a64\uaa7b\uaa7d]"
)


class Charsmap:
    def __init__(self, data: bytes, file_name: str) -> None:
        self._damaged = f"{file_name}: tokenizer.ggml.precompiled_charsmap is damaged"
        size = int.from_bytes(data[:4], "little")
        if not 4 <= size < len(data) - 4 or size % 4:
            raise FormatError(self._damaged)
        self._nodes: tuple[int, ...] = struct.unpack_from(f"<{size // 4}I", data, 4)
        self._replacements = data[4 + size :]
        self._short_run = lru_cache(_CACHED)(self._run)
        self._short_grapheme = lru_cache(_CACHED)(self._grapheme)

    def normalize(self, text: str) -> str:
        return "".join(
            [self._run(run) if len(run) > _SHORT_RUN else self._short_run(run) for run in _RUN.findall(text)]
        )

    def _run(self, run: str) -> str:
        parts = (
            part
            for grapheme in _graphemes(run)
            for part in (grapheme if len(grapheme.encode()) > _SHORT_GRAPHEME_BYTES else [grapheme])
        )
        return "".join(map(self._short_grapheme, parts))

    def _grapheme(self, grapheme: str) -> str:
        try:
            replacement = self._replacement(grapheme.encode())
        except (IndexError, ValueError) as error:
            raise FormatError(self._damaged) from error
        if replacement is not None:
            return replacement
        return "".join(map(self._short_grapheme, grapheme)) if len(grapheme) > 1 else grapheme

    def _replacement(self, key: bytes) -> str | None:
        """That of the shortest start of `key` that has one."""
        nodes = self._nodes
        at = _offset(nodes[0])
        for byte in key:
            node = nodes[at := at ^ byte]
            if not byte or node & 0x800000FF != byte:
                return None
            at ^= _offset(node)
            if node & 0x100:
                start = nodes[at] & 0x7FFFFFFF
                return self._replacements[start : self._replacements.index(0, start)].decode()
        return None


def _offset(node: int) -> int:
    return node >> 10 << (8 if node & 0x200 else 0)


def _graphemes(text: str) -> Iterator[str]:
    """A character with its marks, or CR LF. Unicode's other rules make only graphemes that are not short."""
    start = 0
    for end in range(1, len(text)):
        if not (_takes_marks(text[start]) if _joins(text[end]) else text[end - 1 : end + 1] == "\r\n"):
            yield text[start:end]
            start = end
    yield text[start:]


@lru_cache(_CACHED)
def _joins(char: str) -> bool:
    return not _APART.match(char) if category(char).startswith("M") else bool(_JOINING.match(char))


def _takes_marks(char: str) -> bool:
    return _joins(char) or category(char) not in ("Cc", "Cf", "Zl", "Zp")

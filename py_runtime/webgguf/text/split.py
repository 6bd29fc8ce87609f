r"""Splits text by patterns that use `\p{..}`, which `re` lacks.

Spelling out a category would take a scan of all of Unicode. Instead each character beyond ASCII is swapped for a
stand-in for its category, and patterns are rewritten over that small alphabet. Lengths are kept, so the pieces of the
swapped text mark out those of the real one.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from unicodedata import category

_CATEGORIES = ("Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S", "C")
_STAND_INS = 0xE000
# One pattern names these ranges, so their characters get stand-ins from within them.
_CJK_STAND_INS = 0x4E00
_CJK = re.compile("[\u4e00-\u9fa5\u3040-\u30ff]")
# `re` takes U+001C to U+001F for spaces, and Unicode does not. The long s matches `(?i:s)`.
_KEPT = {chr(code) for code in range(128) if not 0x1C <= code <= 0x1F} | {"\u017f"}
_ALPHABET = {char: category(char) for char in sorted(_KEPT)} | {
    chr(base + index): name for base in (_STAND_INS, _CJK_STAND_INS) for index, name in enumerate(_CATEGORIES)
}
_PROPERTY = re.compile(r"\\p\{(\w+)\}")
_SET_OR_PROPERTY = re.compile(r"\[(?:\\.|[^\\\]])*\]|" + _PROPERTY.pattern)


class Splitter:
    """Each pattern splits the pieces of the one before, and unmatched text stays as a piece."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [re.compile(f"({_SET_OR_PROPERTY.sub(_as_set, pattern)})") for pattern in patterns]

    def split(self, text: str) -> list[str]:
        pieces = [text.translate({ord(char): _stand_in(char) for char in set(text)})]
        for pattern in self._patterns:
            pieces = [part for piece in pieces for part in pattern.split(piece) if part]
        return [text[start:end] for start, end in pairwise(accumulate(map(len, pieces), initial=0))]


@lru_cache(maxsize=1 << 13)
def _stand_in(char: str) -> str:
    if char in _KEPT:
        return char
    name = category(char)
    if name.startswith("Z") or char == "\x85":
        return "\t"
    base = _CJK_STAND_INS if _CJK.match(char) else _STAND_INS
    return chr(base + _CATEGORIES.index(name if name in _CATEGORIES else name[0]))


def _as_set(match: re.Match[str]) -> str:
    members = _PROPERTY.sub(_members, match[0])
    return f"[{members}]" if match[1] else members


def _members(match: re.Match[str]) -> str:
    return "".join(re.escape(char) for char, name in _ALPHABET.items() if name.startswith(match[1]))

r"""Splits text by patterns that use `\p{..}`, which `re` lacks.

Spelling out a category would take a scan of all of Unicode. Instead each character beyond ASCII is swapped for a
stand-in, which tells its category and which of the patterns' own lists of characters it is in. Patterns are rewritten
over that small alphabet. Lengths are kept, so the pieces of the swapped text mark out those of the real one.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from unicodedata import category

_CATEGORIES = ("Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S", "C", "Z")
_FIRST_STAND_IN = 0xE000
_LONG_S = "\u017f"  # it matches `(?i:s)`, so it stands for itself
_PROPERTY = re.compile(r"\\p\{(\w+)\}")
_SET_OR_PROPERTY = re.compile(r"\[(?:\\.|[^\\\]])*\]|" + _PROPERTY.pattern)
_LISTED = re.compile(r"[^\0-\x7f](?:-?[^\0-\x7f])*")  # characters and ranges beyond ASCII, within a set
_REWRITES = {
    r"\s+$": r"(?<!\s)\s+$",  # the same matches, without trying again from every space of a run
    r"\s": r"\p{Z}",  # `re` takes U+001C to U+001F for spaces, and Unicode does not
    r"\S": r"[^\p{Z}]",
}


class Splitter:
    """Each pattern splits the pieces of the one before, and unmatched text stays as a piece."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._lists = {listed: re.compile(f"[{listed}]") for listed in _LISTED.findall(" ".join(patterns))}
        # Each character of the alphabet, with its category and a bit for each list that it is in.
        self._alphabet = {char: self._traits(char) for char in [*map(chr, range(128)), _LONG_S]} | {
            _stand_in_for(name, lists): (name, lists) for name in _CATEGORIES for lists in range(1 << len(self._lists))
        }
        self._patterns = [re.compile(f"({self._rewritten(pattern)})") for pattern in patterns]
        self._stand_in = lru_cache(1 << 13)(lambda char: _stand_in_for(*self._traits(char)))

    def split(self, text: str) -> list[str]:
        if text.isascii():
            return self._split_each({text})[text]
        swaps = {ord(char): char if char.isascii() or char == _LONG_S else self._stand_in(char) for char in set(text)}
        swapped = text.translate(swaps)
        pieces = self._split_each({swapped})[swapped]
        return [text[start:end] for start, end in pairwise(accumulate(map(len, pieces), initial=0))]

    def _split_each(self, texts: set[str], stage: int = 0) -> dict[str, list[str]]:
        """A piece that comes many times goes through the later patterns once."""
        split = {text: list(filter(None, self._patterns[stage].split(text))) for text in texts}
        if stage + 1 == len(self._patterns):
            return split
        further = self._split_each(set(chain.from_iterable(split.values())), stage + 1)
        return {text: list(chain.from_iterable(map(further.__getitem__, pieces))) for text, pieces in split.items()}

    def _traits(self, char: str) -> tuple[str, int]:
        name = "Z" if char in "\t\n\v\f\r\x85" else category(char)
        lists = sum(1 << index for index, listed in enumerate(self._lists.values()) if listed.match(char))
        return name if name in _CATEGORIES else name[0], lists

    def _rewritten(self, pattern: str) -> str:
        for old, new in _REWRITES.items():
            pattern = pattern.replace(old, new)
        return _SET_OR_PROPERTY.sub(self._as_set, pattern)

    def _as_set(self, match: re.Match[str]) -> str:
        members = _PROPERTY.sub(self._of_category, _LISTED.sub(self._of_list, match[0]))
        return f"[{members}]" if match[1] else members

    def _of_category(self, match: re.Match[str]) -> str:
        return "".join(re.escape(char) for char, (name, _) in self._alphabet.items() if name.startswith(match[1]))

    def _of_list(self, match: re.Match[str]) -> str:
        index = list(self._lists).index(match[0])
        return "".join(char for char, (_, lists) in self._alphabet.items() if lists >> index & 1)


def _stand_in_for(name: str, lists: int) -> str:
    return chr(_FIRST_STAND_IN + lists * len(_CATEGORIES) + _CATEGORIES.index(name))

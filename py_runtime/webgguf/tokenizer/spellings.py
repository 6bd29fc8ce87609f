"""Finds any of several literal strings in text, whole or only begun."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

_TREE_DEPTH = 16


class Spellings:
    def __init__(self, spellings: Iterable[str]) -> None:
        self._spellings = sorted(set(filter(None, spellings)))
        self._longest = max(map(len, self._spellings), default=0)
        self.initials = {spelling[0] for spelling in self._spellings}

    @cached_property
    def expression(self) -> str:
        """Matches the leftmost spelling, and of those the longest."""
        return _as_tree(self._spellings) if self._spellings else "(?!)"

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(f"({self.expression})")

    def unfinished(self, text: str) -> list[int]:
        """Where a spelling begins that more text could finish."""
        return [
            start
            for start in range(max(0, len(text) - self._longest + 1), len(text))
            if text[start] in self.initials and any(whole.startswith(text[start:]) for whole in self._spellings)
        ]


def _as_tree(spellings: list[str], depth: int = 0) -> str:
    """Branches a character at a time. Gemma has thousands of spellings, too many to try in turn at each place."""
    if len(spellings) == 1 or depth == _TREE_DEPTH:
        branches = [re.escape(spelling[depth:]) for spelling in sorted(spellings, key=len, reverse=True)]
    else:
        groups = groupby(spellings, lambda spelling: spelling[depth : depth + 1])
        # The spelling that ends here sorts first, and must be tried last.
        branches = [char and re.escape(char) + _as_tree(list(group), depth + 1) for char, group in groups][::-1]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"

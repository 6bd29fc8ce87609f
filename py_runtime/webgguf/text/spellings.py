"""Finds any of several literal strings in text, whole or only begun."""

import re
from collections.abc import Iterable
from functools import cached_property


class Spellings:
    def __init__(self, spellings: Iterable[str]) -> None:
        self._spellings = sorted(filter(None, spellings), key=len, reverse=True)
        self._longest = max(map(len, self._spellings), default=0)
        self.initials = {spelling[0] for spelling in self._spellings}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Captures the leftmost spelling, and of those the longest."""
        return re.compile(f"({'|'.join(map(re.escape, self._spellings)) or '(?!)'})")

    def unfinished(self, text: str) -> list[int]:
        """Where a spelling begins that more text could finish."""
        return [
            start
            for start in range(max(0, len(text) - self._longest + 1), len(text))
            if text[start] in self.initials and any(whole.startswith(text[start:]) for whole in self._spellings)
        ]

"""Drafts with no model: what followed the latest tokens when they came before, in the prompt or the answer."""

import sys
from itertools import accumulate, islice
from operator import mul

from webgguf.engine.speculation.drafters import Drafter, Odds
from webgguf.engine.steppers import Member

LONGEST_MATCH = 16
# That a match of 1, 2 or more, 4, 8 or 16 tokens goes on, in SmolLM2's chats, summaries and rewrites.
FIRST_CHANCES = (0.2, 0.4, 0.6, 0.8, 0.92)
NEARBY = 48  # tokens. After an edit, a copy usually goes on this soon after where it stopped
COPY_MATCH = 4  # tokens that make a match a copy
SCORED_AT_ONCE = 64  # tokens; of any more that have come unseen, only the last are learned from


class Lookup(Drafter):
    """Every token shows whether it would have been drafted, so the chances are known without spending a pass."""

    def __init__(self) -> None:
        self._text = ""  # a character a token, so that searching is `str.find`
        self._source = 0  # where the tokens to copy begin
        self._matched = 0  # how many tokens before there are the same as the latest; 0 if there is no match
        self._copied_to = 0  # the source of the latest long match
        self._odds = [Odds(chance) for chance in FIRST_CHANCES]

    def chances(self, member: Member, after: int, most: int) -> list[float]:
        self._follow(member)
        if not self._matched:
            return []
        lengths = range(self._matched, self._matched + after + most)
        return [*islice(accumulate((self._odds_at(length).chance for length in lengths), mul), after, None)]

    async def draft(self, member: Member, count: int) -> list[int]:
        """A copy that reaches the end goes on with itself."""
        period = member.answer.tokens[self._source : self._source + count]
        return (period * count)[:count]

    def _odds_at(self, matched: int) -> Odds:
        return self._odds[min(matched, LONGEST_MATCH).bit_length() - 1]

    def _follow(self, member: Member) -> None:
        tokens = member.answer.tokens
        if len(self._text) < (first := max(member.answer.prompt_length, len(tokens) - SCORED_AT_ONCE)):
            self._text += _spelled(tokens[len(self._text) : first])
            self._search()
        for character in _spelled(tokens[len(self._text) :]):
            goes_on = bool(self._matched) and self._text[self._source] == character
            if self._matched:
                self._odds_at(self._matched).record(hits=goes_on, misses=not goes_on)
            self._text += character
            if goes_on and self._matched >= COPY_MATCH:
                self._source = self._copied_to = self._source + 1
                self._matched += 1
            else:
                self._search()

    def _search(self) -> None:
        """For the longest match. Of equal ones it takes that near the latest copy, or else the last."""
        text, self._matched = self._text, 0
        end = len(text) - 1  # something must follow a match
        while self._matched < min(LONGEST_MATCH, end):
            length = self._matched + 1
            near = max(0, self._copied_to - length), min(end, self._copied_to + NEARBY)
            start = text.find(text[-length:], *near) if self._copied_to else -1
            if start < 0 and (start := text.rfind(text[-length:], 0, end)) < 0:
                return
            self._source, self._matched = start + length, length


def _spelled(tokens: list[int]) -> str:
    return "".join([chr(token % sys.maxunicode) for token in tokens])

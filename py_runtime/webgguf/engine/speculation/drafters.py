"""What guesses an answer's next tokens, and how likely each guess is to be accepted."""

from abc import ABC, abstractmethod
from array import array
from typing import Protocol

from webgguf.engine.protocol import EngineLike
from webgguf.engine.slots import Slots
from webgguf.engine.speculation.costs import Pace
from webgguf.engine.steppers import Member
from webgguf.errors import FormatError

FIRST_WEIGHT = 4  # tokens' worth of trust in a chance that has not been measured
REMEMBERED_TOKENS = 64
CATCH_UP_TOKENS = 256  # that a smaller model reads between two steps, which other answers wait for


def choose_rows(slots: Slots, rows: list[int]) -> None:
    """Of `verify`, for the entries that copy its results."""
    slots.write("chosen_rows", 0, array("i", [bound for row in rows for bound in (row, row + 1)]).tobytes())


class Odds:
    """The chance of a hit: the recent share of them, drawn toward a first guess."""

    def __init__(self, first_chance: float) -> None:
        self._first_chance = self.chance = first_chance
        self._hits = self._tries = 0.0

    def record(self, hits: int, misses: int, untried: int = 0) -> None:
        """Tokens that were `untried` only make it forget, so that a drafter that was given up is tried again."""
        kept = (1 - 1 / REMEMBERED_TOKENS) ** (hits + misses + untried)
        self._hits, self._tries = self._hits * kept + hits, self._tries * kept + hits + misses
        self.chance = (self._hits + FIRST_WEIGHT * self._first_chance) / (self._tries + FIRST_WEIGHT)


class Drafter(ABC):
    """It serves one answer."""

    pace: Pace | None = None  # of drafting, unless that is free

    @abstractmethod
    def chances(self, member: Member, after: int, most: int) -> list[float]:
        """For each token that it could draft once `after` more have come, that it and all before it are accepted."""

    @abstractmethod
    async def draft(self, member: Member, count: int) -> list[int]:
        """It may give fewer."""

    def learn(self, member: Member, drafted: int, accepted: int, last_row: int) -> None:  # noqa: B027
        """Hears of every pass of `verify`, its own draft or not. `last_row` gave the answer's last token."""


class Measured(Drafter):
    """One whose chances only its own drafts can show."""

    def __init__(self, first_chance: float) -> None:
        self._odds = Odds(first_chance)
        self._length = 0  # of the answer, when it was last seen

    def chances(self, member: Member, after: int, most: int) -> list[float]:
        made = len(member.answer.tokens) - member.answer.prompt_length
        self._odds.record(0, 0, untried=made - self._length)
        self._length = made
        return [self._odds.chance**count for count in range(1, most + 1)]

    def learn(self, member: Member, drafted: int, accepted: int, last_row: int) -> None:
        if drafted:
            self._odds.record(hits=accepted, misses=accepted < drafted)
            self._length = len(member.answer.tokens) - member.answer.prompt_length


class Forced(Measured):
    """The text that a grammar leaves no choice about."""

    def __init__(self) -> None:
        super().__init__(first_chance=0.9)

    def chances(self, member: Member, after: int, most: int) -> list[float]:
        return super().chances(member, after, min(most, len(self._tokens(member)) - after))

    async def draft(self, member: Member, count: int) -> list[int]:
        return self._tokens(member)[:count]

    def _tokens(self, member: Member) -> list[int]:
        answer = member.answer
        return answer.masks.forced if answer.masks and not answer.awaits_mask else []


class DraftEngine(EngineLike, Protocol):
    def cached(self, tokens: list[int]) -> int:
        """How many of these, from the first, it has read."""


class SmallerModel(Measured):
    """It samples with the answer's own noise, so it picks the same token wherever the two models nearly agree."""

    def __init__(self, engine: DraftEngine, pace: Pace) -> None:
        super().__init__(first_chance=0.7)
        self._engine = engine
        self.pace = pace

    async def draft(self, member: Member, count: int) -> list[int]:
        vocabulary, tokens = self._engine.info.vocabulary, member.answer.tokens
        if max(tokens) >= vocabulary:  # the larger model may have a few more
            tokens = [token % vocabulary for token in tokens]
        if (part := self._engine.cached(tokens) + CATCH_UP_TOKENS) < len(tokens):
            await self._generate(member, tokens[:part], 1)
            return []
        return await self._generate(member, tokens, count)

    async def _generate(self, member: Member, prompt: list[int], count: int) -> list[int]:
        steps = self._engine.generate(prompt, count, member.answer.sampling)
        try:
            return [token async for step in steps for token in step.tokens]
        except FormatError:  # its logits are not finite, which is no reason to lose the answer
            self._odds.record(hits=0, misses=REMEMBERED_TOKENS)
            return []


class DraftBlock(Measured):
    """The model's own extra layer, which goes on from the hidden state that `verify` left."""

    def __init__(self, slots: Slots, pace: Pace) -> None:
        super().__init__(first_chance=0.8)
        self._slots = slots
        self.pace = pace
        self._hidden_row = self._hidden_length = 0  # where `verify` left it, and the answer's length then

    async def draft(self, member: Member, count: int) -> list[int]:
        slots, (slot, answer) = self._slots, member
        position = len(answer.tokens) - 1
        if self._hidden_length != len(answer.tokens):
            return []
        choose_rows(slots, [self._hidden_row])
        slots.write("settings", 0, answer.sampling.pack())
        slots.write_rows([slot.row(answer.tokens[-1], position)])
        slots.submit("choose_hidden", 1, 0)
        slots.submit("draft", 1, position, count)
        return array("i", await slots.read("history", 4 * (slot.first_cell + position + 1), 4 * count)).tolist()

    def learn(self, member: Member, drafted: int, accepted: int, last_row: int) -> None:
        super().learn(member, drafted, accepted, last_row)
        self._hidden_row, self._hidden_length = last_row, len(member.answer.tokens)

"""What steps, drafts and passes of `verify` take on this device, measured as they run."""

from typing import NamedTuple

from webgguf.program import Caps
from webgguf.step import VERIFY_ROWS

MOST_SURPRISE = 3  # times an estimate. A longer sample met a compiler, a slow reader or another program
REMEMBERED_SAMPLES = 32
FADE = 0.995  # what a plain step leaves of the measurements of drafting, so that a bad spell is not final
GUESS_WEIGHT = 0.25  # samples' worth


class Line(NamedTuple):
    """The time of a pass of `verify`, from its submit to its tokens."""

    base: float
    per_draft: float  # token

    def at(self, drafted: float) -> float:
        return self.base + self.per_draft * drafted


def first_guess(caps: Caps) -> Line:
    """In plain steps. A GPU has arithmetic to spare but is slow to answer, and a software one has neither."""
    if caps.software:
        return Line(1.0, 1.0)
    return Line(1.4, 0.06) if caps.gpu else Line(1.05, 0.2)


class Pace:
    """The recent seconds a token, or 0 until they are known. Unless it is `warm`, the first sample is left out."""

    def __init__(self, warm: bool) -> None:
        self.seconds = 0.0
        self._tokens = 0.0
        self._warm = warm

    def record(self, seconds: float, tokens: int) -> None:
        if self._warm:
            sample = min(seconds / tokens, MOST_SURPRISE * self.seconds) if self._tokens else seconds / tokens
            self._tokens = min(self._tokens, REMEMBERED_SAMPLES) + tokens
            self.seconds += (sample - self.seconds) * tokens / self._tokens
        self._warm = True

    def fade(self, steps: int) -> None:
        self.seconds *= FADE**steps
        self._tokens *= FADE**steps


class Costs:
    """For one number of answers that step together."""

    def __init__(self, guess: Line) -> None:
        self.step = Pace(warm=True)
        self._guess = guess
        self._sums = [0.0] * 5  # of the passes' weights, and their weighted x, x squared, y and x times y

    def verify(self) -> Line:
        """The least-squares line through the recent passes and the two ends of the first guess."""
        sums = self._sums
        for drafted in 0, VERIFY_ROWS:
            sums = _with_sample(sums, GUESS_WEIGHT, drafted, self.step.seconds * self._guess.at(drafted))
        weight, x, xx, y, xy = sums
        slope = max(0, (weight * xy - x * y) / (weight * xx - x * x))
        return Line(max(0, (y - slope * x) / weight), slope)

    def record_pass(self, drafted: int, seconds: float) -> None:
        seconds = min(seconds, MOST_SURPRISE * self.verify().at(drafted))
        kept = [total * (1 - 1 / REMEMBERED_SAMPLES) for total in self._sums]
        self._sums = _with_sample(kept, 1, drafted, seconds)

    def record_steps(self, seconds: float, steps: int) -> None:
        self.step.record(seconds, steps)
        self._sums = [total * FADE**steps for total in self._sums]


def _with_sample(sums: list[float], weight: float, x: float, y: float) -> list[float]:
    return [total + weight * term for total, term in zip(sums, (1, x, x * x, y, x * y), strict=True)]

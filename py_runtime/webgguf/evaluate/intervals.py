"""95% confidence intervals."""

import math
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


class Mean:
    """Of a stream of values, which it does not keep (Welford's method)."""

    def __init__(self) -> None:
        self.count = 0
        self.value = 0.0
        self._squares = 0.0

    def add(self, sample: float) -> None:
        self.count += 1
        distance = sample - self.value
        self.value += distance / self.count
        self._squares += distance * (sample - self.value)

    def interval(self) -> list[float]:
        half = Z * math.sqrt(self._squares / (self.count - 1) / self.count)
        return [self.value - half, self.value + half]


def wilson(share: float, count: int) -> list[float]:
    """For a share of `count` trials. It stays honest for few trials, and at 0 and 1."""
    centre = share + Z**2 / (2 * count)
    half = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    scale = 1 + Z**2 / count
    return [max(0.0, (centre - half) / scale), min(1.0, (centre + half) / scale)]

"""Decides whether two runs of a case agree."""

from typing import NamedTuple

import numpy as np

from webgguf.conformance.harness import SENTINEL, State

F16_STEP = 2.0**-10  # the gap between neighbouring f16 values, at most, relative to them
F16_SMALLEST_NORMAL = 2.0**-14


class Judgement(NamedTuple):
    max_error: float  # relative to the largest element, or to each element where equal values are expected
    problem: str | None


def judge(actual: State, expected: State, tolerance: float, loose_f16: bool) -> Judgement:
    """`loose_f16` allows what WGSL allows its own conversions to f16: either neighbour, and 0 for a subnormal."""
    worst, problem = 0.0, None
    for name, reference in expected.items():
        got, want = actual[name].astype(np.float64), reference.astype(np.float64)
        exact = tolerance == 0 or reference.dtype.kind == "i"
        ordinary = np.isfinite(want) & (want != SENTINEL)
        size = np.abs(np.where(ordinary, want, 0))
        scale = np.maximum(size if exact else size.max(initial=0), 2.0**-24)
        allowed = np.zeros(want.shape) + (0 if exact else tolerance * scale)
        if loose_f16:
            allowed += np.where(size < F16_SMALLEST_NORMAL, F16_SMALLEST_NORMAL, size * F16_STEP)

        comparable = ordinary & np.isfinite(got)
        error = np.abs(np.where(comparable, got, 0) - np.where(comparable, want, 0))
        worst = max(worst, float((error / scale).max(initial=0)))
        wrong = np.where(comparable, error > allowed, (got != want) & ~(np.isnan(got) & np.isnan(want)))
        if wrong.any() and not problem:
            at = tuple(np.argwhere(wrong)[0].tolist())
            should = "stay untouched" if want[at] == SENTINEL else f"be {want[at]:.8g}"
            problem = f"{wrong.sum():,} of {wrong.size:,} elements are wrong: {name}{list(at)} is {got[at]:.8g}"
            problem += f" and should {should}"
    return Judgement(worst, problem)

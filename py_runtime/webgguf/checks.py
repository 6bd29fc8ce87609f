"""Checks a number that a caller gave."""

import math
from numbers import Integral, Real
from typing import Any

from webgguf.errors import Error


def checked(name: str, value: Any, low: float, high: float, whole: bool = False) -> Any:
    kind: Any = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:
        noun = "a whole number" if whole else "a number"
        raise Error(f"{name} must be {noun}{_bounds(low, high)}, not {value!r:.40}")
    return int(value) if whole else float(value)


def _bounds(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:,} to {high:,}"
    return f" of at least {low}" if low > -math.inf else ""

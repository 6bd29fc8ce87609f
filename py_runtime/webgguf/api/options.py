"""The settings of one answer, checked."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypedDict

from webgguf.errors import Error
from webgguf.step import Sampling

DEFAULTS = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.0}
MAX_TOKENS = 1 << 24


class Options(TypedDict, total=False):
    """Each may be None, for its default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None


@dataclass(frozen=True)
class Request:
    max_tokens: int
    sampling: Sampling
    stop: Sequence[str]


def checked(name: str, value: Any, low: float, high: float, whole: bool = False) -> Any:
    kind: Any = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:
        bounds = f" from {low:,} to {high:,}" if high < math.inf else f" of at least {low}" * (low > -math.inf)
        raise Error(f"{name} must be a {'whole ' * whole}number{bounds}, not {value!r:.40}")
    return int(value) if whole else float(value)


def make_request(options: Options) -> Request:
    if unknown := options.keys() - Options.__optional_keys__:
        raise Error(f"unknown option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = DEFAULTS | {name: value for name, value in options.items() if value is not None}
    sampling = Sampling(
        temperature=checked("temperature", given["temperature"], 0, 1000),
        top_k=checked("top_k", given["top_k"], 0, math.inf, whole=True),
        top_p=checked("top_p", given["top_p"], 0, 1),
        min_p=checked("min_p", given["min_p"], 0, 1),
        repetition_penalty=checked("repetition_penalty", given["repetition_penalty"], 0.01, 100),
        seed=checked("seed", given.get("seed", random.SystemRandom().getrandbits(64)), -math.inf, math.inf, whole=True),
    )
    stop = given.get("stop", ())
    if not isinstance(stop, str | list | tuple):
        raise Error(f"stop must be a string or a list of strings, not {stop!r:.40}")
    max_tokens = checked("max_tokens", given.get("max_tokens", MAX_TOKENS), 0, math.inf, whole=True)
    return Request(min(max_tokens, MAX_TOKENS), sampling, stop)

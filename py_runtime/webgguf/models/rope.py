"""How far each pair of a head turns from one position to the next, from a file's keys."""

import math
from dataclasses import dataclass

from webgguf.errors import UnsupportedError
from webgguf.graph.ir import Value
from webgguf.models.file import ModelFile

SCALINGS = ("none", "linear", "yarn")


@dataclass(frozen=True)
class Rope:
    """The arguments of `Graph.rope`."""

    turns: Value
    factors: Value | None
    head_dim: int
    adjacent: bool
    magnitude: float = 1.0
    start: int = 0
    backwards: bool = False


def read_rope(
    file: ModelFile,
    head_dim: int,
    adjacent: bool,
    base_key: str = "rope.freq_base",
    count_key: str = "rope.dimension_count",
    scaled: bool = True,
    factors: str = "rope_freqs.weight",
) -> Rope:
    rotated = file.count(count_key, head_dim)
    if rotated % 2 or rotated > head_dim:
        raise file.bad_key(count_key, f"is {rotated}, but must be even and at most {head_dim}")
    pairs, base = rotated // 2, file.positive(base_key, 10000.0)
    slowing, magnitude = _scaling(file, pairs, base) if scaled else ([1.0] * pairs, 1.0)
    turns = (base ** (-pair / pairs) * slowing[pair] / math.tau for pair in range(pairs))
    divisors = file.optional(factors, pairs) if scaled else None
    return Rope(file.constant(f"turns.{pairs}.{base}.{scaled}", turns), divisors, head_dim, adjacent, magnitude)


def no_rope(file: ModelFile, head_dim: int) -> Rope:
    """Turning by nothing keeps a layer on the kernel that also writes the cache."""
    return Rope(file.constant("turns.none", [0.0]), None, head_dim, adjacent=True)


def _scaling(file: ModelFile, pairs: int, base: float) -> tuple[list[float], float]:
    """What multiplies each pair's speed, and what multiplies the turned pairs."""
    kind = file.option("rope.scaling.type", "linear")
    if kind not in SCALINGS:
        raise UnsupportedError(f"rope scaling {kind!r} is not supported; {', '.join(SCALINGS)} and rope_freqs are")
    factor = file.positive("rope.scaling.factor", file.option("rope.scale_linear", 0.0), or_zero=True)
    factor = factor if factor and kind != "none" else 1.0
    magnitude = file.positive("rope.scaling.attn_factor", 1.0)
    if kind != "yarn":
        return [1 / factor] * pairs, magnitude
    if base <= 1:
        raise UnsupportedError(f"YaRN needs a rope base above 1, not {base}")
    original = file.count("rope.scaling.original_context_length", file.option("context_length", 0))

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (math.tau * times)) / math.log(base)

    low = pair_that_turns(file.positive("rope.scaling.yarn_beta_fast", 32.0))
    high = pair_that_turns(file.positive("rope.scaling.yarn_beta_slow", 1.0))
    if file.option("rope.scaling.yarn_truncate", file.header.architecture != "gpt-oss"):  # its first files lack the key
        low, high = math.floor(low), math.ceil(high)
    low, high = max(0, low), min(2 * pairs - 1, high)
    ramp = (min(1.0, max(0.0, (pair - low) / max(0.001, high - low))) for pair in range(pairs))
    growth = 0.1 * math.log(max(factor, 1.0))
    damping = 1 + growth * file.positive("rope.scaling.yarn_log_multiplier", 0.0, or_zero=True)
    return [1 - t + t / factor for t in ramp], magnitude * (1 + growth) / damping

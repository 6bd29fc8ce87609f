"""The cases for the ops that only encoders use, with their scenes. cases.py adds them to the table."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from webgguf.conformance.harness import Case, Setup
from webgguf.conformance.prompt_cases import USUAL_TILES
from webgguf.conformance.scenes import biased

TEXT_STARTS = (0, 1, 4, 75, 96, 131)  # one text is longer than a tile of keys, and one ends with a tile of queries


def layer_norm(s: Setup, width: int, vectors: str, with_bias: bool) -> None:
    x = s.state(s.rng.standard_normal((s.rows, width)) + 20, row_axis=0)  # the mean of squares would lose the variance
    s.keep(s.graph.layer_norm(x, s.weight(vectors, width), s.weight(vectors, width) if with_bias else None, 1e-12))


def packed_attention(s: Setup, shape: tuple[int, int, int], causal: bool = False, window: int = 0) -> None:
    """`shape` is query heads, KV heads and head width. The rows after the live ones hold NaN, as scratch may."""
    heads, kv_heads, head = shape
    live = np.where(np.arange(s.rows) < s.live, 1, np.nan)[:, None]
    q = s.activations(heads * head)
    k, v = (s.state(s.rng.standard_normal((s.rows, kv_heads * head)) * live, row_axis=0) for _ in "kv")
    rows = [text for text in pairwise([*TEXT_STARTS, s.live]) for _ in range(*text)]
    bounds = s.state(rows + rows[-1:] * (s.rows - s.live), "i32", row_axis=0)
    s.keep(s.graph.packed_attention(q, k, v, bounds, head, head**-0.5, causal, window))


def pool(s: Setup) -> None:
    bounds = s.state([(0, 1), (1, 40), (49, 50)], "i32", row_axis=0)
    s.keep(s.graph.pool(s.state(s.rng.standard_normal((50, 75))), bounds))


def activated(s: Setup, dtype: str) -> None:
    s.keep(s.graph.map("gelu_erf_mul", biased(s, s.activations(256, 0.3), dtype, 76)))


def alone(s: Setup) -> None:
    s.keep(s.graph.map("cap", s.activations(75, 3)))


def cases() -> Iterator[Case]:
    yield Case("layer_norm", "f32", "", partial(layer_norm, width=333, vectors="f32", with_bias=True), 3)
    build = partial(layer_norm, width=32, vectors="f16", with_bias=False)
    yield Case("layer_norm", "f32", "no-bias", build, 3, full=True)
    yield Case("pool", "f32", "", pool, 3)
    yield Case("map", "f32", "alone", alone, 3, full=True)

    attention = partial(Case, "packed_attention", "f32", rows=150, live=141, full=True)
    yield attention("", partial(packed_attention, shape=(2, 2, 32)), kernels=("attention_tiled",), full=False)
    for label, build in (
        ("window", partial(packed_attention, shape=(4, 1, 64), window=9)),
        ("causal", partial(packed_attention, shape=(4, 2, 32), causal=True)),
    ):
        yield attention(label, build)
        yield attention(label, build, kind="prompt", variants=("matrix",))
    yield attention("narrow", partial(packed_attention, shape=(3, 3, 20)))

    product = partial(Case, "matmul", "q8_0", build=partial(activated, dtype="q8_0"), full=True)
    yield product("activated-1", kernels=("matvec",))
    yield product("activated-6", rows=6, kernels=("matmul_tiled",))
    for variant, tile in USUAL_TILES.items():
        yield product("activated", rows=70, kind="prompt", variants=(variant,), tile=tile)


ENCODER_CASES = [*cases()]

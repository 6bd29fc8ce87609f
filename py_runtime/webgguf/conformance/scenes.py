"""The small graphs that cases run. Each takes a `Setup` and the sizes and types that the table gives it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from webgguf.backends.reference import Array
from webgguf.conformance.harness import SENTINEL, Setup
from webgguf.graph.ir import Value
from webgguf.step import TOKEN, Sampling, mask_words

OVERFLOWS = [65504, 65519, 65520, -1e9, math.inf, -math.inf, math.nan]
SUBNORMALS = [2**-14, 2**-15, -3 * 2**-25, 2**-25]
TIES = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]  # two in f16, and two in bf16


def fill(s: Setup, dtype: str, offset: int, count: int, value: float) -> None:
    tensor = s.state(np.full(offset + count + 5, SENTINEL), dtype).tensor
    s.graph.fill(Value(tensor, (count,), (1,), offset), value)


def strided(
    s: Setup, values: Array, dtype: str, gaps: Sequence[int], offset: int, row_axis: int | None = None
) -> Value:
    """`values` inside a larger tensor of sentinels, with `gaps` extra elements in the strides of its leading axes."""
    strides = [1] * values.ndim
    span = 1 if len(gaps) == values.ndim else values.shape[-1]
    for axis in reversed(range(len(gaps))):
        strides[axis] = span + gaps[axis]
        span = strides[axis] * values.shape[axis]
    storage = np.full(offset + span + 3, SENTINEL, values.dtype)
    storage[offset + np.tensordot(strides, np.indices(values.shape), 1)] = values
    return Value(s.state(storage, dtype).tensor, values.shape, tuple(strides), offset, row_axis)


def set_rows(
    s: Setup,
    source: str,
    target: str,
    width: int,
    gap: int = 0,
    offset: int = 0,
    index: str = "i32",
    edges: bool = False,
    saturate: bool = False,
    bad_rows: Sequence[int] = (),
) -> None:
    """The indices, shaped (2, 3, rows), are broadcast over data shaped (4, 6, rows, width)."""
    shape = 4, 6, s.rows, width
    values = s.rng.choice([0, *OVERFLOWS, *SUBNORMALS, *TIES], shape) if edges else s.rng.standard_normal(shape)
    rows = np.array([[s.rng.permutation(9)[: s.rows] for _ in range(3)] for _ in range(2)], np.int64)
    rows[0, 1, : len(bad_rows)] = bad_rows
    s.graph.set_rows(
        strided(s, np.full((4, 6, 9, width), float(SENTINEL)), target, (gap, 2 * gap, gap), offset),
        strided(s, values, source, (0, gap, 3 * gap), 3 * offset, row_axis=2),
        strided(s, rows, index, (gap, gap, gap), offset, row_axis=2),
        saturate,
    )


def get_rows(s: Setup, dtype: str, width: int, cyclic: bool = False, scale: float = 1.0) -> None:
    batch = s.batch(np.arange(s.rows), tokens=[0, 40, 17, 17, 39])
    s.keep(s.graph.get_rows(s.weight(dtype, 7 if cyclic else 41, width, scale=scale), batch.column(TOKEN), cyclic))


def element_wise(s: Setup, function: Any, width: int = 75, vector: bool = False, limit: float = 0.0) -> None:
    a, b = (
        s.activations(75, 3 if function == "exp_mul" else 30),
        s.weight("f32", width) if vector else s.activations(width),
    )
    s.keep(s.graph.map(function, a, b, limit))


def norm(s: Setup, width: int, span: int) -> None:
    s.keep(s.graph.norm(s.activations(width, 1e5), s.weight("f32", span), 1e-5))


def norm_of_branch(s: Setup) -> None:
    residual = s.activations(700)
    s.keep(s.graph.map("add", residual, s.graph.norm(s.activations(700), s.weight("f32", 700), 1e-5)))


def matmul(s: Setup, dtype: str, width: int, outputs: int, scale: float = 1.0) -> None:
    s.keep(s.graph.matmul(s.activations(width, scale), s.weight(dtype, outputs, width)))


def biased(s: Setup, x: Value, dtype: str, outputs: int, bias: str = "f32") -> Value:
    return s.graph.map("add", s.graph.matmul(x, s.weight(dtype, outputs, x.width)), s.weight(bias, outputs))


def qkv(s: Setup, dtypes: Sequence[str]) -> None:
    x = s.graph.norm(s.activations(256), s.weight("f32", 256), 1e-5)
    for dtype, outputs in zip(dtypes, (100, 35, 35), strict=True):
        s.keep(biased(s, x, dtype, outputs))


def feed_forward(
    s: Setup, gate: str, up: str, width: int = 256, hidden: int = 96, vectors: str = "f32", down: str = "f16"
) -> None:
    x = s.activations(width)
    normed = s.graph.norm(x, s.weight(vectors, width), 1e-5)
    gated = s.graph.map("silu_mul", biased(s, normed, gate, hidden, vectors), biased(s, normed, up, hidden, vectors))
    s.keep(s.graph.map("add", x, biased(s, gated, down, width, vectors)))


def gated(s: Setup, dtype: str, width: int) -> None:
    x = s.graph.norm(s.activations(width), s.weight("f32", width), 1e-5)
    s.keep(s.graph.map("silu_mul", biased(s, x, dtype, 76), biased(s, x, dtype, 76)))


def with_residual(s: Setup, dtype: str, width: int) -> None:
    s.keep(s.graph.map("add", s.activations(150), s.graph.matmul(s.activations(width), s.weight(dtype, 150, width))))


def after_branch(s: Setup) -> None:
    """As in Gemma: a branch is normed before it joins the stream, which feeds a product and goes on."""
    graph, norms = s.graph, [s.weight("f32", 1056) for _ in range(2)]
    stream = graph.map("add", s.activations(1056), graph.norm(s.activations(1056, 9), norms[0], 1e-5))
    s.keep(graph.matmul(graph.norm(stream, norms[1], 1e-5), s.weight("q8_0", 150, 1056)))
    s.keep(graph.columns(stream, 0, 1056))


def rope_turns(s: Setup, pairs: int) -> Value:
    return s.weight("f32", pairs, values=10000.0 ** -(np.arange(pairs) / pairs) / math.tau)


def rope(s: Setup, head_dim: int, pairs: int, adjacent: bool, with_factors: bool = False, **style: Any) -> None:
    factors = s.weight("f32", pairs, values=2.0 ** s.rng.integers(0, 4, pairs)) if with_factors else None
    batch = s.batch([0, 1, 1000, 131071])
    s.keep(s.graph.rope(s.activations(3 * head_dim), batch, rope_turns(s, pairs), factors, head_dim, adjacent, **style))


def cache(s: Setup, dtype: str, kv_heads: int, cells: int, head: int) -> Value:
    return s.state(s.rng.standard_normal((kv_heads, cells, head)), dtype)


def clear_cache(s: Setup, dtype: str, shape: tuple[int, int, int]) -> None:
    s.graph.fill(cache(s, dtype, *shape), 0.0)


def write_cache(s: Setup, dtype: str, shape: tuple[int, int, int]) -> None:
    kv_heads, _, head = shape
    s.graph.cache_write(cache(s, dtype, *shape), s.activations(kv_heads * head), s.batch(np.arange(s.rows)))


def attention(
    s: Setup,
    dtype: str,
    shape: tuple[int, int, int],
    positions: Any,
    first_cells: Any = 0,
    consecutive: bool = False,
    scale: float = 1.0,
) -> None:
    """`shape` is query heads, KV heads and head width."""
    heads, kv_heads, head = shape
    cells = int(np.max(np.add(positions, first_cells))) + 1
    keys, values = (cache(s, dtype, kv_heads, cells, head) for _ in "kv")
    q, batch = s.activations(heads * head, scale), s.batch(positions, first_cells)
    s.keep(s.graph.attention(q, keys, values, batch, head**-0.5, consecutive))


def rope_store(s: Setup, dtype: str, qwen: bool, v_scale: float = 1.0, position: int = 70) -> None:
    """From Q, K and V to attention's result, as in Qwen3 or as in Llama."""
    graph, head = s.graph, 32
    batch, turns = s.batch(np.arange(s.rows) + position, 2), rope_turns(s, head // 2)
    q, k, v = s.activations(6 * head), s.activations(3 * head), s.activations(3 * head, v_scale)
    if qwen:
        q, k = (graph.norm(part, s.weight("f32", head, scale=0.5), 1e-6) for part in (q, k))
    q, k = (graph.rope(part, batch, turns, None, head, adjacent=not qwen) for part in (q, k))
    keys, values = (cache(s, dtype, 3, 300, head) for _ in "kv")
    graph.cache_write(keys, k, batch)
    graph.cache_write(values, v, batch)
    s.keep(graph.attention(q, keys, values, batch, head**-0.5, consecutive=s.rows > 1))


def settings_of(s: Setup, samplings: list[Sampling]) -> Value:
    return s.state([np.frombuffer(sampling.pack(), np.int32) for sampling in samplings], "i32", row_axis=0)


def sample(s: Setup, vocabulary: int = 5003, awkward: bool = False, **sampling: Any) -> None:
    logits = s.rng.standard_normal((s.rows, vocabulary)) * 2
    favoured = np.arange(0, vocabulary, max(1, vocabulary // 100))
    history = s.rng.choice(favoured, 200)
    logits[:, favoured] += 2  # so that the penalty matters
    if awkward:
        logits[0, [4284, 700, 444, 188]] = 50  # a tie goes to the lowest id
        logits[1, 9], logits[2, 300], logits[3, 5] = math.nan, math.inf, -math.nan
        logits[4, 1:] = logits[5] = -math.inf
        logits[6] -= 1000
    settings = settings_of(s, [Sampling(**sampling, seed=row * 2**31 + 5) for row in range(s.rows)])
    batch = s.batch(np.arange(s.rows) * 17, 3)
    s.keep(s.graph.sample(s.state(logits, row_axis=0), batch, s.state(history, "i32"), settings))


def steer(s: Setup, vocabulary: int = 5003, context: int = 100) -> None:
    batch = s.batch([4, 0, 99], np.array([3, 0, 2]) * context, tokens=[7, 0, vocabulary - 1])
    banned = s.state(s.rng.integers(-(2**31), 2**31, (4, mask_words(vocabulary))), "i32")
    bias, penalties = s.state(s.rng.standard_normal((4, vocabulary))), s.state(s.rng.uniform(-2, 2, (4, 2)))
    counts = s.rng.integers(0, 4, (4, vocabulary))
    counts[3, 7] = -1  # as for a prompt's last token
    s.keep(s.graph.steer(s.activations(vocabulary), batch, banned, bias, penalties, s.state(counts, "i32"), context))


def logprobs(s: Setup, vocabulary: int) -> None:
    logits = s.rng.standard_normal((s.rows, vocabulary)) * 3
    logits[0], logits[1] = np.round(logits[0]), logits[1] - 200  # ties, and what exp alone would lose
    logits[2, ::256] += 20  # the best all belong to one thread
    token = s.state([[0], [5], [vocabulary - 1]], "i32", row_axis=0)
    s.keep(s.graph.logprobs(s.state(logits, row_axis=0), token))


def advance(s: Setup) -> None:
    batch = s.state([[1, 0, 0, 0], [1, 2, 12, 0], [1, 3, 23, 1], [1, 0, 30, 0], [1, 1, 41, 0]], "i32", row_axis=0)
    settings = settings_of(s, [Sampling(stop_at_end=row != 3) for row in range(5)])
    token = s.state([[5], [7], [5], [7], [-1]], "i32", row_axis=0)
    s.graph.advance(token, batch, s.state(np.full(50, SENTINEL), "i32"), settings, (2, 7))

"""The one table of op cases. NumPy runs each graph as written; other back ends fuse it first.

Sums of a few thousand f32 products differ by about 1e-6 of the largest result with their order, hence the default
tolerance of 1e-5. WGSL allows sin and cos an absolute error of 2^-11, which sets the tolerance wherever there is rope.
"""

import itertools
import math
from functools import partial

import numpy as np

from tests.conformance.harness import SENTINEL, Case
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.graph.ir import Value
from webgguf.step import TOKEN, Sampling

FLOATS = ("f32", "f16", "bf16")
ROPE_TOLERANCE = 1e-3
EDGE_VALUES = [0, 1, -2.5, 65504, 65519, 65520, -1e9, math.inf, -math.inf, math.nan, 2**-14, 2**-15, 3 * 2**-25, 2**-25]
EDGE_VALUES += [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]  # ties in f16, and in bf16
EXACT = {"tolerance": 0}
CASES = []


def case(name, build, rows=1, options=None, **arguments):
    CASES.append(Case(name, partial(build, **arguments), rows, **(options or {})))


def fill(s, dtype, offset, count, value):
    tensor = s.state(np.full(offset + count + 5, SENTINEL), dtype).tensor
    s.graph.fill(Value(tensor, (count,), (1,), offset), value)


for dtype in FLOATS:
    for offset, count, value in (0, 64, 0), (1, 1, 0.1), (2, 7, -math.inf), (3, 300_000, 1 + 2**-11), (5, 5, 1e-6):
        case(f"fill-{dtype}-{count}-at-{offset}", fill, 1, EXACT, dtype=dtype, offset=offset, count=count, value=value)


def strided(s, values, dtype, gaps, offset, row_axis=None):
    """`values` inside a larger tensor of sentinels, with `gaps` extra elements in the strides of its leading axes."""
    strides = [1] * values.ndim
    span = 1 if len(gaps) == values.ndim else values.shape[-1]
    for axis in reversed(range(len(gaps))):
        strides[axis] = span + gaps[axis]
        span = strides[axis] * values.shape[axis]
    storage = np.full(offset + span + 3, SENTINEL, values.dtype)
    np.ndarray(
        values.shape, storage.dtype, storage, offset * storage.itemsize, [n * storage.itemsize for n in strides]
    )[:] = values
    return Value(s.state(storage, dtype).tensor, values.shape, tuple(strides), offset, row_axis)


def set_rows(s, source, target, width, gap=0, offset=0, index="i32", edges=False, saturate=False, bad_rows=()):
    values = s.rng.standard_normal((4, 6, s.rows, width))
    if edges:
        values = s.rng.choice(EDGE_VALUES, values.shape)
    rows = np.array([[s.rng.permutation(9)[: s.rows] for _ in range(3)] for _ in range(2)])
    rows[0, 1, : len(bad_rows)] = bad_rows
    s.graph.set_rows(
        strided(s, np.full((4, 6, 9, width), float(SENTINEL)), target, (gap, 2 * gap, gap), offset),
        strided(s, values, source, (0, gap, 3 * gap), 3 * offset, row_axis=2),
        strided(s, rows, index, (gap, gap, gap), offset, row_axis=2),
        saturate,
    )


for source, target in itertools.product(FLOATS, repeat=2):
    pair, name = {"source": source, "target": target}, f"set_rows-{source}-to-{target}"
    case(f"{name}-dense", set_rows, 5, EXACT, **pair, width=128)
    case(f"{name}-odd", set_rows, 5, EXACT | {"live": 4}, **pair, width=67, gap=1, offset=1, index="i64")
    case(f"{name}-width-1", set_rows, 9, EXACT, **pair, width=1, offset=1)
    case(f"{name}-edge-values", set_rows, 3, EXACT, **pair, width=6, edges=True)
TO_F16 = {"source": "f32", "target": "f16", "width": 3}
case("set_rows-saturates", set_rows, 3, EXACT, **TO_F16, edges=True, saturate=True)
case("set_rows-skips-bad-i32", set_rows, 3, EXACT, **TO_F16, bad_rows=(-1, 9))
case("set_rows-skips-bad-i64", set_rows, 3, EXACT, **TO_F16, index="i64", bad_rows=(-1, 9, 2**32 + 1))
case("set_rows-no-rows", set_rows, 3, EXACT | {"live": 0}, **TO_F16)


def get_rows(s, dtype, width):
    batch = s.batch(np.arange(s.rows), tokens=[0, 40, 17, 17, 39])
    s.keep(s.graph.get_rows(s.weight(dtype, 41, width), batch.column(TOKEN)))


def matmul(s, dtype, width, outputs, scale=1.0):
    s.keep(s.graph.matmul(s.activations(width, scale), s.weight(dtype, outputs, width)))


for form in WEIGHT_FORMATS:
    case(f"get_rows-{form.name}", get_rows, 5, {"tolerance": 1e-6}, dtype=form.name, width=768)
    case(f"matvec-{form.name}", matmul, 1, {"kernels": ("matvec",)}, dtype=form.name, width=1280, outputs=37)
    case(
        f"matmul-{form.name}",
        matmul,
        80,
        {"live": 67, "kernels": ("matmul_tiled",)},
        dtype=form.name,
        width=256,
        outputs=71,
    )
for dtype, rows in itertools.product(FLOATS, (1, 5)):
    case(f"matmul-{dtype}-ragged-{rows}", matmul, rows, dtype=dtype, width=45, outputs=9)
case("get_rows-ragged", get_rows, 5, EXACT, dtype="f16", width=45)
case("get_rows-sharded", get_rows, 5, {"binding_limit": 20_000, "kernels": ("get_rows",) * 2}, dtype="q8_0", width=768)
case("matvec-one-slice", matmul, dtype="q4_0", width=32, outputs=3)
case("matvec-wider-than-shared-memory", matmul, dtype="q4_0", width=12288 + 32, outputs=9)
case("matvec-many-rows", matmul, dtype="q8_0", width=1024, outputs=9001)
case("matvec-past-f16", matmul, dtype="f16", width=64, outputs=8, scale=1e6)


def qkv(s, dtypes, width=256, outputs=(100, 35, 35)):
    x = s.graph.norm(s.activations(width), s.weight("f32", width), 1e-5)
    for dtype, count in zip(dtypes, outputs, strict=True):
        s.keep(biased(s, x, dtype, count))


def biased(s, x, dtype, outputs, bias="f32"):
    return s.graph.map("add", s.graph.matmul(x, s.weight(dtype, outputs, x.width)), s.weight(bias, outputs))


def feed_forward(s, gate, up, width=256, hidden=96, vectors="f32"):
    x = s.activations(width)
    normed = s.graph.norm(x, s.weight(vectors, width), 1e-5)
    gated = s.graph.map("silu_mul", biased(s, normed, gate, hidden, vectors), biased(s, normed, up, hidden, vectors))
    s.keep(s.graph.map("add", x, biased(s, gated, "f16", width, vectors)))


for rows, kernel in (1, "matvec"), (6, "matmul_tiled"):
    one, two = {"kernels": (kernel,)}, {"kernels": (kernel,) * 2}
    case(f"qkv-{rows}", qkv, rows, one, dtypes=("q8_0",) * 3)
    case(f"qkv-mixed-{rows}", qkv, rows, one, dtypes=("q4_0", "q6_k", "q4_0"))
    case(f"qkv-sharded-{rows}", qkv, rows, {"binding_limit": 16_000, "kernels": (kernel,) * 4}, dtypes=("q8_0",) * 3)
    case(f"ffn-{rows}", feed_forward, rows, two, gate="q4_0", up="q4_0")
    case(f"ffn-mixed-{rows}", feed_forward, rows, two, gate="q4_1", up="q8_0", vectors="f16")
    case(f"ffn-ragged-{rows}", feed_forward, rows, two, gate="f32", up="f32", width=50, hidden=21, vectors="bf16")
    case(
        f"ffn-sharded-{rows}",
        feed_forward,
        rows,
        {"binding_limit": 30_000, "kernels": (kernel,) * 4},
        gate="q8_0",
        up="q8_0",
    )
case("ffn-many-rows", feed_forward, gate="q4_0", up="q4_0", width=1024, hidden=4128)
case("ffn-unfused", feed_forward, 3, {"fused": False}, gate="q8_0", up="q8_0")


def rope_turns(s, pairs):
    return s.weight("f32", pairs, values=10000.0 ** -(np.arange(pairs) / pairs) / math.tau)


def rope_alone(s, head, adjacent, pairs, with_factors):
    factors = s.weight("f32", pairs, values=2.0 ** s.rng.integers(0, 4, pairs)) if with_factors else None
    batch = s.batch([0, 1, 1000, 131071])
    s.keep(s.graph.rope(s.activations(3 * head), batch, rope_turns(s, pairs), factors, head, adjacent))


for adjacent, (head, pairs) in itertools.product((True, False), ((64, 32), (20, 5))):
    name = f"rope-{'adjacent' if adjacent else 'halves'}-{2 * pairs}-of-{head}"
    case(
        name,
        rope_alone,
        4,
        {"tolerance": ROPE_TOLERANCE},
        head=head,
        adjacent=adjacent,
        pairs=pairs,
        with_factors=head == 64,
    )


def caches(s, dtype, kv_heads, cells, head):
    return [s.state(s.rng.standard_normal((kv_heads, cells, head)), dtype) for _ in "kv"]


def attention(s, dtype, heads, kv_heads, head, positions, first_cells=0, consecutive=False, scale=1.0):
    batch = s.batch(positions, first_cells)
    keys, values = caches(s, dtype, kv_heads, int(np.max(np.add(positions, first_cells))) + 1, head)
    s.keep(s.graph.attention(s.activations(heads * head, scale), keys, values, batch, head**-0.5, consecutive))


for dtype, heads, kv_heads, head in ("f16", 4, 2, 128), ("f32", 9, 3, 64), ("f16", 8, 1, 20), ("f16", 2, 2, 256):
    shape, name = (
        {"dtype": dtype, "heads": heads, "kv_heads": kv_heads, "head": head},
        f"{dtype}-{heads}x{kv_heads}x{head}",
    )
    case(f"attention-{name}", attention, 4, **shape, positions=[0, 63, 64, 200], first_cells=[5, 0, 100, 1])
    case(
        f"attention-split-{name}",
        attention,
        3,
        {"entry": "decode_deep"},
        **shape,
        positions=[2, 300, 2100],
        first_cells=7,
    )
    case(
        f"attention-tiled-{name}",
        attention,
        70,
        {"live": 66},
        **shape,
        positions=np.arange(70) + 61,
        first_cells=3,
        consecutive=True,
    )
for consecutive in (False, True):
    shape = {"dtype": "f16", "heads": 2, "kv_heads": 1, "head": 32, "positions": np.arange(40)}
    case(
        f"attention-sharp-{consecutive}",
        attention,
        40,
        {"tolerance": 1e-4},
        **shape,
        consecutive=consecutive,
        scale=100,
    )


def attention_block(s, dtype, head_norms, adjacent, v_scale=1.0):
    g, head, kv_heads = s.graph, 32, 3
    batch, turns = s.batch(np.arange(s.rows) + 70, 2), rope_turns(s, head // 2)
    x = s.activations(64)
    q, k = (
        g.matmul(x, s.weight("f32", n * head, 64, values=s.rng.standard_normal((n * head, 64)) / 16)) for n in (6, 3)
    )
    v = g.matmul(x, s.weight("f32", kv_heads * head, 64, values=s.rng.standard_normal((kv_heads * head, 64)) * v_scale))
    if head_norms:
        q, k = (g.norm(part, s.weight("f32", head), 1e-6) for part in (q, k))
    q, k = (g.rope(part, batch, turns, None, head, adjacent) for part in (q, k))
    keys, values = caches(s, dtype, kv_heads, 300, head)
    g.cache_write(keys, k, batch)
    g.cache_write(values, v, batch)
    s.keep(g.attention(q, keys, values, batch, head**-0.5, consecutive=s.rows > 1))


def clear_cache(s):
    s.graph.fill(caches(s, "f16", 3, 300, 32)[0], 0.0)


BLOCK = {"tolerance": 2 * ROPE_TOLERANCE}
SHARDED = BLOCK | {"binding_limit": 2 * 300 * 32 * 2}
QWEN, LLAMA = (
    {"dtype": "f16", "head_norms": True, "adjacent": False},
    {"dtype": "f32", "head_norms": False, "adjacent": True},
)
case("block-decode", attention_block, 1, BLOCK | {"kernels": ("matvec", "rope", "attention")}, **QWEN)
case(
    "block-prefill",
    attention_block,
    7,
    BLOCK | {"live": 5, "kernels": ("matmul_tiled", "rope", "attention_tiled")},
    **LLAMA,
)
case("block-unfused", attention_block, 3, BLOCK | {"fused": False}, **QWEN)
case("block-past-f16", attention_block, 1, BLOCK, **QWEN, v_scale=1e5)
case("block-sharded-decode", attention_block, 1, SHARDED | {"entry": "decode_deep"}, **QWEN)
case("block-sharded-prefill", attention_block, 3, SHARDED, **QWEN)
case("block-sharded-unfused", attention_block, 3, SHARDED | {"fused": False}, **QWEN)
case("fill-sharded", clear_cache, 1, SHARDED | {"kernels": ("fill", "fill")})


def settings_of(s, samplings):
    return s.state([np.frombuffer(sampling.pack(), np.int32) for sampling in samplings], "i32", row_axis=0)


def sample(s, vocabulary, edit=None, **sampling):
    logits = s.rng.standard_normal((s.rows, vocabulary)) * 2
    history = s.rng.integers(0, min(vocabulary, 100), 200)
    logits[:, :100] += 2  # so that the penalty matters
    if edit:
        edit(logits)
    settings = settings_of(s, [Sampling(**sampling, seed=row * 2**31 + 5) for row in range(s.rows)])
    batch = s.batch(np.arange(s.rows) * 17, 3)
    s.keep(s.graph.sample(s.state(logits, row_axis=0), batch, s.state(history, "i32"), settings))


def awkward(logits):
    logits[0, [700, 444, 188]] = 50  # a tie goes to the lowest id
    logits[1, 9], logits[2, 300], logits[3, 5] = math.nan, math.inf, -math.nan
    logits[4, 1:] = -math.inf
    logits[5] = -math.inf
    logits[6] -= 1000


SAMPLINGS = {
    "greedy": {},
    "default": {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    "temperature": {"temperature": 1.5},
    "top-k": {"temperature": 50, "top_k": 3},
    "wide-top-k": {"temperature": 50, "top_k": 300},
    "top-p": {"temperature": 50, "top_p": 0.3},
    "top-p-0": {"temperature": 50, "top_p": 0},
    "min-p": {"temperature": 50, "min_p": 0.2},
    "penalty": {"repetition_penalty": 1.8},
}
for name, sampling in SAMPLINGS.items():
    case(f"sample-{name}", sample, 8, {"tolerance": 1e-6}, vocabulary=5003, **sampling)
for name in ("greedy", "default"):
    case(f"sample-{name}-awkward", sample, 8, vocabulary=5003, edit=awkward, **SAMPLINGS[name])
case("sample-small-vocabulary", sample, 8, vocabulary=30, temperature=5, top_k=40)


def advance(s):
    batch = s.state([[1, 0, 0, 0], [1, 2, 12, 0], [1, 3, 23, 1], [1, 0, 30, 0], [1, 1, 41, 0]], "i32", row_axis=0)
    settings = settings_of(s, [Sampling(stop_at_end=row != 3) for row in range(5)])
    token = s.state([[5], [7], [5], [7], [-1]], "i32", row_axis=0)
    s.graph.advance(token, batch, s.state(np.full(50, SENTINEL), "i32"), settings, (2, 7))


case("advance", advance, 5)

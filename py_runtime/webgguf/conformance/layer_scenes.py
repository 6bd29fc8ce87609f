"""Scenes for the ops that only some architectures use: windows, experts, recurrent layers and hyper-connections."""

from typing import Any

import numpy as np

from webgguf.conformance.harness import Setup
from webgguf.conformance.scenes import cache
from webgguf.conformance.unfuse import spell_out
from webgguf.graph.ir import Value
from webgguf.step import DONE, Row

CONTEXT = 1000  # cells of each sequence


def located(s: Setup, positions: Any, sequences: Any, ring: int, done: Any = 0) -> Value:
    """A batch whose cells are in rings."""
    cells = np.multiply(sequences, ring) + np.mod(positions, ring)
    rows = np.zeros((s.rows, len(Row._fields)), int)
    rows[:, 1], rows[:, 2], rows[:, DONE] = positions, cells, done
    return s.state(rows, "i32", row_axis=0)


def steps(s: Setup, ring: int, start: int | None) -> Value:
    """One run of the second sequence from `start` on; or without that, four sequences, of which the last is done."""
    if start is None:
        return located(s, [0, 1, 127, 7], [2, 0, 1, 3], ring, [0, 0, 0, 1])
    return located(s, start + np.arange(s.rows), 1, ring)


def copy(s: Setup, dtype: str, shape: tuple[int, int, int], cleared: bool = False) -> None:
    """`shape` is heads, sequences and elements. The sequence is the second, if there is one."""
    target, source = cache(s, dtype, *shape), None if cleared else cache(s, dtype, *shape)
    s.graph.copy(target, source, s.batch([5], min(1, shape[1] - 1) * CONTEXT), CONTEXT)


def columns(s: Setup, times: int) -> None:
    s.keep(s.graph.columns(s.activations(100), 7, 45, times))


def locate(s: Setup, shifted: bool = False, **layout: Any) -> None:
    layout |= {"shifts": s.state([[0], [-3], [40]], "i32")} if shifted else {}
    s.keep(s.graph.locate(s.batch([0, 3, 11, 998], np.array([0, 2, 1, 1]) * CONTEXT), CONTEXT, **layout))


def window(s: Setup, dtype: str, positions: Any, consecutive: bool, size: int, ring: int) -> None:
    keys, values = (cache(s, dtype, 2, 2 * (ring or CONTEXT), 32) for _ in "kv")
    batch = located(s, positions, 1, ring or CONTEXT)
    s.keep(s.graph.attention(s.activations(128), keys, values, batch, 0.2, consecutive, size, ring))


def sinks(s: Setup, dtype: str, positions: Any, consecutive: bool) -> None:
    """One head's sink is too small to count, and another's takes nearly all."""
    keys, values = (cache(s, dtype, 2, 2 * 160, 32) for _ in "kv")
    batch, logits = located(s, positions, 1, 160), s.weight("f32", 4, values=np.array([2, -200, 0.5, 200]))
    s.keep(s.graph.attention(s.activations(128), keys, values, batch, 0.2, consecutive, 90, 160, logits))


def seeing_ahead(s: Setup, ring: int) -> None:
    """The rows of an image, which all see its last."""
    keys, values = (cache(s, "f32", 2, 2 * (ring or CONTEXT), 32) for _ in "kv")
    batch, ahead = located(s, [3, 3, 200, 200], 1, ring or CONTEXT), s.state([[3], [0], [70], [1]], "i32", row_axis=0)
    s.keep(s.graph.attention(s.activations(128), keys, values, batch, 0.2, False, 30, ring, ahead=ahead))


def compressed_attention(s: Setup, dtype: str, head: int) -> None:
    recent, entries = cache(s, dtype, 1, 2 * 50, head), cache(s, dtype, 1, 200, head)
    lists = [[count, *s.rng.permutation(200)[:150]] for count in (0, 3, 150)]
    batch, chosen = located(s, [2, 60, 700], [0, 1, 1], 50), s.state(lists, "i32", row_axis=0)
    q, sinks = s.activations(4 * head), s.weight("f32", 4, scale=3)
    s.keep(s.graph.attention(q, recent, recent, batch, head**-0.5, False, 40, 50, sinks, entries, chosen))


def route(s: Setup, experts: int, function: Any, extra: str = "") -> None:
    logits = s.rng.standard_normal((s.rows, experts)) * 3
    logits[0], logits[1] = np.round(logits[0]), logits[1] - 20  # ties, and the far end of softplus
    extras = {extra: s.weight("f32", experts)} if extra in ("bias", "scales") else {}
    if extra == "table":
        table = s.weight("i32", 9 * 6, values=np.concatenate([s.rng.permutation(experts)[:6] for _ in range(9)]))
        extras = {"table": table, "batch": s.batch(np.arange(s.rows), tokens=[8, 0, 3])}
    ids, weights = s.graph.route(s.state(logits, row_axis=0), 6, function, 1.5, **extras)
    s.keep(ids)
    s.keep(weights)


def experts(s: Setup, dtype: str, interleaved: bool = False) -> None:
    """Nearly every token uses the first of five experts, so it fills several tiles, and none uses the last."""
    graph, x = s.graph, s.activations(256)
    ids = s.state([[row % 3 + 1, 0 if row % 9 else (row + 1) % 3 + 1] for row in range(s.rows)], "i32", row_axis=0)
    gate, up = s.interleaved(dtype, 5, 48, 256) if interleaved else (s.weight(dtype, 5, 48, 256) for _ in "gu")
    normed = graph.norm(x, s.weight("f32", 256), 1e-5)
    inner = graph.map("gelu_mul", graph.matmul_id(normed, gate, ids), graph.matmul_id(normed, up, ids))
    s.keep(graph.matmul_id(inner, s.weight("f16", 5, 32, 48), ids))


def biased_experts(s: Setup) -> None:
    """As gpt-oss has them."""
    x, ids = s.activations(256), s.state([s.rng.permutation(5)[:2] for _ in range(s.rows)], "i32", row_axis=0)
    gate, up = (s.graph.matmul_id(x, s.weight("q4_0", 5, 48, 256), ids, s.weight("f32", 5 * 48)) for _ in "gu")
    s.keep(s.graph.map("swiglu_oai", gate, up, 7.0))


def one_expert_each(s: Setup, dtype: str, routed: bool) -> None:
    ids = s.state([s.rng.permutation(3) for _ in range(s.rows)], "i32", row_axis=0) if routed else None
    s.keep(s.graph.matmul_id(s.activations(3 * 256), s.weight(dtype, 3, 80, 256), ids))


def mix(s: Setup) -> None:
    residual = s.activations(75)
    s.keep(s.graph.map("add", residual, s.graph.mix(s.activations(3 * 75), s.activations(3))))


def causal_conv(s: Setup, start: int | None, gated: bool, biased: bool = False) -> None:
    taps, width = 3 if gated else 4, 70
    x, ring = s.activations(width), s.state(s.rng.standard_normal((4 * taps, width)))
    weights = s.weight("f16" if gated else "f32", width * taps)
    before, after = (s.activations(width) if gated else None for _ in range(2))
    batch, bias = steps(s, taps, start), s.weight("f32", width) if biased else None
    s.keep(s.graph.causal_conv(x, weights, ring, batch, start is not None, not gated, before, after, bias))


def gated_delta(s: Setup, start: int | None, head: int) -> None:
    """Two key heads serve four value heads."""
    qkv, alpha, beta = s.activations(8 * head), s.activations(4, 2), s.activations(4)
    rates, bias = s.weight("f32", 4, values=-np.exp(s.rng.uniform(-3, 1, 4))), s.weight("f32", 4)
    memory = s.state(s.rng.standard_normal((4, 4, head, head)))
    s.keep(s.graph.gated_delta(qkv, alpha, beta, rates, bias, memory, steps(s, 1, start), start is not None, 1e-6))


def ssm_scan(s: Setup, start: int | None, state: int) -> None:
    """Two groups serve six heads, which are 20 wide."""
    xbc, dt, gate = s.activations(6 * 20 + 4 * state), s.activations(6, 2), s.activations(6 * 20)
    rates, bias, skip = (
        s.weight("f32", 6, values=-np.exp(s.rng.uniform(-3, 1, 6))),
        s.weight("f32", 6),
        s.weight("f32", 6),
    )
    memory = s.state(s.rng.standard_normal((4, 6, state, 20)))
    s.keep(s.graph.ssm_scan(xbc, dt, gate, rates, bias, skip, memory, steps(s, 1, start), start is not None, 2))


def compress(s: Setup, start: int | None, ratio: int, halves: int) -> None:
    x, gate, bias = (s.activations(halves * 68, 3) for _ in range(3))
    ring, batch = s.state(s.rng.standard_normal((4 * halves * ratio, 2 * x.width))), steps(s, halves * ratio, start)
    s.keep(s.graph.compress(x, gate, bias, ring, batch, start is not None, ratio, halves))


def three_rows(s: Setup) -> Value:
    return s.batch([2, 42, 999], np.array([0, 0, 1]) * CONTEXT)


def index_score(s: Setup, dtype: str) -> None:
    q, weights, keys = s.activations(5 * 20), s.activations(5), cache(s, dtype, 1, 2 * CONTEXT // 4, 20)
    s.keep(s.graph.index_score(q, weights, keys, three_rows(s), CONTEXT, 4))


def top_k(s: Setup, ratio: int, k: int, scored: bool) -> None:
    """Whole scores make ties at the cut."""
    scores = s.state(s.rng.integers(1, 30, (s.rows, CONTEXT // ratio)) - 20.5, row_axis=0) if scored else None
    s.keep(s.graph.top_k(scores, three_rows(s), k, CONTEXT, ratio))


def hyper_connection(s: Setup, ops: str, iterations: int = 20, spread: float = 1.0) -> None:
    graph, x = s.graph, s.activations(4 * 70)
    mixing = s.activations(24, spread), s.weight("f32", 3), s.weight("f32", 24)
    if ops == "post":
        s.keep(graph.hc_post(s.activations(70), x, s.activations(20)))
    elif ops == "pre":
        s.keep(graph.hc_pre(x, *mixing, 1e-3))
    elif ops == "comb":
        s.keep(graph.hc_comb(*mixing, 1e-3, iterations))
    else:
        shares = graph.hc_comb(*mixing, 1e-3, iterations)
        s.keep(graph.hc_post(graph.hc_pre(x, *mixing, 1e-3), x, shares))
    if ops == "spelled-out":
        graph.nodes = spell_out(graph.nodes, s.rows)

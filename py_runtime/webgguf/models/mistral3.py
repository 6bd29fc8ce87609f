"""Ministral 3 and Devstral 2: Llama's shape, with queries that grow past the context of their first training."""

import math
from functools import lru_cache

from webgguf.graph.ir import Value, constant
from webgguf.models.experts import dense_or_experts
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope
from webgguf.step import POSITION


def body(net: Layers, x: Value) -> Value:
    rope, growth = read_rope(net.file, net.head_dim, adjacent=True), query_growth(net)
    for layer in range(net.count):
        q, k, v = net.qkv(net.norm(x, f"blk.{layer}.attn_norm"), layer)
        q = net.graph.map("mul", q, growth) if growth else q
        mixed = net.self_attend([q, k, v], layer, rope, window=net.window)
        x = net.add(x, net.linear(mixed, f"blk.{layer}.attn_output", net.width))
        x = net.add(x, dense_or_experts(net, net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "output_norm")


def query_growth(net: Layers) -> Value | None:
    """What multiplies each row's queries, unless that is 1 all through the context."""
    file, context = net.file, net.state.context
    if not (rate := file.positive("attention.temperature_scale", 0.0, or_zero=True)):
        return None
    period = file.count("rope.scaling.original_context_length", file.option("context_length", 0))
    if context <= period:
        return None
    return net.graph.get_rows(_by_position(rate, period, context), net.batch.column(POSITION), cyclic=True)


@lru_cache(1)  # a model's entries share it
def _by_position(rate: float, period: int, context: int) -> Value:
    return constant("query_growth", [1 + rate * math.log1p(at // period) for at in range(context)], (context, 1))

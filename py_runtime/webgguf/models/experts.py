"""A feed-forward layer of which each token uses a few experts."""

from webgguf.graph.ir import Value
from webgguf.graph.ops import MAX_EXPERTS, Function
from webgguf.models.layers import Layers

MAX_USED = 64


def router(net: Layers, x: Value, layer: int) -> tuple[Value, int]:
    """Each expert's logit, and how many experts a token uses."""
    count = net.file.count("expert_count", most=MAX_EXPERTS)
    used = net.file.count("expert_used_count", most=min(count, MAX_USED))
    return net.linear(x, f"blk.{layer}.ffn_gate_inp", count), used


def experts(
    net: Layers, x: Value, layer: int, route: tuple[Value, Value], activation: Function = "silu_mul", limit: float = 0.0
) -> Value:
    file, graph, (ids, weights) = net.file, net.graph, route
    count, hidden = file.count("expert_count"), file.count("expert_feed_forward_length")
    if file.has(fused := f"blk.{layer}.ffn_gate_up_exps.weight"):
        gate, up = file.stack(fused, count, hidden, net.width, fused=2)
    else:
        (gate,), (up,) = (
            file.stack(f"blk.{layer}.ffn_{part}_exps.weight", count, hidden, net.width) for part in ("gate", "up")
        )
    (down,) = file.stack(f"blk.{layer}.ffn_down_exps.weight", count, net.width, hidden)
    inner = graph.map(activation, graph.matmul_id(x, gate, ids), graph.matmul_id(x, up, ids), limit)
    return graph.mix(graph.matmul_id(inner, down, ids), weights)

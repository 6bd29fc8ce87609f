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
    count = file.count("expert_count")
    hidden = file.count("expert_feed_forward_length", 0, least=0) or file.count("feed_forward_length", layer=layer)
    if file.has(fused := f"blk.{layer}.ffn_gate_up_exps.weight"):
        gate, up = file.stack(fused, count, hidden, net.width, fused=2)
    else:
        (gate,), (up,) = (
            file.stack(f"blk.{layer}.ffn_{part}_exps.weight", count, hidden, net.width) for part in ("gate", "up")
        )
    (down,) = file.stack(f"blk.{layer}.ffn_down_exps.weight", count, net.width, hidden)

    def product(x: Value, stack: Value, part: str) -> Value:
        bias = f"blk.{layer}.ffn_{part}_exps.bias"
        return graph.matmul_id(x, stack, ids, file.flat(bias, *stack.shape[:2]) if file.has(bias) else None)

    inner = graph.map(activation, product(x, gate, "gate"), product(x, up, "up"), limit)
    return graph.mix(product(inner, down, "down"), weights)


def shared_expert(net: Layers, x: Value, layer: int) -> Value:
    """The one that every token uses."""
    block, hidden = f"blk.{layer}", net.file.count("expert_shared_feed_forward_length")
    gate, up = (net.linear(x, f"{block}.ffn_{part}_shexp", hidden) for part in ("gate", "up"))
    return net.linear(net.graph.map("silu_mul", gate, up), f"{block}.ffn_down_shexp", net.width)


def dense_or_experts(net: Layers, x: Value, layer: int) -> Value:
    """For an architecture whose files may have either. The experts are routed as Mixtral's are."""
    if not net.file.option("expert_count", 0):
        return net.feed_forward(x, layer)
    return experts(net, x, layer, net.graph.route(*router(net, x, layer), "softmax"))

"""Phi-3 and Phi-4-mini: Llama with fused matrices, and one set of rope factors for short contexts and one for long."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value) -> Value:
    file = net.file
    # The configured context decides, as in llama.cpp, so that cached keys never go stale.
    long = net.state.context > file.option("rope.scaling.original_context_length", net.state.context)
    file.ignore("rope_factors_")
    rope = read_rope(file, net.head_dim, adjacent=False, factors=f"rope_factors_{'long' if long else 'short'}.weight")
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, rope, window=net.window))
        hidden = file.count("feed_forward_length", layer=layer)
        gate, up = net.fused_linear(net.norm(x, f"blk.{layer}.ffn_norm"), f"blk.{layer}.ffn_up", [hidden] * 2)
        x = net.add(x, net.linear(net.graph.map("silu_mul", gate, up), f"blk.{layer}.ffn_down", net.width))
    return net.norm(x, "output_norm")

"""Qwen2 and Qwen2.5: Llama with biases on Q, K and V, and rope that pairs a head's two halves."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, rope))
        x = net.add(x, net.feed_forward(net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "output_norm")

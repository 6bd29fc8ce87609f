"""Qwen3 with experts for its feed-forward layers."""

from webgguf.graph.ir import Value
from webgguf.models.experts import experts, router
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, rope, normed=True))
        h = net.norm(x, f"blk.{layer}.ffn_norm")
        x = net.add(x, experts(net, h, layer, net.graph.route(*router(net, h, layer), "softmax")))
    return net.norm(x, "output_norm")

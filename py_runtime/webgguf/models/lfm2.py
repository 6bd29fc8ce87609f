"""LFM2: most layers have a short gated convolution in place of attention."""

from webgguf.graph.ir import Value
from webgguf.models.layers import FeedForward, Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value, feed_forward: FeedForward = Layers.feed_forward) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    for layer in range(net.count):
        h = net.norm(x, f"blk.{layer}.attn_norm")
        if net.file.count("attention.head_count_kv", layer=layer, least=0):
            x = net.add(x, net.attention(h, layer, rope, normed=True, window=net.window))
        else:
            x = net.add(x, convolution(net, h, f"blk.{layer}.shortconv"))
        x = net.add(x, feed_forward(net, net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "token_embd_norm")


def convolution(net: Layers, h: Value, name: str) -> Value:
    b, c, u = net.fused_linear(h, f"{name}.in_proj", [net.width] * 3)
    mixed = net.convolve(u, f"{name}.conv", "shortconv.l_cache", gates=(b, c))
    return net.linear(mixed, f"{name}.out_proj", net.width)

"""Gemma 3: a norm on each side of every branch, and five window layers to each global one."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope

LAYERS_OF_27B = 62


def embed(net: Layers) -> Value:
    return net.with_number("mul", net.embed(), net.width**0.5)


def body(net: Layers, x: Value) -> Value:
    file = net.file
    wide_rope = read_rope(file, net.head_dim, adjacent=False)
    window_rope = read_rope(file, net.head_dim, adjacent=False, base_key="rope.freq_base_swa", scaled=False)
    # No key records the 27B model's scale.
    scale = (net.width / file.count("attention.head_count")) ** -0.5 if net.count == LAYERS_OF_27B else 0.0
    for layer in range(net.count):
        block, window = f"blk.{layer}", net.window_of(layer)
        h = net.norm(x, f"{block}.attn_norm")
        h = net.attention(h, layer, window_rope if window else wide_rope, normed=True, window=window, scale=scale)
        x = net.add(x, net.norm(h, f"{block}.post_attention_norm"))
        h = net.feed_forward(net.norm(x, f"{block}.ffn_norm"), layer, "gelu_mul")
        x = net.add(x, net.norm(h, f"{block}.post_ffw_norm"))
    return net.norm(x, "output_norm")


def head(net: Layers, x: Value) -> Value:
    return net.logits(x, net.file.positive("final_logit_softcapping", 0.0, or_zero=True))

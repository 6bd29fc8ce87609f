"""Qwen3: Llama with a norm on each query and key head, and rope that pairs a head's two halves."""

from webgguf.graph.ir import Value
from webgguf.models.encoder_layers import EncoderLayers
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, rope, normed=True))
        x = net.add(x, net.feed_forward(net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "output_norm")


def classify(net: EncoderLayers, x: Value) -> Value:
    """The reranker answers "yes" or "no", and its score is the difference of their logits."""
    logits = net.dense(x, "cls.output")
    if logits.width != 2:
        return logits
    yes, no = (net.graph.columns(logits, column, 1) for column in (0, 1))
    return net.add(yes, net.with_number("mul", no, -1.0))

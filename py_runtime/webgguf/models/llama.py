"""Llama, and the many models that share its shape: SmolLM2, Mistral, Mixtral, TinyLlama."""

from webgguf.graph.ir import Value
from webgguf.models.experts import dense_or_experts
from webgguf.models.layers import Layers
from webgguf.models.rope import read_rope


def body(net: Layers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=True)
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, rope, window=net.window))
        x = net.add(x, dense_or_experts(net, net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "output_norm")

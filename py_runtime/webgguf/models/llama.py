"""Llama, and the many models that share its shape: SmolLM2, Mistral, TinyLlama."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers


def forward(net: Layers) -> Value:
    x = net.embed()
    for layer in range(net.count):
        q, k, v = net.qkv(net.norm(x, f"blk.{layer}.attn_norm"), layer)
        x = net.add(x, net.attend(net.rope(q, adjacent=True), net.rope(k, adjacent=True), v, layer))
        x = net.add(x, net.feed_forward(net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.logits(net.norm(x, "output_norm"))

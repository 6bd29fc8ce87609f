"""Qwen3: Llama with a norm on each query and key head, and rope that pairs a head's two halves."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers


def forward(net: Layers) -> Value:
    x = net.embed()
    for layer in range(net.count):
        q, k, v = net.qkv(net.norm(x, f"blk.{layer}.attn_norm"), layer)
        q = net.rope(net.norm(q, f"blk.{layer}.attn_q_norm", net.head), adjacent=False)
        k = net.rope(net.norm(k, f"blk.{layer}.attn_k_norm", net.head), adjacent=False)
        x = net.add(x, net.attend(q, k, v, layer))
        x = net.add(x, net.feed_forward(net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.logits(net.norm(x, "output_norm"))

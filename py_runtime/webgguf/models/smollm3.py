"""SmolLM3: Llama, with no rope in every fourth layer."""

from webgguf.graph.ir import Value
from webgguf.models.layers import Layers
from webgguf.models.rope import no_rope, read_rope


def body(net: Layers, x: Value) -> Value:
    ropes = [read_rope(net.file, net.head_dim, adjacent=True)] * 3 + [no_rope(net.file, net.head_dim)]
    for layer in range(net.count):
        x = net.add(x, net.attention(net.norm(x, f"blk.{layer}.attn_norm"), layer, ropes[layer % 4]))
        x = net.add(x, net.feed_forward(net.norm(x, f"blk.{layer}.ffn_norm"), layer))
    return net.norm(x, "output_norm")

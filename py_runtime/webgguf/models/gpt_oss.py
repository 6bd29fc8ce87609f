"""gpt-oss: attention with sinks, of which every other layer has a window, and experts with biases."""

from webgguf.graph.ir import Value
from webgguf.models.experts import experts, router
from webgguf.models.layers import Layers
from webgguf.models.rope import Rope, read_rope

SWIGLU_LIMIT = 7.0  # no key holds it


def body(net: Layers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    for layer in range(net.count):
        x = net.add(x, attention(net, net.norm(x, f"blk.{layer}.attn_norm"), layer, rope))
        h = net.norm(x, f"blk.{layer}.post_attention_norm")
        route = net.graph.route(*router(net, h, layer), "softmax")
        x = net.add(x, experts(net, h, layer, route, "swiglu_oai", SWIGLU_LIMIT))
    return net.norm(x, "output_norm")


def attention(net: Layers, h: Value, layer: int, rope: Rope) -> Value:
    q, k, v = net.qkv(h, layer)
    q, k, window = net.rope(q, rope), net.rope(k, rope), net.window_of(layer, period=2)
    keys, values = (net.write_cache(x, f"{kind}.{layer}", net.head_dim, window) for kind, x in (("k", k), ("v", v)))
    ring, sinks = net.state.ring_for(window), net.file.weight(f"blk.{layer}.attn_sinks.weight", q.width // net.head_dim)
    scale = net.head_dim**-0.5
    mixed = net.graph.attention(q, keys, values, net.located(ring), scale, net.consecutive, window, ring, sinks)
    return net.linear(mixed, f"blk.{layer}.attn_output", net.width)

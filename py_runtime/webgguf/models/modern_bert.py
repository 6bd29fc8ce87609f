"""ModernBERT: a norm before each branch, rope, a gate, and two window layers to each global one."""

from webgguf.graph.ir import Value
from webgguf.models.encoder_layers import EncoderLayers
from webgguf.models.rope import read_rope


def body(net: EncoderLayers, x: Value) -> Value:
    file, activation = net.file, net.activation("hidden_activation", "gelu")
    wide_rope = read_rope(file, net.head_dim, adjacent=False)
    window_rope = read_rope(file, net.head_dim, adjacent=False, base_key="rope.freq_base_swa", scaled=False)
    x = net.layer_norm(x, "token_embd_norm")
    for layer in range(net.count):
        block, window = f"blk.{layer}", net.window_of(layer, period=3, global_at=0)
        h = net.layer_norm(x, f"{block}.attn_norm") if layer or file.has(f"{block}.attn_norm.weight") else x
        x = net.add(x, net.attention(h, layer, window_rope if window else wide_rope, window=window))
        h = net.layer_norm(x, f"{block}.ffn_norm")
        gate, up = net.fused_linear(h, f"{block}.ffn_up", [file.count("feed_forward_length")] * 2)
        x = net.add(x, net.linear(net.graph.map(activation, gate, up), f"{block}.ffn_down", net.width))
    return net.layer_norm(x, "output_norm")


def classify(net: EncoderLayers, x: Value) -> Value:
    x = net.graph.map(net.activation("classifier.activation", "gelu"), net.dense(x, "cls"))
    return net.dense(net.layer_norm(x, "cls.norm"), "cls.output")

"""BERT and XLM-RoBERTa: learned positions, and a norm after each residual. Nomic's has rope and a gate instead."""

from webgguf.graph.ir import Value
from webgguf.models.encoder_layers import EncoderLayers
from webgguf.models.rope import read_rope
from webgguf.step import POSITION


def embed(net: EncoderLayers) -> Value:
    x = net.embed()
    if net.file.has("token_types.weight"):
        types = net.file.matrix("token_types.weight", net.width)
        x = net.add(x, net.graph.get_rows(types, net.segments.column(0), cyclic=True))  # RoBERTa has one type
    return x


def embed_with_positions(net: EncoderLayers) -> Value:
    positions = net.file.weight("position_embd.weight", net.file.count("context_length"), net.width)
    return net.add(embed(net), net.graph.get_rows(positions, net.batch.column(POSITION)))


def body(net: EncoderLayers, x: Value) -> Value:
    activation = net.activation("hidden_activation", "gelu")
    x = net.layer_norm(x, "token_embd_norm")
    for layer in range(net.count):
        block = f"blk.{layer}"
        h = net.linear(net.self_attend(net.qkv(x, layer), layer, None), f"{block}.attn_output", net.width)
        x = net.layer_norm(net.add(x, h), f"{block}.attn_output_norm")
        h = net.graph.map(activation, net.linear(x, f"{block}.ffn_up", net.file.count("feed_forward_length")))
        x = net.layer_norm(net.add(x, net.linear(h, f"{block}.ffn_down", net.width)), f"{block}.layer_output_norm")
    return x


def nomic_body(net: EncoderLayers, x: Value) -> Value:
    rope = read_rope(net.file, net.head_dim, adjacent=False)
    x = net.layer_norm(x, "token_embd_norm")
    for layer in range(net.count):
        x = net.layer_norm(net.add(x, net.attention(x, layer, rope)), f"blk.{layer}.attn_output_norm")
        x = net.layer_norm(net.add(x, net.feed_forward(x, layer)), f"blk.{layer}.layer_output_norm")
    return x


def classify(net: EncoderLayers, x: Value) -> Value:
    if net.file.has("cls.weight"):
        x = net.graph.map(net.activation("classifier.activation", "tanh"), net.dense(x, "cls"))
    return net.dense(x, "cls.output")

"""Granite: Llama's shape with scales on its parts. It may have experts, and Mamba-2 in place of attention.

Granite adds each branch to the residual stream times a scale. Here the stream is kept divided by that scale, so a
branch is added as it is and stays fused. Only norms read the stream, and to them that is a change of epsilon.
"""

from webgguf.graph.ir import Value
from webgguf.models.experts import dense_or_experts, shared_expert
from webgguf.models.file import LARGEST, SMALLEST
from webgguf.models.layers import Layers
from webgguf.models.mamba2 import mamba2
from webgguf.models.rope import no_rope, read_rope


def scale(net: Layers, key: str) -> float:
    return net.file.positive(key, 0.0, or_zero=True) or 1.0


def embed(net: Layers) -> Value:
    return net.with_number("mul", net.embed(), scale(net, "embedding_scale") / scale(net, "residual_scale"))


def body(net: Layers, x: Value) -> Value:
    file, epsilon = net.file, net.epsilon / scale(net, "residual_scale") ** 2
    if not SMALLEST <= epsilon <= LARGEST:
        raise file.bad_key("residual_scale", "is too far from 1 for the norms' epsilon")
    has_rope = file.option("rope.scaling.finetuned", True)  # a switch, whatever its name says
    rope = read_rope(file, net.head_dim, adjacent=True) if has_rope else no_rope(file, net.head_dim)

    def norm(x: Value, name: str) -> Value:
        return net.graph.norm(x, file.weight(f"{name}.weight", net.width), epsilon)

    for layer in range(net.count):
        block = f"blk.{layer}"
        h, attends = norm(x, f"{block}.attn_norm"), file.count("attention.head_count_kv", 1, layer, least=0)
        x = net.add(x, net.attention(h, layer, rope) if attends else mamba2(net, h, block))
        h = norm(x, f"{block}.ffn_norm")
        x = net.add(x, dense_or_experts(net, h, layer))
        if file.has(f"{block}.ffn_up_shexp.weight"):
            x = net.add(x, shared_expert(net, h, layer))
    return norm(x, "output_norm")


def head(net: Layers, x: Value) -> Value:
    return net.with_number("div", net.logits(x), scale(net, "logit_scale"))

"""Gemma 4: Gemma 3 with shared caches, an embedding for each layer, and maybe experts beside the dense layer."""

from webgguf.graph.ir import Value
from webgguf.models.experts import experts, router
from webgguf.models.layers import Layers
from webgguf.models.rope import Rope, read_rope


def body(net: Layers, x: Value) -> Value:
    file = net.file
    wide_rope = read_rope(file, net.head_dim, adjacent=False)
    window_rope = read_rope(
        file, net.read_head_dim("_swa"), False, "rope.freq_base_swa", "rope.dimension_count_swa", scaled=False
    )
    owners = net.count - file.count("attention.shared_kv_layers", 0, least=0, most=net.count - 1)
    caches: dict[int, tuple[Value, Value]] = {}  # the latest of each kind, by its window

    side = file.count("embedding_length_per_layer_input", 0, least=0)
    side_inputs = per_layer_inputs(net, x, side) if side else None
    for layer in range(net.count):
        block, window = f"blk.{layer}", net.window_of(layer)
        rope = window_rope if window else wide_rope
        h = net.norm(x, f"{block}.attn_norm")
        if layer < owners:
            q, caches[window] = project_and_cache(net, h, layer, rope, window)
        elif window in caches:
            file.ignore(f"{block}.attn_k", f"{block}.attn_v")
            q = net.linear(h, f"{block}.attn_q", net.head_counts(layer)[0] * rope.head_dim)
            q = net.rope(q, rope, f"{block}.attn_q_norm")
        else:
            raise file.bad_key("attention.shared_kv_layers", f"leaves layer {layer} no cache of its kind to share")
        h = net.linear(net.attend(q, *caches[window], window, scale=1.0), f"{block}.attn_output", net.width)
        x = net.add(x, net.norm(h, f"{block}.post_attention_norm"))
        x = net.add(x, net.norm(feed_forward(net, x, layer), f"{block}.post_ffw_norm"))
        if side_inputs:
            own = net.graph.columns(side_inputs, layer * side, side)
            h = net.graph.map("gelu_mul", net.linear(x, f"{block}.inp_gate", side), own)
            x = net.add(x, net.norm(net.linear(h, f"{block}.proj", net.width), f"{block}.post_norm"))
        if scale := file.optional(f"{block}.layer_output_scale.weight", 1):
            x = net.graph.map("mul", x, scale)
    return net.norm(x, "output_norm")


def head(net: Layers, x: Value) -> Value:
    return net.logits(x, net.file.positive("final_logit_softcapping", 30.0, or_zero=True))


def per_layer_inputs(net: Layers, x: Value, side: int) -> Value:
    projected = net.with_number("mul", net.linear(x, "per_layer_model_proj", net.count * side), net.width**-0.5)
    looked_up = net.with_number("mul", net.embed("per_layer_token_embd", net.count * side), side**0.5)
    return net.with_number("mul", net.add(looked_up, net.norm(projected, "per_layer_proj_norm", side)), 0.5**0.5)


def project_and_cache(net: Layers, h: Value, layer: int, rope: Rope, window: int) -> tuple[Value, tuple[Value, Value]]:
    """The queries, and the layer's own caches."""
    block, (heads, kv_heads) = f"blk.{layer}", net.head_counts(layer)
    if net.file.has(f"{block}.attn_v.weight") or net.file.has(f"{block}.attn_qkv.weight"):
        q, k, v = net.qkv(h, layer, rope.head_dim)
    else:
        q = net.linear(h, f"{block}.attn_q", heads * rope.head_dim)
        k = v = net.linear(h, f"{block}.attn_k", kv_heads * rope.head_dim)
    v = net.rms(v, rope.head_dim)
    q, k = net.rope(q, rope, f"{block}.attn_q_norm"), net.rope(k, rope, f"{block}.attn_k_norm")
    return q, (
        net.write_cache(k, f"k.{layer}", rope.head_dim, window),
        net.write_cache(v, f"v.{layer}", rope.head_dim, window),
    )


def feed_forward(net: Layers, x: Value, layer: int) -> Value:
    file, block = net.file, f"blk.{layer}"
    dense = net.feed_forward(net.norm(x, f"{block}.ffn_norm"), layer, "gelu_mul")
    if not file.has(f"{block}.ffn_gate_inp.weight"):
        return dense
    h = net.graph.norm(x, file.weight(f"{block}.ffn_gate_inp.scale", net.width), net.epsilon)
    logits, used = router(net, h, layer)
    scales = file.optional(f"{block}.ffn_down_exps.scale", logits.width)
    route = net.graph.route(net.with_number("mul", logits, net.width**-0.5), used, "softmax", scales=scales)
    sparse = experts(net, net.norm(x, f"{block}.pre_ffw_norm_2"), layer, route, "gelu_mul")
    return net.add(net.norm(dense, f"{block}.post_ffw_norm_1"), net.norm(sparse, f"{block}.post_ffw_norm_2"))

"""Qwen3.5: three recurrent layers of the gated delta rule to each layer of gated attention."""

from webgguf.graph.ir import Value
from webgguf.graph.ops import MAX_STATE_WIDTH
from webgguf.models.layers import FeedForward, Layers
from webgguf.models.rope import Rope, read_rope


def body(net: Layers, x: Value, feed_forward: FeedForward = Layers.feed_forward) -> Value:
    file = net.file
    rope = read_rope(file, net.head_dim, adjacent=False)
    interval = file.count("full_attention_interval", 4)
    for layer in range(net.count):
        h = net.norm(x, f"blk.{layer}.attn_norm")
        recurrent = file.for_layer("attention.recurrent_layers", (layer + 1) % interval, layer)
        x = net.add(x, delta_net(net, h, f"blk.{layer}") if recurrent else gated_attention(net, h, layer, rope))
        x = net.add(x, feed_forward(net, net.norm(x, f"blk.{layer}.post_attention_norm"), layer))
    return net.norm(x, "output_norm")


def draft_block(net: Layers, hidden: Value, feed_forward: FeedForward = Layers.feed_forward) -> tuple[Value, Value]:
    """One more layer of attention, over a token's embedding and the hidden state before it."""
    layer, file = net.count, net.file
    name = f"blk.{layer}.nextn"

    def own(part: str, otherwise: str) -> str:
        return f"{name}.{part}" if file.has(f"{name}.{part}.weight") else otherwise

    embedding = net.norm(net.embed(own("embed_tokens", "token_embd")), f"{name}.enorm")
    x = net.linear(net.joined(embedding, net.norm(hidden, f"{name}.hnorm")), f"{name}.eh_proj", net.width)
    rope = read_rope(file, net.head_dim, adjacent=False)
    x = net.add(x, gated_attention(net, net.norm(x, f"blk.{layer}.attn_norm"), layer, rope))
    x = net.add(x, feed_forward(net, net.norm(x, f"blk.{layer}.post_attention_norm"), layer))
    x = net.norm(x, own("shared_head_norm", "output_norm"))
    head = own("shared_head_head", "")
    return x, net.linear(x, head, net.vocabulary) if head else net.logits(x)


def gated_attention(net: Layers, h: Value, layer: int, rope: Rope) -> Value:
    heads, kv_heads = net.head_counts(layer)
    matrices = net.file.alternating(f"blk.{layer}.attn_q.weight", heads, net.head_dim, net.width)
    q, gate = (net.graph.matmul(h, matrix) for matrix in matrices)
    k, v = (net.linear(h, f"blk.{layer}.attn_{part}", kv_heads * net.head_dim) for part in "kv")
    mixed = net.self_attend([q, k, v], layer, rope, normed=True)
    return net.linear(net.graph.map("sigmoid_mul", gate, mixed), f"blk.{layer}.attn_output", net.width)


def delta_net(net: Layers, h: Value, block: str) -> Value:
    file = net.file
    key_heads, heads = file.count("ssm.group_count"), file.count("ssm.time_step_rank")
    head_dim = file.count("ssm.state_size", most=MAX_STATE_WIDTH)
    if head_dim % 4:
        raise file.bad_key("ssm.state_size", f"is {head_dim}, but must be a multiple of 4")
    wide = {f"{block}.attn_qkv": (2 * key_heads + heads) * head_dim, f"{block}.attn_gate": heads * head_dim}
    qkv, gate = net.linears(h, wide, f"{block}.attn_qkv_gate")
    beta, alpha = net.linears(h, {f"{block}.ssm_beta": heads, f"{block}.ssm_alpha": heads}, f"{block}.ssm_beta_alpha")
    qkv = net.convolve(qkv, f"{block}.ssm_conv1d", "ssm.conv_kernel", silu=True)

    rates, bias = file.weight(f"{block}.ssm_a", heads), file.weight(f"{block}.ssm_dt.bias", heads)
    memory = net.state.recurrent(f"{block}.ssm", 1, heads, head_dim, head_dim)
    read = net.graph.gated_delta(qkv, alpha, beta, rates, bias, memory, net.located(1), net.consecutive, net.epsilon)
    gated = net.graph.map("silu_mul", gate, net.norm(read, f"{block}.ssm_norm", head_dim))
    return net.linear(gated, f"{block}.ssm_out", net.width)

"""DeepSeek-V4: four hyper-connected residual streams, attention over a window and compressed blocks, and experts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from webgguf.errors import UnsupportedError
from webgguf.gguf.formats import I32
from webgguf.graph.ir import Value
from webgguf.graph.ops import MAX_HEAD_DIM, STREAMS
from webgguf.models.experts import experts, router
from webgguf.models.layers import Layers
from webgguf.models.rope import Rope, read_rope
from webgguf.step import POSITION

INDEXED_RATIO = 4  # these layers' blocks overlap, and an indexer picks among them
SQRT_SOFTPLUS = 4  # as a value of expert_gating_func
MAX_ITERATIONS = 256
MAX_RATIO = 1024


def body(net: Layers, x: Value) -> Value:
    file, graph = net.file, net.graph
    required = {"hyper_connection.count": STREAMS, "expert_gating_func": SQRT_SOFTPLUS, "expert_weights_norm": True}
    for key, value in required.items():
        if (found := file.option(key, value)) != value:
            raise UnsupportedError(f"deepseek4.{key} is {found}, and only {value} is supported")

    epsilon = file.positive("hyper_connection.epsilon")
    iterations = file.count("hyper_connection.sinkhorn_iterations", most=MAX_ITERATIONS)

    def gates(x: Value, name: str, count: int, scales: int) -> tuple[Value, Value, Value]:
        m = net.linear(net.rms(x, x.width), f"{name}_fn", count)
        return m, file.weight(f"{name}_scale.weight", scales), file.weight(f"{name}_base.weight", count)

    def connect(x: Value, block: str, kind: str, branch: Callable[[Value], Value]) -> Value:
        mixing = gates(x, f"{block}.hc_{kind}", (2 + STREAMS) * STREAMS, 3)
        shares = graph.hc_comb(*mixing, epsilon, iterations)
        h = net.norm(graph.hc_pre(x, *mixing, epsilon), f"{block}.{kind}_norm")
        return graph.hc_post(branch(h), x, shares)

    x = graph.columns(x, 0, net.width, times=STREAMS)
    for layer in range(net.count):
        x = connect(x, f"blk.{layer}", "attn", partial(attention, net, layer))
        x = connect(x, f"blk.{layer}", "ffn", partial(feed_forward, net, layer))
    x = graph.hc_pre(x, *gates(x, "output_hc", STREAMS, 1), epsilon)
    return net.norm(x, "output_norm")


def head(net: Layers, x: Value) -> Value:
    return net.linear(x, "output", net.vocabulary)


def attention(net: Layers, layer: int, h: Value) -> Value:
    file, graph, block = net.file, net.graph, f"blk.{layer}"
    heads, window = file.count("attention.head_count"), file.count("attention.sliding_window")
    ratio = file.count("attention.compress_ratios", layer=layer, least=0, most=MAX_RATIO)
    rope = layer_rope(net, net.head_dim, ratio)

    r = net.linear(h, f"{block}.attn_q_a", file.count("attention.q_lora_rank"))
    kv = net.linear(h, f"{block}.attn_kv", net.head_dim)
    entries = compressed(net, h, f"{block}.attn_compressor", rope, ratio) if ratio else None
    r = net.norm(r, f"{block}.attn_q_a_norm")
    q = net.linear(r, f"{block}.attn_q_b", heads * net.head_dim)
    chosen = choose_blocks(net, h, r, block, ratio) if ratio else None
    q = net.rope(net.rms(q, net.head_dim), rope)
    recent = net.write_cache(net.rope(kv, rope, f"{block}.attn_kv_a_norm"), f"kv.{layer}", net.head_dim, window)

    ring, sinks = net.state.ring_for(window), file.weight(f"{block}.attn_sinks.weight", heads)
    batch, scale = net.located(ring), net.head_dim**-0.5
    mixed = graph.attention(q, recent, recent, batch, scale, False, window, ring, sinks, entries, chosen)
    mixed = net.rope(mixed, replace(rope, backwards=True))

    groups, rank = file.count("attention.output_group_count"), file.count("attention.output_lora_rank")
    if heads % groups:
        raise file.bad_key("attention.output_group_count", f"does not divide the {heads} heads")
    (by_group,) = file.stack(f"{block}.attn_output_a.weight", groups, rank, mixed.width // groups)
    return net.linear(graph.matmul_id(mixed, by_group, None), f"{block}.attn_output_b", net.width)


def layer_rope(net: Layers, head_dim: int, ratio: int) -> Rope:
    """It turns the end of a head, and YaRN changes only its speeds."""
    base_key = "attention.compress_rope_freq_base" if ratio else "rope.freq_base"
    rope = read_rope(net.file, head_dim, adjacent=True, base_key=base_key, scaled=bool(ratio))
    return replace(rope, magnitude=1.0, start=head_dim - 2 * rope.turns.width)


def compressed(net: Layers, h: Value, name: str, rope: Rope, ratio: int) -> Value:
    """Adds the blocks that these rows complete to a cache with one entry a block, and returns it."""
    graph, halves = net.graph, 2 if ratio == INDEXED_RATIO else 1
    x, gate = (net.linear(h, f"{name}_{part}", halves * rope.head_dim) for part in ("kv", "gate"))
    bias = graph.get_rows(net.file.weight(f"{name}_ape.weight", ratio, x.width), net.batch.column(POSITION), True)
    pending = net.state.recurrent(f"{name}.pending", halves * ratio, 2 * x.width)
    pooled = graph.compress(x, gate, bias, pending, net.located(halves * ratio), net.consecutive, ratio, halves)
    blocks, entries = net.located(ratio=ratio), net.state.cache(name, 1, rope.head_dim, ratio=ratio)
    graph.cache_write(entries, graph.rope(net.norm(pooled, f"{name}_norm"), blocks, **vars(rope)), blocks)
    return entries


def choose_blocks(net: Layers, h: Value, r: Value, block: str, ratio: int) -> Value:
    file, context = net.file, net.state.context
    most, scores = max(1, context // ratio), None
    if ratio == INDEXED_RATIO:
        heads, head_dim = file.count("attention.indexer.head_count"), file.count("attention.indexer.key_length")
        if head_dim % 4 or head_dim > MAX_HEAD_DIM:
            raise file.bad_key("attention.indexer.key_length", f"must be a multiple of 4, up to {MAX_HEAD_DIM}")
        rope = layer_rope(net, head_dim, ratio)
        q = net.linear(r, f"{block}.indexer.attn_q_b", heads * head_dim)
        weights = net.linear(h, f"{block}.indexer.proj", heads)
        keys = compressed(net, h, f"{block}.indexer_compressor", rope, ratio)
        # Scores only select, so their positive scale is left out.
        scores = net.graph.index_score(net.rope(q, rope), weights, keys, net.batch, context, ratio)
        most = min(most, file.count("attention.indexer.top_k"))
    return net.graph.top_k(scores, net.batch, most, context, ratio)


def feed_forward(net: Layers, layer: int, h: Value) -> Value:
    file, graph, block = net.file, net.graph, f"blk.{layer}"
    logits, used = router(net, h, layer)
    route = partial(graph.route, logits, used, "sqrt_softplus", file.positive("expert_weights_scale", 1.0))
    if layer < file.count("hash_layer_count", 0, least=0):
        table = file.flat(f"{block}.ffn_gate_tid2eid.weight", net.vocabulary, used, types=(I32,))
        chosen = route(table=table, batch=net.batch)
    else:
        chosen = route(bias=file.weight(f"{block}.exp_probs_b.bias", logits.width))
    limit = file.positive("swiglu_clamp_exp", 0.0, layer, or_zero=True)
    routed = experts(net, h, layer, chosen, limit=limit)

    hidden = file.count("expert_feed_forward_length") * file.count("expert_shared_count", 1)
    gate, up = (net.linear(h, f"{block}.ffn_{part}_shexp", hidden) for part in ("gate", "up"))
    inner = graph.map("silu_mul", gate, up, file.positive("swiglu_clamp_shexp", limit, layer, or_zero=True))
    return net.add(routed, net.linear(inner, f"{block}.ffn_down_shexp", net.width))

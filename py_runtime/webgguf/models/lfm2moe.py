"""LFM2 with experts after its first few layers."""

from functools import partial

from webgguf.errors import UnsupportedError
from webgguf.graph.ir import Value
from webgguf.models import lfm2
from webgguf.models.experts import experts, router
from webgguf.models.layers import Layers

SIGMOID = 2  # as a value of expert_gating_func


def feed_forward(net: Layers, h: Value, layer: int) -> Value:
    file = net.file
    if layer < file.count("leading_dense_block_count", 0, least=0):
        return net.feed_forward(h, layer)
    if (function := file.option("expert_gating_func", SIGMOID)) != SIGMOID:
        raise UnsupportedError(f"lfm2moe.expert_gating_func is {function}, and only {SIGMOID} is supported")
    logits, used = router(net, h, layer)
    bias = file.weight(f"blk.{layer}.exp_probs_b.bias", logits.width)
    scale = file.positive("expert_weights_scale", 0.0, or_zero=True) or 1.0
    return experts(net, h, layer, net.graph.route(logits, used, "sigmoid", scale, bias))


body = partial(lfm2.body, feed_forward=feed_forward)

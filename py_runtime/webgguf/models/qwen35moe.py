"""Qwen3.5 with experts, and one that every token uses as far as a gate lets it."""

from functools import partial

from webgguf.errors import FormatError
from webgguf.graph.ir import Value
from webgguf.models import qwen35
from webgguf.models.experts import experts, router, shared_expert
from webgguf.models.layers import Layers


def feed_forward(net: Layers, h: Value, layer: int) -> Value:
    graph = net.graph
    routed = experts(net, h, layer, graph.route(*router(net, h, layer), "softmax"))
    shared, name = shared_expert(net, h, layer), f"blk.{layer}.ffn_gate_inp_shexp.weight"
    if (gate := net.file.matrix(name, net.width)).shape[0] != 1:
        raise FormatError(f"{net.file.header.name}: tensor {name} has {gate.shape[0]} rows, not one")
    return net.add(routed, graph.mix(shared, graph.map("sigmoid_mul", graph.matmul(h, gate))))


body = partial(qwen35.body, feed_forward=feed_forward)
draft_block = partial(qwen35.draft_block, feed_forward=feed_forward)

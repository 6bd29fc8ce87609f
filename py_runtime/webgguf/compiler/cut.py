"""Cuts a model's graphs in two at a layer, for two devices to run one after the other."""

from dataclasses import replace
from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Node, Tensor

SHARED_STATE = "batch"  # which the host writes to both


class Cut(NamedTuple):
    front: dict[str, Graph]
    back: dict[str, Graph]
    handed: dict[str, list[Tensor]]  # for each entry, the state that the front leaves for the back


def cut_at(graphs: dict[str, Graph], layer: int) -> Cut:
    """The back starts with the first use of that layer's weights. An entry that uses none follows its state."""
    cut = Cut({}, {}, {})
    front_state = state_of(graphs["decode"].nodes[: first_use(graphs["decode"].nodes, layer)])
    for entry, graph in graphs.items():
        if start := first_use(graph.nodes, layer):
            front, back = graph.nodes[:start], graph.nodes[start:]
        else:
            front = [node for node in graph.nodes if state_of([node]) & front_state]
            back = [node for node in graph.nodes if not state_of([node]) & front_state]
        if shared := state_of(front) & state_of(back):
            name = min(tensor.name for tensor in shared)
            raise UnsupportedError(f"the model cannot be split at layer {layer}: both sides use the cache {name}")
        made = {value.tensor for node in front for value in node.outputs.values() if value.tensor.role == "scratch"}
        crossing = dict.fromkeys(v.tensor for node in back for v in node.inputs.values() if v.tensor in made)
        handed = {old: replace(old, name=f"handed.{entry}.{i}", role="state") for i, old in enumerate(crossing)}
        cut.handed[entry] = list(handed.values())
        for side, nodes in (cut.front, front), (cut.back, back):
            side[entry] = Graph(graph.rows)
            side[entry].nodes = [with_tensors(node, handed) for node in nodes]
    return cut


def first_use(nodes: list[Node], layer: int) -> int:
    tensors = ((index, value.tensor) for index, node in enumerate(nodes) for value in node.inputs.values())
    return next((i for i, each in tensors if each.role == "weights" and each.name.startswith(f"blk.{layer}.")), 0)


def state_of(nodes: list[Node]) -> set[Tensor]:
    tensors = (value.tensor for node in nodes for value in node.operands.values())
    return {tensor for tensor in tensors if tensor.role == "state" and tensor.name != SHARED_STATE}


def with_tensors(node: Node, new: dict[Tensor, Tensor]) -> Node:
    inputs, outputs = (
        {name: replace(value, tensor=new.get(value.tensor, value.tensor)) for name, value in operands.items()}
        for operands in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs, node.attrs)

"""Cuts a model's entries in two at a layer, for the host and a GPU to run one after the other."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node, Tensor
from webgguf.step import is_input


class Stage(NamedTuple):
    on_host: bool
    entry: str  # of that device's Program
    handed: list[Tensor]  # the state that it leaves for the other device


class Handover(NamedTuple):
    """How the devices take turns at an entry. The last stage is the GPU's, and has the entry's name."""

    stages: list[Stage]
    advances: bool = False  # the GPU changes the batch, which the host then needs


class Cut(NamedTuple):
    front: dict[str, Entry]  # the host's
    back: dict[str, Entry]
    handovers: dict[str, Handover]


class Halves(NamedTuple):
    front: Graph
    back: Graph
    handed: list[Tensor]


def cut_at(entries: dict[str, Entry], layer: int) -> Cut:
    """The back starts with the first use of that layer's weights. A part that uses none follows its state."""
    parts = dict.fromkeys(part for entry in entries.values() for part in entry.parts)
    front_state = state_of([node for part in parts for node in part.nodes[: first_use(part.nodes, layer)]])
    halves = {part: cut_part(part, layer, front_state) for part in parts}
    cut = Cut({}, {}, {})
    for name, entry in entries.items():
        fronts, backs, handed = zip(*(halves[part] for part in entry.parts), strict=True)
        cut.front[name], cut.back[name] = replace(entry, parts=fronts), replace(entry, parts=backs)
        written = {value.tensor.name for back in backs for node in back.nodes for value in node.outputs.values()}
        cut.handovers[name] = Handover(
            [Stage(True, name, [*chain(*handed)]), Stage(False, name, [])], "batch" in written
        )
    return cut


def cut_part(part: Graph, layer: int, front_state: set[Tensor]) -> Halves:
    if start := first_use(part.nodes, layer):
        front, back = part.nodes[:start], part.nodes[start:]
    else:
        front = [node for node in part.nodes if state_of([node]) & front_state]
        back = [node for node in part.nodes if not state_of([node]) & front_state]
    if shared := state_of(front) & state_of(back):
        name = min(tensor.name for tensor in shared)
        raise UnsupportedError(f"the model cannot be split at layer {layer}: both sides use the cache {name}")
    made = {value.tensor for node in front for value in node.outputs.values() if value.tensor.role == "scratch"}
    crossing = dict.fromkeys(v.tensor for node in back for v in node.inputs.values() if v.tensor in made)
    handed = {old: replace(old, name=f"handed.{part.name}.{i}", role="state") for i, old in enumerate(crossing)}

    def graph_of(nodes: list[Node]) -> Graph:
        return Graph(part.rows, part.name, (with_tensors(node, handed) for node in nodes))

    return Halves(graph_of(front), graph_of(back), list(handed.values()))


def first_use(nodes: list[Node], layer: int) -> int:
    tensors = ((index, value.tensor) for index, node in enumerate(nodes) for value in node.inputs.values())
    return next((i for i, each in tensors if each.role == "weights" and each.name.startswith(f"blk.{layer}.")), 0)


def state_of(nodes: list[Node]) -> set[Tensor]:
    tensors = (value.tensor for node in nodes for value in node.operands.values())
    return {tensor for tensor in tensors if tensor.role == "state" and not is_input(tensor.name)}


def with_tensors(node: Node, new: dict[Tensor, Tensor]) -> Node:
    inputs, outputs = (
        {name: replace(value, tensor=new.get(value.tensor, value.tensor)) for name, value in operands.items()}
        for operands in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs, node.attrs)

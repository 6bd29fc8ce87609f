"""Gives a decoder's entries twins that apply LoRA adapters, so that the plain ones lose no speed to them.

All the adapters are one wide one, and each row of a batch has `gains` that switch on just its own adapter's columns.
The products of one input share a `down` matrix, so its small result takes one dispatch for all of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node, Tensor, Value
from webgguf.step import LORA_GAINS, adapted_entry

PREFIX = "lora."  # of the tensors that a stack of adapters adds to a model's header


def tensor_name(weight: Tensor, side: str) -> str:
    """The parts of a fused tensor may share its name, but not its offset."""
    return f"{PREFIX}{weight.file_offset}.{side}"


def products_by_input(nodes: list[Node]) -> dict[Value, list[Node]]:
    groups: dict[Value, list[Node]] = {}
    for node in nodes:
        if node.op == "matmul":
            groups.setdefault(node.inputs["x"], []).append(node)
    return groups


def adapted_entries(entries: dict[str, Entry], header: Header) -> dict[str, Entry]:
    """None, unless the header has a stack of adapters."""
    added = {
        name: Tensor(name, info.type_name, info.shape, "weights", info.offset).whole()
        for name, info in header.tensors.items()
        if name.startswith(PREFIX)
    }
    if not added:
        return {}
    rows = max(entry.rows for entry in entries.values())
    gains = Tensor(LORA_GAINS, "f32", (rows, header.get(f"{PREFIX}rank", int)), "state").whole()

    @cache
    def twin(part: Graph) -> Graph:
        nodes = [*_adapted_nodes(part, added, gains.first_rows(part.rows))]
        return Graph(part.rows, part.name, nodes) if len(nodes) > len(part.nodes) else part

    twins = {name: replace(each, parts=tuple(map(twin, each.parts)), deferred=True) for name, each in entries.items()}
    return {adapted_entry(name): each for name, each in twins.items() if each.parts != entries[name].parts}


def _adapted_nodes(part: Graph, added: dict[str, Value], gains: Value) -> Iterator[Node]:
    rank, replaced = gains.width, dict[Node, list[Node]]()
    for x, products in products_by_input(part.nodes).items():
        if not (down := added.get(tensor_name(products[0].inputs["weight"].tensor, "down"))):
            continue
        lowering = Graph(part.rows)
        low = lowering.matmul(x, down, gains=gains)
        ups = {node: up for node in products if (up := added.get(tensor_name(node.inputs["weight"].tensor, "up")))}
        for index, (node, up) in enumerate(ups.items()):
            own = replace(low, shape=(part.rows, rank), offset=index * rank)
            replaced[node] = [replace(node, inputs=node.inputs | {"low": own, "up": up})]
        replaced[products[0]] = lowering.nodes + replaced.get(products[0], products[:1])
    for node in part.nodes:
        yield from replaced.get(node, [node])

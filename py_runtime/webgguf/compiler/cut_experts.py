"""Cuts each layer's routed experts out of a model's entries, for the host to run while a GPU runs all the rest."""

from dataclasses import replace
from functools import cache
from itertools import count, groupby
from typing import NamedTuple

from webgguf.compiler.cut import Cut, Handover, Stage, with_tensors
from webgguf.compiler.fuse import prune
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node, Tensor


class Run(NamedTuple):
    on_host: bool
    graph: Graph
    handed: list[Tensor]


def cut_experts(entries: dict[str, Entry]) -> Cut:
    pool: dict[object, Tensor] = {}
    cut, runs_of = Cut({}, {}, {}), cache(lambda part: cut_part(part, pool))
    for name, entry in entries.items():
        runs = [run for part in entry.parts for run in runs_of(part)]
        turns = [(on_host, list(group)) for on_host, group in groupby(runs, lambda run: run.on_host)]
        stages = []
        for index, (on_host, turn) in enumerate(turns, 1):
            stage = Stage(on_host, name if index == len(turns) else f"{name}.{index}", turn[-1].handed)
            (cut.front if on_host else cut.back)[stage.entry] = replace(entry, parts=tuple(run.graph for run in turn))
            stages.append(stage)
        cut.handovers[name] = Handover(stages)
    return cut


def cut_part(part: Graph, pool: dict[object, Tensor]) -> list[Run]:
    """What outlasts its run becomes state, from a `pool` that every layer and entry shares."""
    live = set(prune(part.nodes))
    hosted = expert_nodes(part.nodes) & live
    groups = [(on_host, list(nodes)) for on_host, nodes in groupby(part.nodes, hosted.__contains__)] or [(False, [])]
    reads = [{value.tensor for node in nodes if node in live for value in node.inputs.values()} for _, nodes in groups]
    last_read = {tensor: index for index, tensors in enumerate(reads) for tensor in tensors}
    runs, held = [], dict[Tensor, Tensor]()
    for index, (on_host, nodes) in enumerate(groups):
        held = {old: new for old, new in held.items() if last_read[old] >= index}
        made = (value.tensor for node in nodes for value in node.outputs.values() if value.tensor.role == "scratch")
        lasting = [tensor for tensor in made if last_read.get(tensor, index) > index]
        for tensor in lasting:
            held[tensor] = spare_state(tensor, pool, set(held.values()))
        handed = [held[tensor] for tensor in lasting if tensor in reads[index + 1]]
        runs.append(Run(on_host, Graph(part.rows, part.name, (with_tensors(node, held) for node in nodes)), handed))
    return runs


def expert_nodes(nodes: list[Node]) -> set[Node]:
    """From each layer's first routed product to the `mix` of their results."""
    found, inside = set(), False
    for node in nodes:
        if inside or (node.op == "matmul_id" and "ids" in node.inputs):
            found.add(node)
            inside = node.op != "mix"
    return found


def spare_state(like: Tensor, pool: dict[object, Tensor], taken: set[Tensor]) -> Tensor:
    keys = ((like.dtype, like.shape, number) for number in count())
    key = next(key for key in keys if pool.get(key) not in taken)
    return pool.setdefault(key, replace(like, name=f"handed.{len(pool)}", role="state"))

"""Lowers nodes to dispatches of the kernels in shaders/. Sizes and offsets are baked into each variant."""

from collections.abc import Callable, Iterator

from webgguf.compiler.wgsl import attention, direct, project, rows
from webgguf.compiler.wgsl.target import Target, Use
from webgguf.graph.ir import Node
from webgguf.program import Dispatch

__all__ = ["Target", "Use", "lower_to_wgsl"]

# Each yields its op's dispatches: one, or one a shard.
LOWERINGS: dict[str, Callable[[Target, Node], Iterator[Dispatch]]] = {
    "get_rows": rows.get_rows,
    "set_rows": rows.set_rows,
    "fill": rows.fill,
    "copy": rows.copy,
    "project": project.project,
    "rope": attention.rope,
    "rope_store": attention.rope_store,
    "attention": attention.attention,
    "rope_attention": attention.attention,
    "packed_attention": attention.packed_attention,
    "sample": direct.sample,
    **dict.fromkeys(direct.WORKGROUPS, direct.one_dispatch),
}


def lower_to_wgsl(nodes: list[Node], target: Target) -> list[Dispatch]:
    return [dispatch for node in target.allocator.walk(nodes) for dispatch in LOWERINGS[node.op](target, node)]

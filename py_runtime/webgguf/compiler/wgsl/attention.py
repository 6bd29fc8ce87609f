"""Rope, the cache writes that join it, and attention. A cache that is too large to bind is sharded by head."""

from collections.abc import Iterator
from typing import Any

from webgguf.compiler.allocator import Rows
from webgguf.compiler.tiling import next_power_of_two
from webgguf.compiler.wgsl.target import Target
from webgguf.graph.ir import Node
from webgguf.program import Dispatch

QUERIES = 32  # in a tile of the prefill kernel
SPLITS = 32  # 8 KV heads then make two workgroups for each of an H100's multiprocessors
MAX_SHARED_QUERIES = 1024  # elements; more would pass the default limit of shared memory


def rope(target: Target, node: Node) -> Iterator[Dispatch]:
    heads = node.inputs["x"].width // node.attrs["head_dim"]
    yield _rope(target, node, {}, heads, first_head=0, cache=None)


def rope_store(target: Target, node: Node) -> Iterator[Dispatch]:
    keys = node.outputs["keys"]
    group = node.inputs["x"].width // node.inputs["k"].width
    for run, buffers in _cache_shards(target, node):
        cache = {"dtype": keys.dtype, "cells": keys.shape[1], "all": keys.shape[0]}
        cache |= {"first": run.first, "heads": run.length}
        yield _rope(target, node, buffers, run.length * group, run.first * group, cache)


def attention(target: Target, node: Node) -> Iterator[Dispatch]:
    keys, (buffers, vectors) = node.inputs["keys"], target.bind(node, skip=("keys", "values"))
    kv_heads, cells, head = keys.shape
    heads = node.inputs["q"].width // head
    group = heads // kv_heads
    listed = node.inputs["chosen"].width if "chosen" in node.inputs else 0
    splits = SPLITS if target.deep and not node.attrs["consecutive"] else 1
    if splits > 1:
        buffers["partials"] = target.scratch("partials", target.rows, heads, splits, head + 4)
    common = {
        "head": head,
        "heads": heads,
        "listed": listed,
        "window": node.attrs["window"],
        "ring": node.attrs["ring"],
    }
    for run, caches in _cache_shards(target, node):
        params = {"dtype": keys.dtype, "cells": cells, "group": group, "first": run.first, **common}
        params |= {"scale": node.attrs["scale"]}
        if node.attrs["consecutive"]:
            grid = run.length * group, 1, QUERIES
            yield target.kernel("attention_tiled", buffers | caches, grid, capacity=target.rows, **params)
        else:
            # Heads share a workgroup, and so their reads of the cache, only when there are enough to fill the device.
            sharing = (1, 2, 3, 4) if splits > 1 or target.rows >= QUERIES else (1,)
            together = max(n for n in sharing if group % n == 0 and n * head <= MAX_SHARED_QUERIES)
            params |= {"together": together, "splits": splits, "columns": next_power_of_two(max(head // 4, 4))}
            grid = run.length * group // together, splits, 1
            yield target.kernel("attention", buffers | caches, grid, sinks=vectors.get("sinks"), **params)
    if splits > 1:
        yield target.kernel("attention_merge", buffers, (heads, 1, 1), splits=splits, **common)


def _rope(target: Target, node: Node, caches: dict[str, int], heads: int, first_head: int, cache: Any) -> Dispatch:
    buffers, vectors = target.bind(node, skip=("keys", "values"))
    params = {"factors": None, "x_norm": None, "k_norm": None, **vectors, **node.attrs}
    params |= {"width": node.inputs["x"].width, "pairs": node.inputs["turns"].width}
    grid = heads + (2 * cache["heads"] if cache else 0), 1, 1
    return target.kernel("rope", buffers | caches, grid, heads=heads, first_head=first_head, cache=cache, **params)


def _cache_shards(target: Target, node: Node) -> Iterator[tuple[Rows, dict[str, int]]]:
    keys, values = (target.allocator.shards(node.operands[name].tensor) for name in ("keys", "values"))
    for (run, key_buffer), (_, value_buffer) in zip(keys, values, strict=True):
        yield run, {"keys": key_buffer, "values": value_buffer}

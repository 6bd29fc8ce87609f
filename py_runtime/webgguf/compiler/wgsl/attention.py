"""Rope, the cache writes that join it, and attention. A cache that is too large to bind is sharded by head."""

import math
from collections.abc import Iterator
from typing import Any

from webgguf.compiler.allocator import Rows
from webgguf.compiler.tiling import next_power_of_two
from webgguf.compiler.wgsl.target import Stored, Target
from webgguf.graph.ir import Node
from webgguf.program import Caps, Dispatch

QUERIES = 32  # in a tile of the prefill kernel
MATRIX_TEAMS = 4  # subgroups in a workgroup of the matrix kernel
SPLITS = 32  # 8 KV heads then make two workgroups for each of an H100's multiprocessors
MAX_SHARED_QUERIES = 1024  # elements; more would pass the default limit of shared memory
MAX_SHARED_TURNING = 768  # the same, for queries and a key that attention turns itself
FEWEST_SPLITS = 4
THREADS = 256  # of attention.wgsl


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
    """Also lowers `rope_attention`."""
    keys, (buffers, vectors) = node.operands["keys"], target.bind(node, skip=("keys", "values"))
    kv_heads, cells, head = keys.shape
    heads = node.outputs["y"].width // head
    group = heads // kv_heads
    listed = node.inputs["chosen"].width if "chosen" in node.inputs else 0
    tiled = node.attrs.get("consecutive") and not target.use.short
    splits = _splits_for(target.rows) if target.use.deep and not tiled else 1
    if splits > 1:
        buffers["partials"] = target.scratch("partials", target.rows, heads, splits, head + 4)
    common = {
        "head": head,
        "heads": heads,
        "listed": listed,
        "window": node.attrs["window"],
        "ring": node.attrs["ring"],
    }
    if "ahead" in node.inputs:
        common["sees_ahead"] = True
    for run, caches in _cache_shards(target, node):
        params = {"dtype": keys.dtype, "cells": cells, "group": group, "first": run.first, **common}
        params |= {"scale": node.attrs["scale"]}
        if tiled:
            params |= {"sinks": vectors["sinks"]} if "sinks" in vectors else {}
            yield _tiled(target, buffers | caches, run.length, params, may_round=keys.dtype != "f32")
        else:
            # Heads share a workgroup, and so their reads of the cache, only when there are enough to fill the device.
            sharing = (1, 2, 3, 4) if splits > 1 or (target.rows >= QUERIES and not target.use.short) else (1,)
            columns = next_power_of_two(max(head // 4, 4))
            most = MAX_SHARED_QUERIES // head
            if node.op == "rope_attention":
                params |= _rope_params(node, vectors)
                most = min(most, THREADS // columns - 1, max(1, MAX_SHARED_TURNING // head - 1))
            together = max(n for n in sharing if group % n == 0 and n <= most)
            params |= {"together": together, "splits": splits, "columns": columns}
            grid = run.length * group // together, splits, 1
            yield target.kernel("attention", buffers | caches, grid, sinks=vectors.get("sinks"), **params)
    if splits > 1:
        yield target.kernel("attention_merge", buffers, (heads, 1, 1), splits=splits, **common)


def _splits_for(rows: int) -> int:
    """Rows help to fill the device, and splits that get no keys still take time to start."""
    return min(SPLITS, max(FEWEST_SPLITS, 2 * SPLITS // rows))


def packed_attention(target: Target, node: Node) -> Iterator[Dispatch]:
    buffers, _ = target.bind(node)
    head = node.attrs["head_dim"]
    heads, kv_heads = (node.inputs[name].width // head for name in ("q", "keys"))
    params = {"dtype": "f32", "head": head, "heads": heads, "group": heads // kv_heads, "first": 0, **node.attrs}
    yield _tiled(target, buffers, kv_heads, params, may_round=True)


def _tiled(target: Target, buffers: dict[str, int], kv_heads: int, params: dict[str, Any], may_round: bool) -> Dispatch:
    caps, group = target.caps, params["group"]
    params = params | {"capacity": target.rows, "texts": "bounds" in buffers}
    if not (may_round and _on_matrix_units(caps, params["head"])):
        return target.kernel("attention_tiled", buffers, (kv_heads * group, 1, QUERIES), **params)
    side, together = caps.matrix_side, math.gcd(group, MATRIX_TEAMS)
    params |= {"side": side, "subgroup": caps.matrix_subgroup, "teams": MATRIX_TEAMS, "together": together}
    grid = kv_heads * group // together, 1, MATRIX_TEAMS // together * side
    return target.kernel("attention_matrix", buffers, grid, **params)


def _on_matrix_units(caps: Caps, head: int) -> bool:
    shared_bytes = 16 * (64 * (head // 8 + 1) + 14 * MATRIX_TEAMS * caps.matrix_side + 1)
    return bool(caps.matrix_side) and head % 32 == 0 and shared_bytes <= caps.max_shared_bytes


def _rope(target: Target, node: Node, caches: dict[str, int], heads: int, first_head: int, cache: Any) -> Dispatch:
    buffers, vectors = target.bind(node, skip=("keys", "values"))
    params = _rope_params(node, vectors) | {"width": node.inputs["x"].width}
    grid = heads + (2 * cache["heads"] if cache else 0), 1, 1
    return target.kernel("rope", buffers | caches, grid, heads=heads, first_head=first_head, cache=cache, **params)


def _rope_params(node: Node, vectors: dict[str, Stored]) -> dict[str, Any]:
    weights = {name: vectors.get(name) for name in ("turns", "factors", "x_norm", "k_norm")}
    return weights | node.attrs | {"pairs": node.inputs["turns"].width}


def _cache_shards(target: Target, node: Node) -> Iterator[tuple[Rows, dict[str, int]]]:
    keys, values = (target.allocator.shards(node.operands[name].tensor) for name in ("keys", "values"))
    for (run, key_buffer), (_, value_buffer) in zip(keys, values, strict=True):
        yield run, {"keys": key_buffer, "values": value_buffer}

"""Lowers nodes to dispatches of the kernels in shaders/. Sizes and offsets are baked into each variant."""

import struct
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

from webgguf.compiler.fuse import part_count
from webgguf.compiler.memory import ALIGNMENT, Memory, Rows
from webgguf.compiler.shaders import Shaders
from webgguf.compiler.tiling import SLICE, ceil_div, choose_tiling, next_power_of_two
from webgguf.graph.ir import Node, Tensor, Value
from webgguf.program import Call, Dispatch
from webgguf.step import PENALTY_WINDOW

THREADS = 64  # of the kernels in which a thread owns one element
FILL_GROUPS = 2048  # at most; their threads stride over the rest
ATTENTION_QUERIES = 32  # in a tile of the prefill kernel
ATTENTION_SPLITS = 32  # 8 KV heads then make two workgroups for each of an H100's multiprocessors


class Stored(NamedTuple):
    """Where a shader finds a weight: its type, and its planes' offsets in 16-byte words."""

    dtype: str
    planes: tuple[int, ...]


class Part(NamedTuple):
    """Rows `first` to `first + rows` of result `output`, which the workgroups from `start` on compute."""

    matrices: list[Stored]
    biases: list[Stored | None]
    output: str
    output_width: int
    first: int
    rows: int
    start: int


class View(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, value: Value) -> "View":
        return cls(value.dtype, value.shape, value.strides, value.offset)


class WgslLowerer:
    """Has one method an op, which yields that op's dispatches: one, or one a shard."""

    def __init__(self, memory: Memory, shaders: Shaders, rows: int, deep: bool = False) -> None:
        self.memory = memory
        self.kernel = shaders.dispatch
        self.caps = shaders.caps
        self.rows = rows
        self.deep = deep

    def lower(self, nodes: list[Node]) -> list[Dispatch | Call]:
        dispatches: list[Dispatch | Call] = []
        for node in self.memory.walk(nodes):
            lower_node: Callable[[Node], Iterator[Dispatch]] = getattr(self, node.op)
            dispatches += lower_node(node)
        return dispatches

    def get_rows(self, node: Node) -> Iterator[Dispatch]:
        table, (buffers, _) = node.inputs["table"], self._bind(node, skip=("table",))
        for first, rows in self.memory.runs([table.tensor]):
            buffers["matrices"], (stored,) = self._pack([Rows(table.tensor, first, rows)])
            grid = ceil_div(table.width, SLICE * THREADS), 1, 1
            params = {"table": stored, "first": first, "rows": rows, "index": View.of(node.inputs["index"])}
            yield self.kernel("get_rows", buffers, grid, threads=THREADS, width=table.width, **params)

    def fill(self, node: Node) -> Iterator[Dispatch]:
        target = node.outputs["target"]
        (bits,) = struct.unpack("<I", struct.pack("<f", node.attrs["value"]))
        slab = prod(target.tensor.shape[1:])
        for run, buffer in self.memory.shards(target.tensor):
            start = max(target.offset - run.first * slab, 0)
            end = min(target.offset + prod(target.shape) - run.first * slab, run.length * slab)
            if start < end:
                grid = min(ceil_div(end - start, THREADS), FILL_GROUPS), 1, 0
                params = {"dtype": target.dtype, "bits": bits, "start": start, "end": end}
                yield self.kernel("fill", {"destination": buffer}, grid, threads=THREADS, **params)

    def set_rows(self, node: Node) -> Iterator[Dispatch]:
        target, source, index = (View.of(node.operands[name]) for name in ("target", "source", "index"))
        buffers, _ = self._bind(node, skip=("target",))
        shards = self.memory.shards(node.outputs["target"].tensor)
        for run, buffers["destination"] in shards if prod(source.shape) else []:
            part = source
            if len(shards) > 1:  # only a cache is this large, and its heads are axis 1
                shape = (1, run.length, *source.shape[2:])
                part = source._replace(shape=shape, offset=source.offset + run.first * source.strides[1])
            grid = ceil_div(part.shape[3], THREADS), part.shape[0] * part.shape[1], 1
            params = {"target": target, "source": part, "index": index, **node.attrs}
            yield self.kernel("set_rows", buffers, grid, threads=THREADS, **params)

    def map(self, node: Node) -> Iterator[Dispatch]:
        buffers, vectors = self._bind(node)
        width = node.inputs["a"].width
        params = {"width": width, "vector": vectors.get("b"), **node.attrs}
        yield self.kernel("map", buffers, (ceil_div(width, THREADS), 1, 1), threads=THREADS, **params)

    def norm(self, node: Node) -> Iterator[Dispatch]:
        buffers, vectors = self._bind(node)
        span = node.inputs["weight"].width
        grid = node.inputs["x"].width // span, 1, 1
        yield self.kernel("norm", buffers, grid, threads=THREADS, span=span, **vectors, **node.attrs)

    def project(self, node: Node) -> Iterator[Dispatch]:
        parts = range(part_count(node))
        buffers, vectors = self._bind(node, skip=tuple(f"weight{part}" for part in parts))
        weights = [node.inputs[f"weight{part}"].tensor for part in parts]
        results = [list(parts)] if node.attrs.get("gated") else [[part] for part in parts]
        if self.memory.fits(weights):
            shards = [[(members, 0, weights[members[0]].shape[0]) for members in results]]
        else:
            shards = [[(ids, *run)] for ids in results for run in self.memory.runs([weights[i] for i in ids])]

        width = node.inputs["x"].width
        for shard in shards:
            runs = [Rows(weights[member], first, rows) for members, first, rows in shard for member in members]
            buffers["matrices"], stored = self._pack(runs)
            tiling = choose_tiling(self.caps, self.rows, width, sum(rows for *_, rows in shard), len(results[0]))
            placed, groups = [], 0
            for members, first, rows in shard:
                matrices, biases = [stored.pop(0) for _ in members], [vectors.get(f"bias{i}") for i in members]
                output = f"y{members[0]}"
                placed.append(Part(matrices, biases, output, node.outputs[output].width, first, rows, groups))
                groups += ceil_div(rows, tiling.outputs)
            yield self.kernel(
                tiling.kernel,
                buffers,
                (groups, 1, tiling.tokens),
                parts=placed,
                width=width,
                capacity=self.rows,
                outputs=tiling.outputs,
                tokens=tiling.tokens,
                norm=vectors.get("norm"),
                epsilon=node.attrs.get("epsilon"),
                residual="residual" in node.inputs,
                **tiling.params,
            )

    def rope(self, node: Node) -> Iterator[Dispatch]:
        heads = node.inputs["x"].width // node.attrs["head"]
        yield self._rope(node, {}, heads, first_head=0, cache=None)

    def rope_store(self, node: Node) -> Iterator[Dispatch]:
        keys = node.outputs["keys"]
        group = node.inputs["x"].width // node.inputs["k"].width
        for run, buffers in self._cache_shards(node):
            cache = {"dtype": keys.dtype, "cells": keys.shape[1], "all": keys.shape[0]}
            cache |= {"first": run.first, "heads": run.length}
            yield self._rope(node, buffers, run.length * group, run.first * group, cache)

    def attention(self, node: Node) -> Iterator[Dispatch]:
        keys, (buffers, _) = node.inputs["keys"], self._bind(node, skip=("keys", "values"))
        kv_heads, cells, head = keys.shape
        heads = node.inputs["q"].width // head
        group = heads // kv_heads
        splits = ATTENTION_SPLITS if self.deep and not node.attrs["consecutive"] else 1
        if splits > 1:
            partials = Tensor("partials", "f32", (self.rows, heads, splits, head + 4), "scratch")
            buffers["partials"] = self.memory.buffer(partials)
        sizes = {"head": head, "heads": heads}
        for run, caches in self._cache_shards(node):
            params = {"dtype": keys.dtype, "cells": cells, "group": group, "first": run.first, **sizes}
            params |= {"scale": node.attrs["scale"]}
            if node.attrs["consecutive"]:
                grid = run.length * group, 1, ATTENTION_QUERIES
                yield self.kernel("attention_tiled", buffers | caches, grid, capacity=self.rows, **params)
            else:
                # Heads share a workgroup, and so their reads of the cache, only when splits keep the device busy.
                together = max(n for n in (1, 2, 3, 4) if group % n == 0) if splits > 1 else 1
                params |= {"together": together, "splits": splits, "columns": next_power_of_two(max(head // 4, 4))}
                yield self.kernel("attention", buffers | caches, (run.length * group // together, splits, 1), **params)
        if splits > 1:
            yield self.kernel("attention_merge", buffers, (heads, 1, 1), splits=splits, **sizes)

    def sample(self, node: Node) -> Iterator[Dispatch]:
        buffers, _ = self._bind(node)
        vocabulary = node.outputs["logits"].width
        buffers["candidates"] = self.memory.buffer(Tensor("candidates", "i32", (self.rows, vocabulary), "scratch"))
        yield self.kernel("sample", buffers, (1, 1, 1), vocabulary=vocabulary, window=PENALTY_WINDOW)

    def advance(self, node: Node) -> Iterator[Dispatch]:
        yield self.kernel("advance", self._bind(node)[0], (1, 1, 1), **node.attrs)

    def _rope(self, node: Node, caches: dict[str, int], heads: int, first_head: int, cache: Any) -> Dispatch:
        buffers, vectors = self._bind(node, skip=("keys", "values"))
        params = {"factors": None, "x_norm": None, "k_norm": None, **vectors, **node.attrs}
        params |= {"width": node.inputs["x"].width, "pairs": node.inputs["turns"].width}
        grid = heads + (2 * cache["heads"] if cache else 0), 1, 1
        return self.kernel("rope", buffers | caches, grid, heads=heads, first_head=first_head, cache=cache, **params)

    def _cache_shards(self, node: Node) -> Iterator[tuple[Rows, dict[str, int]]]:
        keys, values = (self.memory.shards(node.operands[name].tensor) for name in ("keys", "values"))
        for (run, key_buffer), (_, value_buffer) in zip(keys, values, strict=True):
            yield run, {"keys": key_buffer, "values": value_buffer}

    def _bind(self, node: Node, skip: tuple[str, ...] = ()) -> tuple[dict[str, int], dict[str, Stored]]:
        """The node's buffers by operand name. Its small weights share the binding `vectors`, and are located too."""
        operands = {name: value.tensor for name, value in node.operands.items() if name not in skip}
        vectors = {name: tensor for name, tensor in operands.items() if tensor.role == "weights"}
        buffers = {name: self.memory.buffer(tensor) for name, tensor in operands.items() if name not in vectors}
        if not vectors:
            return buffers, {}
        buffers["vectors"], stored = self._pack([Rows.all_of(tensor) for tensor in vectors.values()])
        return buffers, dict(zip(vectors, stored, strict=True))

    def _pack(self, members: list[Rows]) -> tuple[int, list[Stored]]:
        pack = self.memory.pack(tuple(members))
        return pack.buffer, [
            Stored(rows.tensor.dtype, tuple(offset // ALIGNMENT for offset in planes))
            for rows, planes in zip(members, pack.planes, strict=True)
        ]

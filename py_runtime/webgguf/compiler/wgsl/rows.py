"""The ops that move rows in and out of tensors which may be sharded."""

import struct
from collections.abc import Iterator
from math import prod

from webgguf.compiler.allocator import Rows
from webgguf.compiler.grids import grids_of
from webgguf.compiler.tiling import SLICE, ceil_div
from webgguf.compiler.wgsl.target import THREADS, Target, View
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ir import Node
from webgguf.program import Dispatch

STRIDING_GROUPS = 2048  # at most; their threads stride over the rest


def get_rows(target: Target, node: Node) -> Iterator[Dispatch]:
    table, (buffers, _) = node.inputs["table"], target.bind(node, skip=("table",))
    period = table.shape[0] if node.attrs["cyclic"] else 0
    for first, rows in target.allocator.runs([table.tensor]):
        buffers["matrices"], (stored,) = target.pack([Rows(table.tensor, first, rows)])
        grid = ceil_div(table.width, SLICE * THREADS), 1, 1
        params = {"table": stored, "first": first, "rows": rows, "index": View.of(node.inputs["index"])}
        params["grids"] = grids_of([table.dtype])
        yield target.kernel("get_rows", buffers, grid, threads=THREADS, width=table.width, period=period, **params)


def fill(target: Target, node: Node) -> Iterator[Dispatch]:
    view = node.outputs["target"]
    (bits,) = struct.unpack("<I", struct.pack("<f", node.attrs["value"]))
    dtype = "f16" if view.dtype == "q8_0" else view.dtype  # such a cache is only ever cleared
    slab = prod(view.tensor.shape[1:])
    for run, buffer in target.allocator.shards(view.tensor):
        start = max(view.offset - run.first * slab, 0)
        end = min(view.offset + prod(view.shape) - run.first * slab, run.length * slab)
        if start < end:
            if dtype != view.dtype:
                start, end = (FORMATS[view.dtype].bytes_for(at) // 2 for at in (start, end))
            grid = min(ceil_div(end - start, THREADS), STRIDING_GROUPS), 1, 0
            params = {"dtype": dtype, "bits": bits, "start": start, "end": end}
            yield target.kernel("fill", {"destination": buffer}, grid, threads=THREADS, **params)


def copy(target: Target, node: Node) -> Iterator[Dispatch]:
    view, (buffers, _) = node.outputs["target"], target.bind(node, skip=("source", "target"))
    heads, sequences, elements = view.shape
    pairs = FORMATS[view.dtype].bytes_for(elements) // 2
    for index, (shard, buffers["destination"]) in enumerate(target.allocator.shards(view.tensor)):
        if source := node.inputs.get("source"):
            buffers["source"] = target.allocator.shards(source.tensor)[index][1]
        runs = heads * shard.length // view.tensor.shape[0]
        # A lone sequence's runs touch, and two that shared a word would race for it.
        runs, run = (1, pairs * runs) if sequences == 1 else (runs, pairs)
        grid = min(ceil_div(run, 2 * THREADS), ceil_div(STRIDING_GROUPS, runs)), runs, 0
        params = {"run": run, "sequences": sequences, "cleared": not source, **node.attrs}
        yield target.kernel("copy", buffers, grid, threads=THREADS, **params)


def set_rows(target: Target, node: Node) -> Iterator[Dispatch]:
    view, source, index = (View.of(node.operands[name]) for name in ("target", "source", "index"))
    buffers, _ = target.bind(node, skip=("target",))
    shards = target.allocator.shards(node.outputs["target"].tensor)
    for run, buffers["destination"] in shards if prod(source.shape) else []:
        part = source
        if len(shards) > 1:  # only a cache is this large, and its heads are axis 1
            shape = (1, run.length, *source.shape[2:])
            part = source._replace(shape=shape, offset=source.offset + run.first * source.strides[1])
        block = FORMATS[view.dtype].block  # only a cache is quantised
        grid = ceil_div(part.shape[3], block * THREADS), part.shape[0] * part.shape[1], 1
        params = {"target": view, "source": part, "index": index, **node.attrs}
        yield target.kernel("set_rows_q8_0" if block > 1 else "set_rows", buffers, grid, threads=THREADS, **params)

"""The fused matmul. Weights that are too large to bind are sharded by rows, or a stack of them by experts."""

from collections.abc import Iterator
from typing import NamedTuple

from webgguf.compiler.fuse import is_stacked, part_count
from webgguf.compiler.memory import Rows
from webgguf.compiler.tiling import SLICE, ceil_div, choose_tiling
from webgguf.compiler.wgsl.target import Stored, Target
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ir import Node
from webgguf.program import Dispatch


class Part(NamedTuple):
    """Rows `first` to `first + rows` of result `output`, which the workgroups from `start` on compute."""

    matrices: list[Stored]
    biases: list[Stored | None]
    output: str
    output_width: int
    first: int
    rows: int
    start: int


class Stack(NamedTuple):
    """A token makes `products` products. This shard has the matrices of `experts` experts, from `first` on."""

    lookup: str  # of a workgroup's expert: "tiles" sorted by expert_tiles.wgsl, "ids" of one token, or "" for in turn
    products: int
    shared_input: bool
    first: int
    experts: int


def project(target: Target, node: Node) -> Iterator[Dispatch]:
    parts = range(part_count(node))
    buffers, vectors = target.bind(node, skip=tuple(f"weight{part}" for part in parts))
    weights = [node.inputs[f"weight{part}"].tensor for part in parts]
    results = [list(parts)] if "function" in node.attrs else [[part] for part in parts]
    if target.memory.fits(weights):
        shards = [[(members, 0, weights[members[0]].shape[0]) for members in results]]
    else:
        shards = [[(ids, *run)] for ids in results for run in target.memory.runs([weights[i] for i in ids])]

    width, stacked, routed = weights[0].shape[-1], is_stacked(node), "ids" in node.inputs
    products = node.outputs["y0"].width // weights[0].shape[1] if stacked else 1
    lookup = "" if not routed else "tiles" if target.rows > 1 else "ids"
    quantized = all(FORMATS[weight.dtype].block > 1 for weight in weights)
    for shard in shards:
        runs = [Rows(weights[member], first, rows) for members, first, rows in shard for member in members]
        buffers["matrices"], stored = target.pack(runs)
        stack = Stack(lookup, products, node.inputs["x"].width == width, *shard[0][1:]) if stacked else None
        spans = [(members, 0, weights[members[0]].shape[1]) for members, _, _ in shard] if stacked else shard
        outputs = products * sum(rows for *_, rows in spans)
        sizes = width, outputs, len(results[0])
        tiling = choose_tiling(target.caps, target.rows, *sizes, routed, quantized, target.stepping)
        placed, groups = [], 0
        for members, first, rows in spans:
            matrices, biases = [stored.pop(0) for _ in members], [vectors.get(f"bias{i}") for i in members]
            output = f"y{members[0]}"
            placed.append(Part(matrices, biases, output, node.outputs[output].width // products, first, rows, groups))
            groups += ceil_div(rows, tiling.outputs)

        if tiling.staging and "staged" not in buffers:
            yield stage_x(target, node, buffers, vectors.get("norm"), tiling.staging)
        grid = groups, products, tiling.tokens
        if lookup == "tiles":
            experts, pairs = weights[0].shape[0], target.rows * products
            grid = groups, min(experts, pairs) + pairs // tiling.tokens, 0
            if "tiles" not in buffers:
                buffers["tiles"] = target.scratch("tiles", grid[1], 1 + tiling.tokens)
                counts = {"experts": experts, "products": products, "tiles": grid[1], "tokens": tiling.tokens}
                yield target.kernel("expert_tiles", buffers, (1, 1, 1), **counts)
        yield target.kernel(
            tiling.kernel,
            buffers,
            grid,
            parts=placed,
            stack=stack,
            width=width,
            capacity=target.rows * products,
            outputs=tiling.outputs,
            tokens=tiling.tokens,
            staging=tiling.staging,
            norm=None if tiling.staging else vectors.get("norm"),
            branch_norm=vectors.get("branch_norm"),
            residual="residual" in node.inputs,
            **node.attrs,
            **tiling.params,
        )


def stage_x(target: Target, node: Node, buffers: dict[str, int], norm: Stored | None, form: str) -> Dispatch:
    """Adds the buffers that it fills to `buffers`."""
    width = node.inputs["weight0"].width
    inputs = node.inputs["x"].width // width
    slices = target.rows * inputs * width // SLICE
    buffers["staged"] = target.scratch("staged", slices, {"int8": 8, "f16": 16}[form])
    buffers["scales"] = target.scratch("scales", slices, 4)
    params = {"form": form, "rows": target.rows * inputs, "width": width, "epsilon": node.attrs.get("epsilon")}
    return target.kernel("stage_x", buffers, (inputs, 1, 1), norm=norm, **params)

"""The fused matmul. Weights that are too large to bind are sharded by rows, or a stack of them by experts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from webgguf.compiler.allocator import Rows
from webgguf.compiler.fuse import is_stacked, part_count
from webgguf.compiler.grids import grid_bytes, grids_of
from webgguf.compiler.tiling import SLICE, Product, Tiling, ceil_div, choose_tiling, next_power_of_two
from webgguf.compiler.wgsl.target import THREADS, Stored, Target
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ir import Node, Tensor
from webgguf.graph.ops import MAX_PARTS
from webgguf.program import Dispatch


class Span(NamedTuple):
    """A run of the leading axis of the weights that make one result: one matrix, or a gate and an up."""

    members: list[int]
    first: int
    length: int


class TensorScale(NamedTuple):
    stored: Stored
    length: int  # 1, or the count of experts


class Update(NamedTuple):
    """An adapter's term: `rank` columns of `low` from `first` on, times a matrix that has `outputs` columns."""

    up: Stored
    first: int
    rank: int
    outputs: int
    low_width: int


class Part(NamedTuple):
    """Rows `first` to `first + rows` of result `output`, which `groups` workgroups from `start` on compute."""

    matrices: list[Stored]
    tensor_scales: list[TensorScale | None]
    biases: list[Stored | None]
    updates: list[Update | None]
    output: str
    output_width: int
    first: int
    rows: int
    start: int
    groups: int


class Mix(NamedTuple):
    """The parts whose matrices have the same formats, and so share their code."""

    formats: tuple[str, ...]
    parts: list[Part]


class Stack(NamedTuple):
    """A token makes `products` products. This shard has the matrices of `experts` experts, from `first` on.

    Row y of the grid has `stride` places from `y * stride` on: `header` that name its expert, and then its products.
    """

    lookup: Literal["tiles", "ids", ""]  # the binding that names the expert; without one, it is y
    stride: int
    header: int
    products: int
    shared_input: bool
    first: int
    experts: int


def project(target: Target, node: Node) -> Iterator[Dispatch]:
    names = tuple(f"weight{part}" for part in range(part_count(node)))
    buffers, vectors = target.bind(node, skip=names)
    if lows := [buffer for name, buffer in buffers.items() if name.startswith("low")]:  # views of one tensor
        buffers["low"] = lows[0]
    weights = [node.inputs[name].tensor for name in names]
    width, stacked, routed = weights[0].shape[-1], is_stacked(node), "ids" in node.inputs
    products = node.outputs["y0"].width // weights[0].shape[1] if stacked else 1
    formats = frozenset(weight.dtype for weight in weights)
    for shard in shards_of(target, weights, gated="function" in node.attrs):
        runs = [Rows(weights[member], span.first, span.length) for span in shard for member in span.members]
        buffers["matrices"], stored = target.pack(runs)
        spans = [Span(span.members, 0, weights[span.members[0]].shape[1]) for span in shard] if stacked else shard
        outputs, experts = sum(span.length for span in spans), weights[0].shape[0] if routed else 0
        product = Product(target.use.likely_rows, width, outputs, len(shard[0].members), products, experts, formats)
        step = target.use.kind == "step"
        tiling = choose_tiling(target.caps, product, step or target.use.short, step)
        if lows and tiling.staging and len(shard) == MAX_PARTS:  # staged input would pass the limit of 8 bindings
            tiling = choose_tiling(replace(target.caps, packed_dot=False, matrix_side=0), product, step, step)
        parts = parts_of(node, spans, stored, vectors, products, tiling)
        stack = stack_of(target, node, shard[0], products, tiling) if stacked else None

        if tiling.staging and "staged" not in buffers:
            if tiling.staging == "int16":
                yield stage_held(target, node, buffers, vectors.get("norm"))
            else:
                yield stage_x(target, node, buffers, vectors.get("norm"), tiling.staging)
        grid = parts[-1].start + parts[-1].groups, products, tiling.tokens
        if stack and stack.lookup == "tiles":
            pairs = target.rows * products
            grid = grid[0], min(experts, pairs) + pairs // tiling.tokens, 0
            if "tiles" not in buffers:
                buffers["tiles"] = target.scratch("tiles", grid[1], stack.stride)
                counts = {"experts": experts, "products": products, "tiles": grid[1], "tokens": tiling.tokens}
                yield target.kernel("expert_tiles", buffers, (1, 1, 1), **counts)
        norm = None if tiling.staging else vectors.get("norm")
        yield target.kernel(
            tiling.kernel,
            buffers,
            grid,
            parts=parts,
            mixes=mixes_of(parts),
            **decoding(target, stored, tiling),
            stack=stack,
            width=width,
            capacity=target.rows * products,
            outputs=tiling.outputs,
            tokens=tiling.tokens,
            staging=tiling.staging,
            norm=norm,
            branch_norm=vectors.get("branch_norm"),
            has_vectors=bool(norm) or any(any([*part.tensor_scales, *part.biases]) for part in parts) or bool(lows),
            adapter=next((update for part in parts for update in part.updates if update), None),
            gains=node.inputs["gains"].width if "gains" in node.inputs else 0,
            in_quads=tiling.staging == "f16"
            and not any(n % 4 for p in parts for n in (p.first, p.rows, p.output_width)),
            residual="residual" in node.inputs,
            **node.attrs,
            **tiling.params,
        )


def decoding(target: Target, stored: list[Stored], tiling: Tiling) -> dict[str, Any]:
    """What a kernel is told of its matrices' formats. Only a step is short enough to feel the wait for a grid."""
    dtypes = list(dict.fromkeys(matrix.dtype for matrix in stored))
    room = target.caps.max_shared_bytes - tiling.shared_bytes if tiling.kernel == "matvec_held" else 0
    return {
        "dtypes": dtypes,
        "halved": [dtype for dtype in dtypes if FORMATS[dtype].span < SLICE],
        "grids": grids_of(dtypes),
        "shares_grids": 0 < grid_bytes(dtypes) < room,
    }


def shards_of(target: Target, weights: list[Tensor], gated: bool) -> list[list[Span]]:
    """A shard is one dispatch, with its weights in one buffer."""
    indices = range(len(weights))
    results = [list(indices)] if gated else [[index] for index in indices]
    if target.allocator.fits(weights):
        return [[Span(members, 0, weights[members[0]].shape[0]) for members in results]]
    return [
        [Span(members, first, length)]
        for members in results
        for first, length in target.allocator.runs([weights[member] for member in members])
    ]


def parts_of(
    node: Node, spans: list[Span], stored: list[Stored], vectors: dict[str, Stored], products: int, tiling: Tiling
) -> list[Part]:
    parts, matrices, start = [], iter(stored), 0
    for members, first, rows in spans:
        output, groups = f"y{members[0]}", ceil_div(rows, tiling.outputs)
        own, biases = [next(matrices) for _ in members], [vectors.get(f"bias{member}") for member in members]
        names = (f"tensor_scale{member}" for member in members)
        scales = [TensorScale(vectors[name], node.inputs[name].width) if name in vectors else None for name in names]
        width = node.outputs[output].width // products
        updates = [update_of(node, member, vectors) for member in members]
        parts.append(Part(own, scales, biases, updates, output, width, first, rows, start, groups))
        start += groups
    return parts


def update_of(node: Node, part: int, vectors: dict[str, Stored]) -> Update | None:
    if not (low := node.inputs.get(f"low{part}")):
        return None
    return Update(vectors[f"up{part}"], low.offset, low.width, node.inputs[f"weight{part}"].shape[0], low.strides[0])


def mixes_of(parts: list[Part]) -> list[Mix]:
    mixes: dict[tuple[str, ...], Mix] = {}
    for part in parts:
        formats = tuple(matrix.dtype for matrix in part.matrices)
        mixes.setdefault(formats, Mix(formats, [])).parts.append(part)
    return list(mixes.values())


def stack_of(target: Target, node: Node, experts: Span, products: int, tiling: Tiling) -> Stack:
    shared_input = node.inputs["x"].width == node.inputs["weight0"].width
    shape = products, shared_input, experts.first, experts.length
    if "ids" not in node.inputs:  # each matrix in turn, for every token
        return Stack("", ceil_div(target.rows, tiling.tokens) * tiling.tokens, 0, *shape)
    if tiling.tokens == 1:
        return Stack("ids", 1, 0, *shape)
    return Stack("tiles", 1 + tiling.tokens, 1, *shape)  # as expert_tiles.wgsl sorts them


def stage_x(target: Target, node: Node, buffers: dict[str, int], norm: Stored | None, form: str) -> Dispatch:
    """Adds the buffers that it fills to `buffers`."""
    width = node.inputs["weight0"].width
    inputs = node.inputs["x"].width // width
    rows, runs = target.rows * inputs, width // (SLICE if form == "int8" else 8)
    buffers["staged"] = target.scratch("staged", rows, width // (4 if form == "int8" else 2))
    buffers["scales"] = target.scratch("scales", rows, runs if form == "int8" else 1, 4)
    params = {"form": form, "width": width, "epsilon": node.attrs.get("epsilon"), "norm": norm}
    params |= {"threads": min(256, max(32, next_power_of_two(runs))), "rows": rows if form == "int8" else 0}
    return target.kernel("stage_x", buffers, (inputs, 1, 1), **params)


def stage_held(target: Target, node: Node, buffers: dict[str, int], norm: Stored | None) -> Dispatch:
    """Adds the buffers that it fills to `buffers`."""
    width = node.inputs["weight0"].width
    inputs, slices = node.inputs["x"].width // width, width // SLICE
    buffers["staged"] = target.scratch("staged", target.rows * inputs, width // 2)
    buffers["scales"] = target.scratch("scales", target.rows * inputs, slices, 2)
    grid = ceil_div(4 * slices, THREADS), inputs, 1
    return target.kernel("stage_held", buffers, grid, threads=THREADS, width=width, norm=norm)

"""Lowers fused nodes to instructions for the C core, and sizes the space that it works in."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from webgguf.compiler.allocator import Allocator, aligned
from webgguf.compiler.calls import lower_to_calls
from webgguf.compiler.core_sizes import (
    CANDIDATE_BYTES,
    CANDIDATE_LISTS,
    CHUNK,
    PANEL,
    QUANTIZED_BYTES,
    QUERIES,
    REMAINDER_BYTES,
    SLICE,
    SPANS,
    WIDEST,
)
from webgguf.compiler.encoding import encode
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ir import Node
from webgguf.program import Buffer, Call, Caps, Instruction, Operand, Program


class Space(NamedTuple):
    """The bytes that an instruction works in."""

    shared: int = 0
    own: int = 0  # of each thread


class CoreLowerer:
    """Buffer 0 is space that the threads share, and buffer `1 + i` is thread i's own."""

    def __init__(self, program: Program, caps: Caps) -> None:
        self._program = program
        self._threads, self._is_sycl = caps.threads, caps.language == "sycl"
        # The core reorders in place, as `prepare` tells it.
        self._allocator = Allocator(program, caps.max_binding_bytes, reorder=False)
        self._matrices: set[int] = set()
        program.buffers += [Buffer("workspace", 16, "scratch")] * (1 + caps.threads)

    def lower(self, nodes: list[Node]) -> list[Instruction]:
        calls, precise = lower_to_calls(nodes, self._allocator), first_layer_products(nodes)
        calls = [respelled(call, node in precise) for node, call in zip(nodes, calls, strict=True)]
        for call in calls:
            self._reserve(space_for(call, self._is_sycl))
            for operand in call.operands.values():
                if self._program.buffers[operand.buffer].role == "weights" and len(operand.shape) > 1:
                    self._interleave(operand)
        return [encode(call) for call in calls]

    def _interleave(self, matrix: Operand) -> None:
        if matrix.buffer in self._matrices:
            return
        self._matrices.add(matrix.buffer)
        form, rows, width = FORMATS[matrix.dtype], prod(matrix.shape[:-1]), matrix.shape[-1]
        self._grow(matrix.buffer, form.bytes_for(rounded_up(rows, PANEL) * width))
        self._reserve(Space(own=form.bytes_for(PANEL * width)))
        layout = {"block": form.block, "fields": tuple(size for _, size in form.fields)}
        self._program.prepare.append(encode(Call("interleave", {"matrix": matrix}, layout)))

    def _reserve(self, space: Space) -> None:
        self._grow(0, space.shared)
        if space.own > self._program.buffers[1].size:
            for thread in range(self._threads):
                self._grow(1 + thread, space.own)

    def _grow(self, index: int, size: int) -> None:
        buffers = self._program.buffers
        if size > buffers[index].size:
            buffers[index] = replace(buffers[index], size=aligned(size))


def first_layer_products(nodes: list[Node]) -> set[Node]:
    """Rounding their activations once can be most of a decoder's KL. An encoder is close enough without a second."""
    if any(node.op == "packed_attention" for node in nodes):
        return set()
    return {node for node in nodes if node.op == "project" and node.inputs["weight0"].tensor.name.startswith("blk.0.")}


def respelled(call: Call, precise: bool) -> Call:
    if call.op == "project":
        op = "project_id" if len(call.operands["weight0"].shape) == 3 else "project"
        return replace(call, op=op, attrs=call.attrs | {"passes": 2 if precise else 1})
    if call.op == "attention":
        # A few rows need spans to keep the threads busy. Many do not, and their partial results would be large.
        return replace(call, attrs=call.attrs | {"spans": SPANS if call.operands["q"].shape[0] <= SPANS else 1})
    return replace(call, op="rope") if call.op == "rope_store" else call


def space_for(call: Call, is_sycl: bool) -> Space:
    if call.op == "project":
        rows, width = call.operands["x"].shape
        staged = _staged_bytes(width, call.attrs["passes"])
        return Space(rows * staged, staged)
    if call.op == "project_id":
        (experts, outputs, width), (rows, results) = call.operands["weight0"].shape, call.operands["y0"].shape
        pairs = rows * results // outputs
        return Space(pairs * _staged_bytes(width, call.attrs["passes"]), 4 * (experts + 1 + pairs) + 12 * pairs)
    if call.op == "attention":
        (rows, width), head = call.operands["q"].shape, call.operands["keys"].shape[-1]
        if call.attrs["consecutive"]:
            return Space(own=_tile_bytes(head))
        partial_results = rows * width // head * call.attrs["spans"]
        return Space(partial_results * 4 * (WIDEST + rounded_up(head, WIDEST)), 2 * _chunk_bytes(head))
    if call.op == "packed_attention":
        return Space(own=_tile_bytes(call.attrs["head_dim"]))
    if call.op == "sample":
        rows, vocabulary = call.operands["logits"].shape
        return Space(shared=vocabulary * (4 * rows if is_sycl else min(rows, CANDIDATE_LISTS) * CANDIDATE_BYTES))
    return Space()


def _chunk_bytes(head: int) -> int:
    return 4 * CHUNK * rounded_up(head, WIDEST)


def _tile_bytes(head: int) -> int:
    return 2 * 4 * QUERIES * head + _chunk_bytes(head)


def _staged_bytes(width: int, passes: int) -> int:
    """Of one row of a product's input."""
    slices = width // SLICE
    return 4 * width + passes * slices * QUANTIZED_BYTES + 4 + slices // 2 * REMAINDER_BYTES


def rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple

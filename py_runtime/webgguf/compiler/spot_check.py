"""One node of each kind in a model, on seeded operands, as a Program for a GPU and another for the C core.

The GPU's nodes keep their sizes, so their kernels are the very ones that the model runs. But only the first `ROWS` rows
of each matrix are filled and compared, and the C core gets just those, which keeps a large model as cheap as a small.
"""

import random
from dataclasses import replace
from functools import cache
from math import prod
from typing import NamedTuple

from webgguf.compiler import compile_program
from webgguf.compiler.fuse import fuse, is_stacked, prune
from webgguf.gguf.formats import FORMATS
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node, Tensor, Value, constant
from webgguf.program import Caps, Program, Upload
from webgguf.step import PATCH_PORTS

ROWS = 32
TOKENS = 128  # that the operands have room for, which is the most that one tile writes
SPACING = 1 << 40  # between weights' offsets until they are placed, so that an upload tells whose it is
STEP_STATE = frozenset(("batch", "history", "settings", "bounds", "segments", "pooled_rows", *PATCH_PORTS))

# A number's top byte has its sign and most of its exponent, so fixing that bounds what random bytes can mean.
SMALL_TOP = {"f32": 0x3D, "bf16": 0x3D, "f16": 0x2C}  # about 0.07
UNIT_TOP, SCALE_TOP, MXFP4_EXPONENT, FP8_SCALE = 0x3F, 0x1C, 120, 6


class Operand(NamedTuple):
    """Its `width` columns are `runs` equal runs, of which each one's first `kept` are on both devices."""

    port: str
    op: str
    dtype: str
    width: int
    runs: int
    kept: int

    def row_width(self, narrow: bool) -> int:
        return self.runs * self.kept if narrow else self.width


class Weight(NamedTuple):
    tensor: Tensor  # at a multiple of SPACING
    rows: int  # of each matrix, that are filled
    offset: int  # in the file


class SpotCheck:
    def __init__(self, entries: dict[str, Entry], state: frozenset[str]) -> None:
        """`state` names the caches and rings, which the nodes share as they do in the model."""
        self.file = bytearray()
        self.inputs: dict[str, list[Operand]] = {name: [] for name in entries}
        self.outputs: dict[str, list[Operand]] = {name: [] for name in entries}
        self._lasting = state | STEP_STATE
        self._weights: dict[Tensor, Weight] = {}
        self._narrow_weights: dict[Tensor, Tensor] = {}
        self._entries: dict[bool, dict[str, Entry]] = {False: {}, True: {}}
        for name, entry in entries.items():
            made: dict[Tensor, Operand] = {}
            fused = prune(fuse([node for part in entry.parts for node in part.nodes]))
            within = turned_queries(fused) if entry.rows == 1 else set()
            placed = [(node, self._operands(name, node, made, within)) for node in exemplars(fused, within)]
            for narrow, side in self._entries.items():
                ports: dict[str, Tensor] = {}
                copies = (self._copy(node, operands, ports, entry.rows, narrow) for node, operands in placed)
                side[name] = replace(entry, parts=(Graph(entry.rows, name, copies),))

    def gpu_program(self, caps: Caps) -> Program:
        program = self._compile(caps, narrow=False)
        program.deferred.clear()
        program.upcoming.clear()
        return program

    def core_program(self, caps: Caps) -> Program:
        return self._compile(caps, narrow=True)

    def _compile(self, caps: Caps, narrow: bool) -> Program:
        program = compile_program(self._entries[narrow], caps, fused=False)
        weights, placed = list(self._weights.values()), []
        for upload in program.uploads:
            index, start = divmod(upload.file_offset, SPACING)
            placed += filled_part(upload, start, weights[index])
        program.uploads = placed
        return program

    def _operands(self, entry: str, node: Node, made: dict[Tensor, Operand], within: set[Tensor]) -> dict[str, Operand]:
        """Its activations. Whole numbers come from the node that made them, and the rest are seeded."""
        operands = {}
        for name, value in node.operands.items():
            tensor = value.tensor
            if tensor.role == "weights" or tensor.name in self._lasting or tensor in within:
                continue
            if tensor.dtype == "i32" and name in node.inputs:
                operands[name] = made[tensor]
                continue
            runs, kept = 1, tensor.shape[-1]
            if node.op == "project" and name != "x":
                rows = node.inputs[f"weight{name[1:] if name in node.outputs else 0}"].shape[-2]
                runs, kept = kept // rows, min(rows, ROWS)
            port = f"{entry}.{len(self.inputs[entry])}.{len(self.outputs[entry])}"
            operand = operands[name] = made[tensor] = Operand(port, node.op, tensor.dtype, tensor.shape[-1], runs, kept)
            is_read = name in node.inputs or name == "logits"  # `sample` changes them in place
            (self.inputs if is_read else self.outputs)[entry].append(operand)
        return operands

    def _copy(
        self, node: Node, operands: dict[str, Operand], ports: dict[str, Tensor], rows: int, narrow: bool
    ) -> Node:
        rows = min(rows, TOKENS)

        def copy(name: str, value: Value) -> Value:
            if value.tensor.role == "weights":
                return self._weight(node, name, value, narrow)
            if operand := operands.get(name):
                tensor = Tensor(operand.port, operand.dtype, (rows, operand.row_width(narrow)), "state")
                tensor = ports.setdefault(operand.port, tensor)
                value = replace(value, tensor=tensor) if tensor.shape[1] == operand.width else tensor.whole(0)
            shape = tuple(rows if axis == value.row_axis else size for axis, size in enumerate(value.shape))
            return replace(value, shape=shape)

        inputs, outputs = ({name: copy(name, v) for name, v in side.items()} for side in (node.inputs, node.outputs))
        return Node(node.op, inputs, outputs, node.attrs)

    def _weight(self, node: Node, name: str, value: Value, narrow: bool) -> Value:
        real = value.tensor
        if real.words is not None:
            return value
        if is_stacked(node) and name.startswith("bias"):
            experts, rows, _ = node.inputs["weight0"].shape
            return expert_biases(experts, min(rows, ROWS) if narrow else rows)
        if real not in self._weights:
            self._weights[real] = self._seed(real, whole=bool(node.attrs.get("cyclic")))
        tensor, rows, _ = self._weights[real]
        if not narrow:
            return tensor.whole()
        if real not in self._narrow_weights:
            shape = tensor.shape
            if len(shape) > 1:
                shape = (*shape[:-2], rows, shape[-1])
            elif node.op == "project" and name.startswith("bias"):
                shape = (min(shape[0], ROWS),)
            self._narrow_weights[real] = replace(tensor, shape=shape, interleave=tensor.interleave and (rows, 1))
        return self._narrow_weights[real].whole()

    def _seed(self, real: Tensor, whole: bool) -> Weight:
        """Each matrix of a stack starts one row after the last, so they differ and yet take little room."""
        *stack, rows, width = real.shape if len(real.shape) > 1 else (1, *real.shape)
        filled = rows if whole else min(rows, ROWS)
        tensor = replace(real, file_offset=len(self._weights) * SPACING, interleave=(rows, 1) if stack else None)
        self.file += bytes(-len(self.file) % 32)
        weight = Weight(tensor, filled, len(self.file))
        self.file += random_weights(real.dtype, (filled + prod(stack)) * width, len(real.shape) > 1, len(self.file))
        return weight


@cache
def expert_biases(experts: int, rows: int) -> Value:
    """Each expert's begin alike, however many rows it has."""
    return constant("bias", [(expert + row) % 8 / 8 for expert in range(experts) for row in range(rows)])


def turned_queries(nodes: list[Node]) -> set[Tensor]:
    """For one token they stay within a GPU's kernel, so they pass from node to node as they do in the model."""
    return {node.outputs["y"].tensor for node in nodes if node.op == "rope_store"}


def exemplars(nodes: list[Node], within: set[Tensor]) -> list[Node]:
    """The first node of each op, sizes and types, with those that make its whole numbers and its inputs `within`."""
    firsts: dict[object, Node] = {}
    for node in nodes:
        operands = tuple((name, value.dtype, value.shape) for name, value in node.operands.items())
        firsts.setdefault((node.op, operands, tuple(node.attrs.items())), node)
    chosen, wanted = set(firsts.values()), set()
    turned = {value.tensor for node in chosen for value in node.outputs.values()} & within
    chosen |= {node for node in nodes if any(value.tensor in turned for value in node.inputs.values())}
    for node in reversed(nodes):
        if node in chosen or any(value.tensor in wanted for value in node.outputs.values()):
            chosen.add(node)
            wanted |= {value.tensor for value in node.inputs.values() if value.dtype == "i32" or value.tensor in within}
    return [node for node in nodes if node in chosen]


def filled_part(upload: Upload, start: int, weight: Weight) -> list[Upload]:
    """`start` is within the weight. A later shard of a matrix has no filled rows."""
    tensor = weight.tensor
    if start and not tensor.interleave:
        return []
    blocks = weight.rows * tensor.shape[-1] // FORMATS[tensor.dtype].block
    return [replace(upload, file_offset=weight.offset + start, blocks=min(upload.blocks, blocks))]


def random_weights(dtype: str, count: int, signed: bool, seed: int) -> bytearray:
    form = FORMATS[dtype]
    data = bytearray(random.Random(seed).randbytes(form.bytes_for(count)))
    if dtype in SMALL_TOP:
        fix_bytes(data, form.block_bytes - 1, form.block_bytes, SMALL_TOP[dtype], signed)
    elif dtype == "i32":  # a table of experts, which names the first
        return bytearray(len(data))
    for (name, _), start in zip(form.fields, form.field_starts, strict=True):
        if name == "exponent":
            fix_bytes(data, start, form.block_bytes, MXFP4_EXPONENT, signed=False)
        elif name == "fp8_scales":
            for byte in range(4):
                fix_bytes(data, start + byte, form.block_bytes, FP8_SCALE + byte, signed=False)
        elif name == "scale_nibbles":  # the high byte of IQ1_M's f16 is the top nibbles of its last two half words
            fix_bytes(data, start + 5, form.block_bytes, SCALE_TOP << 4 & 0xFF, signed=False)
            fix_bytes(data, start + 7, form.block_bytes, SCALE_TOP, signed=True)
        elif name.startswith("scale"):
            for half in range(2 if name == "scale_min" else 1):
                fix_bytes(data, start + 2 * half + 1, form.block_bytes, SCALE_TOP, signed=True)
    return data


def random_rows(operand: Operand, rows: int, narrow: bool) -> bytes:
    """Numbers from 0.5 to 2, of either sign. A narrow row is the start of the whole one."""
    numbers, size = _random_numbers(operand.width + TOKENS), 4 * operand.row_width(narrow)
    return b"".join(numbers[4 * row : 4 * row + size] for row in range(rows))


@cache
def _random_numbers(count: int) -> bytes:
    data = bytearray(random.Random(count).randbytes(4 * count))
    fix_bytes(data, 3, 4, UNIT_TOP, signed=True)
    return bytes(data)


def fix_bytes(data: bytearray, first: int, step: int, value: int, signed: bool) -> None:
    data[first::step] = data[first::step].translate(bytes([value] * 128 + [value | 0x80 if signed else value] * 128))

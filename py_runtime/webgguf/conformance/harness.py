"""Runs one case on an executor. A case builds a small graph, and all its state is read back afterwards."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from gguf.constants import GGMLQuantizationType
from gguf.quants import quantize

from webgguf.backends.oracle import decode_state, encode_state
from webgguf.backends.reference import Array
from webgguf.compiler import DEEP_POSITION, compile_program
from webgguf.gguf.formats import FORMATS, Format
from webgguf.gguf.source import BytesSource
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry, Kind
from webgguf.graph.ir import Tensor, Value
from webgguf.program import Caps, Executor, Program

SENTINEL = 776  # exact in every type
ENTRY = "case"

State = dict[str, Array]


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str  # of its 16-bit state if it has any, and otherwise of its weights
    label: str
    build: Callable[["Setup"], None]
    rows: int = 1
    live: int | None = None  # rows that are submitted; all of them by default
    tolerance: float = 1e-5  # relative to each result's largest element; 0 asks for equal values
    kind: Kind = "run"
    deep: bool = False  # it is the twin of a `step` that splits attention, where there is one
    tile: int | None = None  # as in `Caps`
    cores: int = 1  # the same
    variants: tuple[str, ...] = ()  # of its kernels, if they are not the usual ones for its op
    fused: bool = True
    binding_limit: int | None = None
    kernels: tuple[str, ...] = ()  # the dispatches that it must lower to on a hardware adapter
    half_state: bool = False  # it has f16 state, and so runs with and without shader-f16
    leaves_f16: bool = False  # its values pass 65,504, so its FP32 twin is meant to differ
    full: bool = False  # left out of the default run

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.op, self.dtype, self.label]))


class Setup:
    """What a case's `build` gets: a graph, and seeded operands for it. `widened` makes all f16 state f32."""

    def __init__(self, case: Case, widened: bool = False) -> None:
        self.graph = Graph(case.rows)
        self.rows = case.rows
        self.live = case.rows if case.live is None else case.live
        self.rng = np.random.default_rng(0)
        self.file = bytearray()
        self.initial: dict[Tensor, bytes] = {}
        self.results: set[Tensor] = set()
        self._widened = widened
        case.build(self)

    def state(self, values: Any, dtype: str = "f32", row_axis: int | None = None) -> Value:
        shape, data = np.shape(values), encode_state(np.asarray(values), dtype)
        if self._widened and dtype == "f16":
            dtype, data = "f32", encode_state(decode_state(data, "f16"), "f32")
        tensor = Tensor(f"state{len(self.initial)}", dtype, shape, "state")
        self.initial[tensor] = data
        return tensor.whole(row_axis)

    def activations(self, width: int, scale: float = 1.0) -> Value:
        return self.state(self.rng.standard_normal((self.rows, width)) * scale, row_axis=0)

    def batch(self, positions: Any, first_cells: Any = 0, tokens: Any = 0) -> Value:
        columns = np.broadcast_arrays(tokens, positions, np.add(positions, first_cells), 0)
        return self.state(np.stack(columns, axis=1), "i32", row_axis=0)

    def weight(self, dtype: str, *shape: int, scale: float = 1.0, values: Array | None = None) -> Value:
        form = FORMATS[dtype]
        if form.block > 1:
            data = self._blocks(form, prod(shape) // form.block, scale)
        elif dtype == "i32":
            data = np.asarray(values, np.int32)
        else:
            values = self.rng.standard_normal(shape) * scale if values is None else values
            data = quantize(values.astype(np.float32), GGMLQuantizationType(form.ggml_id))
        self.file += bytes(-len(self.file) % 32)
        tensor = Tensor(f"weight{len(self.file)}", dtype, shape, "weights", len(self.file))
        self.file += data.tobytes()
        return tensor.whole()

    def interleaved(self, dtype: str, count: int, rows: int, width: int) -> list[Value]:
        """Two stacks whose matrices take turns in the file."""
        both = self.weight(dtype, count, 2 * rows, width).tensor
        first = replace(both, shape=(count, rows, width), interleave=(rows, 2 * rows))
        return [first.whole(), replace(first, file_offset=first.file_offset + first.nbytes // count).whole()]

    def keep(self, result: Value) -> None:
        """Has the latest result compared. A spare row of sentinels follows it."""
        tensor = self.state(np.full((self.rows + 1, result.width), SENTINEL), result.dtype).tensor
        self.results.add(tensor)
        self.graph.keep(result, tensor)

    def _blocks(self, form: Format, count: int, scale: float) -> Array:
        """Any bytes are a block, so long as its scales are finite. Random ones reach codes that a quantiser avoids."""
        data = self.rng.integers(0, 256, (count, form.block_bytes), np.uint8)
        for (name, _), start in zip(form.fields, form.field_starts, strict=True):
            if name == "exponent":
                data[:, start] = self.rng.choice([0, 1, 2, 122, 123, 124, 125], count)
            elif name == "scale_nibbles":  # one f16, in the top nibbles of four half words
                bits = (self.rng.standard_normal((count, 1)) * scale / 100).astype(np.float16).view(np.uint16)
                tops = data[:, start + 1 : start + 8 : 2]
                tops[:] = tops & 15 | (bits >> np.arange(0, 16, 4) & 15) << 4
            elif name.startswith("scale"):
                halves = 2 if name == "scale_min" else 1
                scales = (self.rng.standard_normal((count, halves)) * scale / 100).astype(np.float16)
                data[:, start : start + 2 * halves] = scales.view(np.uint8)
        return data


def compile_case(case: Case, caps: Caps, widened: bool = False) -> tuple[Setup, Program]:
    """The Program has one entry."""
    setup = Setup(case, widened)
    if case.binding_limit and caps.gpu:
        caps = replace(caps, max_binding_bytes=case.binding_limit * (2 if widened else 1))
    caps = replace(caps, tile=case.tile, cores=case.cores)
    program = compile_program({ENTRY: Entry(case.kind, (setup.graph,))}, caps, case.fused)
    program.entries = {ENTRY: program.entries[program.entry_for(ENTRY, case.rows, DEEP_POSITION if case.deep else 0)]}
    return setup, program


def shards_of(program: Program, tensor: Tensor) -> list[tuple[int, slice]]:
    """Each buffer that holds part of a state tensor, and which of its bytes."""
    buffers = [index for index, buffer in enumerate(program.buffers) if buffer.name == tensor.name]
    size = program.buffers[buffers[0]].size if buffers else 0
    return [(buffer, slice(i * size, min((i + 1) * size, tensor.nbytes))) for i, buffer in enumerate(buffers)]


async def load_case(setup: Setup, program: Program, executor: Executor) -> None:
    await executor.load(program, BytesSource(bytes(setup.file)))
    for tensor, data in setup.initial.items():
        for buffer, span in shards_of(program, tensor):
            executor.write(buffer, 0, data[span] + bytes(-span.stop % 4))


async def run_case(case: Case, executor: Executor, caps: Caps, widened: bool = False) -> State:
    setup, program = compile_case(case, caps, widened)
    await load_case(setup, program, executor)
    executor.submit(ENTRY, setup.live)
    reads = {
        tensor: [
            executor.read(buffer, 0, at.stop - at.start + -at.stop % 4) for buffer, at in shards_of(program, tensor)
        ]
        for tensor in setup.initial
    }
    final = {}
    for tensor, parts in reads.items():
        data = b"".join([await part for part in parts])[: tensor.nbytes] or setup.initial[tensor]
        array = decode_state(data, tensor.dtype).reshape(tensor.shape)
        # Tiled kernels may compute the rows between the live ones and the capacity.
        final[tensor.name] = np.delete(array, np.s_[setup.live : setup.rows], 0) if tensor in setup.results else array
    return final

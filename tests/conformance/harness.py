"""Runs one case on an executor. A case builds a small graph, and all its state is compared afterwards."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import gguf
import numpy as np

from webgguf.backends.oracle import DTYPES
from webgguf.compiler import compile_program
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.source import BytesSource
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor
from webgguf.step import Row

SENTINEL = 777


@dataclass(frozen=True)
class Case:
    """`tolerance` is relative to each result's largest element, and 0 asks for equal values."""

    name: str
    build: Callable
    rows: int = 1
    live: int | None = None  # rows that are submitted; all of them by default
    tolerance: float = 1e-5
    entry: str = "run"
    fused: bool = True
    binding_limit: int | None = None
    kernels: tuple[str, ...] = ()  # the dispatches that it must lower to on a hardware adapter


class Setup:
    """What a case's `build` gets: a graph, and seeded operands for it."""

    def __init__(self, case):
        self.graph = Graph(case.rows)
        self.rows = case.rows
        self.live = case.rows if case.live is None else case.live
        self.rng = np.random.default_rng(0)
        self.file = bytearray()
        self.initial = {}
        self.results = set()

    def state(self, values, dtype="f32", row_axis=None):
        with np.errstate(over="ignore"):
            values = np.asarray(values).astype(DTYPES[dtype])
        tensor = Tensor(f"state{len(self.initial)}", dtype, values.shape, "state")
        self.initial[tensor] = values
        return tensor.whole(row_axis)

    def activations(self, width, scale=1.0):
        return self.state(self.rng.standard_normal((self.rows, width)) * scale, row_axis=0)

    def batch(self, positions, first_cells=0, tokens=0):
        columns = np.broadcast_arrays(tokens, positions, np.add(positions, first_cells), 0)
        assert len(columns) == len(Row._fields)
        return self.state(np.stack(columns, axis=1), "i32", row_axis=0)

    def weight(self, dtype, *shape, values=None):
        if values is None:
            values = self.rng.standard_normal(shape)
        kind = gguf.GGMLQuantizationType(FORMATS[dtype].ggml_id)
        if dtype == "q6_k":  # the gguf package cannot write it, but any bytes with a finite scale are a block
            data = self.rng.integers(0, 256, (np.prod(shape) // 256, 210), np.uint8)
            data[:, 208:] = (self.rng.standard_normal((len(data), 1)) / 1000).astype(np.float16).view(np.uint8)
        else:
            data = gguf.quantize(np.asarray(values, np.float32), kind)
        self.file += bytes(-len(self.file) % 32)
        tensor = Tensor(f"weight{len(self.file)}", dtype, shape, "weights", len(self.file))
        self.file += data.tobytes()
        return tensor.whole()

    def keep(self, result):
        """Compares the latest result. A spare row of sentinels follows it."""
        tensor = self.state(np.full((self.rows + 1, result.width), SENTINEL), result.dtype).tensor
        self.results.add(tensor)
        outputs = self.graph.nodes[-1].outputs
        name = next(name for name, value in outputs.items() if value is result)
        outputs[name] = tensor.whole().first_rows(self.rows)
        return outputs[name]


def compile_case(case, caps):
    setup = Setup(case)
    case.build(setup)
    if case.binding_limit and caps.language == "wgsl":
        caps = replace(caps, max_binding_bytes=case.binding_limit)
    program = compile_program({case.entry.removesuffix("_deep"): setup.graph}, caps, case.fused)
    entry = case.entry if case.entry in program.entries else "decode"
    program.entries = {entry: program.entries[entry]}
    return setup, program


async def run_case(case, executor, caps):
    setup, program = compile_case(case, caps)
    await executor.load(program, BytesSource(bytes(setup.file)))
    shards = {}
    for tensor, values in setup.initial.items():
        buffers = [index for index, buffer in enumerate(program.buffers) if buffer.name == tensor.name]
        first_size = program.buffers[buffers[0]].size if buffers else 0
        data = values.tobytes()
        shards[tensor] = [(buffer, data[i * first_size : (i + 1) * first_size]) for i, buffer in enumerate(buffers)]
        for buffer, part in shards[tensor]:
            executor.write(buffer, 0, part + bytes(-len(part) % 4))
    executor.submit(*program.entries, setup.live)

    final = {}
    for tensor, values in setup.initial.items():
        parts = [(await executor.read(b, 0, len(part) + -len(part) % 4))[: len(part)] for b, part in shards[tensor]]
        array = np.frombuffer(b"".join(parts), values.dtype).reshape(values.shape) if parts else values
        # Tiled kernels may compute the rows between the live ones and the capacity.
        final[tensor.name] = np.delete(array, np.s_[setup.live : setup.rows], 0) if tensor in setup.results else array
    return final


def assert_close(case, actual, expected):
    for name, want in expected.items():
        got = actual[name].astype(np.float64)
        # Results that were computed before they were stored in f16 may round to either neighbour.
        slack = 2**-10 if case.tolerance and want.dtype == np.float16 else 0
        want = want.astype(np.float64)
        scale = np.abs(want[np.isfinite(want) & (want != SENTINEL)]).max(initial=0)
        exact = actual[name].dtype.kind == "i"
        np.testing.assert_allclose(got, want, slack, 0 if exact else case.tolerance * scale, err_msg=name)

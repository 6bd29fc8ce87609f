"""The `numpy` back end: runs a Program's calls with the reference ops, on weights that the `gguf` package decodes."""

import asyncio
from collections.abc import Awaitable

import numpy as np
from gguf.constants import GGMLQuantizationType
from gguf.quants import quantize

from webgguf.backends.reference import OPS, Array
from webgguf.backends.reference.formats import dequantize
from webgguf.backends.upload import read_weights
from webgguf.errors import OutOfMemoryError
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.source import Source
from webgguf.program import Call, Caps, Operand, Program, Progress

DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i64": np.int64}
DECODED_BUDGET = 2 << 30  # bytes of f32 weights kept between steps; the rest is decoded at each use


def encode_state(values: Array, dtype: str) -> bytes:
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype not in DTYPES:
            return quantize(values.astype(np.float32), GGMLQuantizationType[dtype.upper()]).tobytes()
        return values.astype(DTYPES[dtype]).tobytes()


def decode_state(data: bytes, dtype: str) -> Array:
    """NumPy has no bf16 or q8_0, so those come back as f32."""
    if dtype not in DTYPES:
        blocks = np.frombuffer(data, np.uint8, len(data) - len(data) % FORMATS[dtype].block_bytes)
        return dequantize(blocks, FORMATS[dtype])
    return np.frombuffer(data, DTYPES[dtype])


class NumpyExecutor:
    caps = Caps(
        "numpy",
        "CPU",
        language="numpy",
        gpu=False,
        runs_ahead=False,
        cache_type="f32",
        software=True,
        f16=True,
        max_binding_bytes=1 << 40,
    )

    def __init__(self) -> None:
        self._program = Program()
        self._buffers: list[Array] = []
        self._decoded: dict[int, Array] = {}

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        self.close()
        self._program = program
        try:
            self._buffers = [np.zeros(buffer.size, np.uint8) for buffer in program.buffers]
        except MemoryError as error:
            raise OutOfMemoryError(f"out of memory: {error}; try a shorter context") from error
        await read_weights(program, source, [buffer.data for buffer in self._buffers], progress)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._buffers[buffer][offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        with np.errstate(all="ignore"):
            for call in self._program.entries[entry] * repeat:
                assert isinstance(call, Call)
                self._run(call, rows)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        result: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        # Settling it later gives the loop a turn, so that a cancel gets through.
        data = self._buffers[buffer][offset : offset + size].tobytes()
        result.get_loop().call_soon(lambda: None if result.cancelled() else result.set_result(data))
        return result

    def close(self) -> None:
        self._program, self._buffers, self._decoded = Program(), [], {}

    def _run(self, call: Call, rows: int) -> None:
        arrays, widened = {}, {}
        for name, operand in call.operands.items():
            if self._program.buffers[operand.buffer].role == "weights":
                arrays[name] = self._weights(operand)
                continue
            flat = self._buffers[operand.buffer]
            if operand.dtype not in DTYPES:
                flat = widened[operand] = decode_state(flat.tobytes(), operand.dtype)
            else:
                flat = flat.view(DTYPES[operand.dtype])
            shape = [rows if axis == operand.row_axis else size for axis, size in enumerate(operand.shape)]
            strides = [stride * flat.itemsize for stride in operand.strides]
            arrays[name] = np.ndarray(shape, flat.dtype, flat, operand.offset * flat.itemsize, strides)
        OPS[call.op](**arrays, **call.attrs)
        if (target := call.operands.get("target")) and target in widened:
            self.write(target.buffer, 0, encode_state(widened[target], target.dtype))

    def _weights(self, operand: Operand) -> Array:
        if operand.buffer in self._decoded:
            return self._decoded[operand.buffer]
        form = FORMATS[operand.dtype]
        stored = self._buffers[operand.buffer][: form.bytes_for(int(np.prod(operand.shape)))]
        if operand.dtype == "i32":
            return stored.view(np.int32)
        weights = dequantize(stored.reshape(*operand.shape[:-1], -1), form)
        if weights.nbytes + sum(kept.nbytes for kept in self._decoded.values()) <= DECODED_BUDGET:
            self._decoded[operand.buffer] = weights
        return weights

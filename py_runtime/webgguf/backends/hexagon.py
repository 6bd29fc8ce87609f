"""The `hexagon` back end: the C core on a Snapdragon's DSP, or on an emulated one."""

import os
import struct
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from webgguf.backends.cpu import PREPARE, code_of, droppable
from webgguf.backends.hexagon_transport import MESSAGE_BYTES, Emulator, Transport, find_transport
from webgguf.backends.upload import stream_weights
from webgguf.errors import DeviceError, DeviceLostError, OutOfMemoryError
from webgguf.gguf.source import Source
from webgguf.program import CORE_CAPS, EMULATED, Program, Progress

# As in native_backends/hexagon.
ALLOCATE, START, WRITE, RUN, READ = range(5)
NO_MEMORY = 2
MAX_CORES, LINE = 8, 128
COUNTERS = struct.Struct("<3QI100x")

DEFAULT_CORES = 4
MAX_BYTES = 2000 << 20  # in one piece of a 32-bit address space


@dataclass(frozen=True)
class CoreCounts:
    """What one core has done since the load."""

    instructions: int
    vector_instructions: int
    read_bytes: int  # that attention loaded from caches, repeats included
    lines: list[set[int]]  # for each buffer, the cache lines that attention read or wrote


class HexagonExecutor:
    """`split_heads` defaults to on, unless WEBGGUF_HEXAGON_SPLIT is 0. `traced` records attention's traffic."""

    def __init__(self, cores: int | None = None, split_heads: bool | None = None, traced: bool = False) -> None:
        cores = cores or DEFAULT_CORES
        if cores > MAX_CORES:
            raise DeviceError(f"the hexagon back end runs on at most {MAX_CORES} cores, not {cores}")
        switch = os.environ.get("WEBGGUF_HEXAGON_SPLIT") or "1"
        if switch not in ("0", "1"):
            raise DeviceError(f"WEBGGUF_HEXAGON_SPLIT is {switch!r}, and must be 0 or 1")
        self._split_heads = switch == "1" if split_heads is None else split_heads
        self._traced = traced
        self._connect = find_transport()
        self._link: Link | None = None
        way = EMULATED if self._connect is Emulator else "over FastRPC"
        adapter = f"Hexagon ({way}, {cores} {'cores' if cores > 1 else 'core'})"
        self.caps = replace(CORE_CAPS, backend="hexagon", adapter=adapter, threads=cores, max_total_bytes=MAX_BYTES)

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        if not self._link:
            self._link = Link(self._connect())
            self._end = weakref.finalize(self, self._link.end)
            self._end.atexit = False  # the queue has shut down by then, and the device ends with this process
        self._lay_out(program)
        async for _ in stream_weights(program, source, self.write, progress, MESSAGE_BYTES):
            await self.read(0, 0, 4)  # so that weights do not pile up in the queue
        self.submit(PREPARE)
        await self.read(0, 0, 4)

    def _lay_out(self, program: Program) -> None:
        """The memory is device.h's `Memory`, the buffers, the entries' code, and each core's trace, on whole lines."""
        link, cores, count = self._open_link, self.caps.threads, len(program.buffers)
        code = {entry: words.tobytes() for entry, words in code_of(program).items()}
        sizes = [MAX_CORES * COUNTERS.size + 4 * (2 + count), *(buffer.size for buffer in program.buffers)]
        sizes += [*map(len, code.values()), LINE]  # HVX reads past a matrix's end
        *starts, total = accumulate(size + -size % LINE for size in sizes)
        self._starts = starts[: count + 1]
        self._code = {entry: (at, len(code[entry])) for entry, at in zip(code, starts[count:], strict=False)}
        self._trace_bytes = total // LINE if self._traced else 0
        self._traces = [total + core * self._trace_bytes for core in range(cores)]

        header = b"".join(COUNTERS.pack(0, 0, 0, trace if self._traced else 0) for trace in self._traces)
        header = header.ljust(MAX_CORES * COUNTERS.size, b"\0")
        header += struct.pack(f"<{2 + count}I", self._split_heads, count, *starts[:count])
        link.post(link.order, ALLOCATE, 0, total + cores * self._trace_bytes)
        link.post(link.write, 0, header)
        for entry, words in code.items():
            link.post(link.write, self._code[entry][0], words)
        link.post(link.order, START, 0, cores)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        link = self._open_link
        link.post(link.write, self._starts[buffer] + offset, data)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        link = self._open_link
        link.post(link.order, RUN, *self._code[entry], rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return self._open_link.fetch(self._starts[buffer] + offset, size)

    async def counts(self) -> list[CoreCounts]:
        cores = []
        for core, trace in enumerate(self._traces):
            all_, vector, read, _ = COUNTERS.unpack(await self._open_link.fetch(core * COUNTERS.size, COUNTERS.size))
            marks = np.frombuffer(await self._open_link.fetch(trace, self._trace_bytes), np.uint8)
            buffers = np.split(marks, [start // LINE for start in self._starts])[1:-1]
            cores.append(CoreCounts(all_, vector, read, [set(np.flatnonzero(part).tolist()) for part in buffers]))
        return cores

    def close(self) -> None:
        if self._link:
            self._end.detach()
            self._link.end().result()
            self._link = None

    @property
    def _open_link(self) -> "Link":
        if not self._link:
            raise DeviceError("the hexagon back end holds no model")
        return self._link


class Link:
    """Gives a transport its orders in turn, from a thread. After one fails, so does every later one."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._queue = ThreadPoolExecutor(1, "webgguf-hexagon")
        self._failure: str | None = None

    def post(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        def attempt() -> Any:
            if not self._failure:
                try:
                    return work(*arguments)
                except Exception as error:
                    cause = str(error) if isinstance(error, DeviceError) else f"the hexagon back end failed: {error!r}"
                    self._failure = self._failure or cause
            raise DeviceError(self._failure)

        return self._queue.submit(attempt)

    def fetch(self, offset: int, size: int) -> Awaitable[bytes]:
        return droppable(self.post(self._read, offset, size))

    def order(self, kind: int, offset: int, size: int, rows: int = 0, repeat: int = 0, data: bytes = b"") -> bytes:
        order = struct.pack("<5I", kind, offset, size, rows, repeat)
        status, reply = self.transport.call(order, data, size if kind == READ else 0)
        if status == NO_MEMORY:
            raise OutOfMemoryError("the Hexagon device is out of memory; try a shorter context or a smaller model")
        if status:
            raise DeviceLostError(f"the Hexagon device was lost: it answered an order with error {status % 2**32:#x}")
        return reply

    def write(self, offset: int, data: bytes) -> None:
        for done in range(0, len(data), MESSAGE_BYTES):
            part = data[done : done + MESSAGE_BYTES]
            self.order(WRITE, offset + done, len(part), data=part)

    def _read(self, offset: int, size: int) -> bytes:
        parts = range(0, size, MESSAGE_BYTES)
        return b"".join(self.order(READ, offset + done, min(MESSAGE_BYTES, size - done)) for done in parts)

    def end(self) -> Future[None]:
        """Does not wait, because the collector may call it on the queue's own thread."""
        self._failure = "the model is closed"
        self.transport.interrupt()
        closed = self._queue.submit(self.transport.close)
        self._queue.shutdown(wait=False)
        return closed

"""An executor made of two: the C core runs a model's first layers or its experts, and a GPU the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from webgguf.engine.adapters import Stack
from webgguf.engine.layout import Layout
from webgguf.gguf.source import Source
from webgguf.program import Executor, Program, Progress
from webgguf.step import Row, is_input

ROW_BYTES = 4 * len(Row._fields)
T = TypeVar("T")


class Offloaded:
    """Buffers and entries are those of the GPU's Program. Each call waits its turn, as a step takes readbacks."""

    def __init__(self, gpu: Executor, host: Executor, layout: Layout, stack: Stack) -> None:
        assert layout.front
        self.caps = gpu.caps
        self._gpu, self._host, self._stack = gpu, host, stack
        self._front, self._back, self._handovers = layout.front, layout.program, layout.handovers
        inputs = [name for name in self._front.ports if is_input(name)]
        self._inputs = {self._back.ports[name]: self._front.ports[name] for name in inputs}
        self._latest: Awaitable[object] | None = None

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        """The GPU goes first, as it is the one that may be too small."""
        first, second = (sum(u.blocks * u.block_bytes for u in each.uploads) for each in (program, self._front))
        report = progress or (lambda done, total: None)
        load, total = self._stack.load, first + second
        await load(self._gpu, program, source, lambda done, _: report(min(done, first), total))
        await load(self._host, self._front, source, lambda done, _: report(first + min(done, second), total))

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        async def write() -> None:
            self._gpu.write(buffer, offset, data)
            if buffer in self._inputs:
                self._host.write(self._inputs[buffer], offset, data)

        self._queue(write)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        for _ in range(repeat):
            self._queue(lambda: self._step(entry, rows))

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        copied = asyncio.shield(self._queue(lambda: self._gpu.read(buffer, offset, size)))
        copied.add_done_callback(_dismiss)
        return copied

    def close(self) -> None:
        if isinstance(self._latest, asyncio.Future):
            self._latest.cancel()  # and with it all that it waits for
        self._gpu.close()
        self._host.close()

    async def _step(self, entry: str, rows: int) -> None:
        handover = self._handovers[entry]
        sides = (self._gpu, self._back.ports), (self._host, self._front.ports)
        for stage in handover.stages:
            (device, ports), (other, other_ports) = sides[stage.on_host], sides[not stage.on_host]
            device.submit(stage.entry, rows)
            handed = [tensor for tensor in stage.handed if tensor.name in other_ports]
            reads = [device.read(ports[each.name], 0, each.nbytes // each.shape[0] * rows) for each in handed]
            for tensor, read in zip(handed, reads, strict=True):
                other.write(other_ports[tensor.name], 0, await read)
        if handover.advances:
            advanced = await self._gpu.read(self._back.ports["batch"], 0, rows * ROW_BYTES)
            self._host.write(self._front.ports["batch"], 0, advanced)

    def _queue(self, work: Callable[[], Awaitable[T]]) -> "asyncio.Future[T]":
        """A failure passes down the line, to every later read."""

        async def after(earlier: Awaitable[object] | None) -> T:
            if earlier:
                await earlier
            return await work()

        self._latest = task = asyncio.ensure_future(after(self._latest))
        task.add_done_callback(_dismiss)
        return task


def _dismiss(done: "asyncio.Future[T]") -> None:
    """Nothing need wait for it."""
    if not done.cancelled():
        done.exception()

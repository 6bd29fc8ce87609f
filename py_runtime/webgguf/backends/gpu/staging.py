"""Mapped buffers that weights pass through on their way to the device."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from webgguf.backends.gpu.library import LOST, Library
from webgguf.backends.gpu.mapping import Mapper
from webgguf.backends.upload import Batch, Copy
from webgguf.errors import DeviceLostError

BATCH_BYTES = 16 << 20
LANES = 4


class Staging:
    """`send` queues the copies out of a buffer that has been filled."""

    def __init__(self, library: Library, device: Any, mapper: Mapper, send: Callable[[Any, list[Copy]], None]) -> None:
        self._library, self._device, self._mapper, self._send = library, device, mapper, send
        self._buffers: list[Any] = []
        self._idle: list[Any] = []

    @asynccontextmanager
    async def lease(self, batch: Batch) -> AsyncIterator[memoryview]:
        lib, buffer = self._library.lib, self._take(batch.size)
        mapped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._mapper.map(buffer, lib.WGPUMapMode_Write, batch.size, mapped.set_result)
        if not await asyncio.shield(mapped):
            raise DeviceLostError(LOST)
        memory = lib.wgpuBufferGetMappedRange(buffer._internal, 0, batch.size)
        yield memoryview(self._library.ffi.buffer(memory, batch.size))
        lib.wgpuBufferUnmap(buffer._internal)
        self._send(buffer, batch.copies)
        self._idle.append(buffer)

    def close(self) -> None:
        self._mapper.finish()
        for buffer in self._buffers:
            buffer.destroy()

    def _take(self, size: int) -> Any:
        if fitting := next((buffer for buffer in self._idle if buffer.size >= size), None):
            self._idle.remove(fitting)
            return fitting
        whole = size if size < BATCH_BYTES // 16 else BATCH_BYTES  # a small Program needs no more
        with self._library.errors("allocating memory"):
            self._buffers.append(self._device.create_buffer(size=whole, usage="MAP_WRITE | COPY_SRC"))
        return self._buffers[-1]

"""The `sycl` back end: the C core's instructions, as SYCL kernels on an Intel GPU or on Intel's CPU device."""

import struct
import weakref
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor

from webgguf.backends.cpu import PREPARE, code_of, droppable
from webgguf.backends.sycl.host import Host, Request
from webgguf.backends.upload import stream_weights
from webgguf.errors import DeviceError
from webgguf.gguf.source import Source
from webgguf.program import Caps, Program, Progress

REORDERING_GROUPS = 32  # work-groups that reorder a matrix at once, each through a panel's worth of space
UPLOAD_BYTES = 4 << 20


class SyclExecutor:
    """One thread talks to the device's process, which leaves the event loop free. `close` ends both for good."""

    def __init__(self) -> None:
        host = self._host = Host()
        self._queue = ThreadPoolExecutor(1, "webgguf-sycl")
        self._entries: list[str] = []
        self._end = weakref.finalize(self, _end, host, self._queue)
        self._end.atexit = False  # the process ends by itself when its input closes
        self.caps = Caps(
            "sycl",
            f"{host.name} ({'GPU' if host.is_gpu else 'CPU device'})",
            language="sycl",
            gpu=False,  # Intel's runtime drives it, and not a graphics driver
            software=not host.is_gpu,
            f16=True,
            subgroup_min=16,
            max_binding_bytes=host.largest_buffer,
            max_total_bytes=host.memory_bytes,
            threads=REORDERING_GROUPS,
        )

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        sizes = [buffer.size for buffer in program.buffers]
        self._post(Request.LOAD, self.caps.threads, data=struct.pack(f"<{len(sizes)}Q", *sizes))
        code = code_of(program)
        self._entries = list(code)
        for words in code.values():
            self._post(Request.RECORD, data=words.tobytes())
        async for _ in stream_weights(program, source, self.write, progress, UPLOAD_BYTES):
            await self.read(0, 0, 4)
        self.submit(PREPARE)
        await self.read(0, 0, 4)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._post(Request.WRITE, buffer, offset, data=data)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        self._post(Request.RUN, self._entries.index(entry), rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return droppable(self._open_queue.submit(self._host.read, buffer, offset, size))

    def close(self) -> None:
        self._end()
        self._queue.shutdown()

    def _post(self, request: Request, a: int = 0, b: int = 0, c: int = 0, data: bytes = b"") -> None:
        self._open_queue.submit(self._host.send, request, a, b, c, data)

    @property
    def _open_queue(self) -> ThreadPoolExecutor:
        if not self._end.alive:
            raise DeviceError("the sycl back end is closed")
        return self._queue


def _end(host: Host, queue: ThreadPoolExecutor) -> None:
    """Stops the device at once. The collector may call this on the queue's own thread, so it does not wait."""
    host.kill()
    queue.submit(host.close)

"""Waits for buffers to be mapped. The Python API's own way waits for all queued work rather than the buffer's."""

import asyncio
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from webgguf.backends.gpu.library import Library

POLL_SECONDS = 0.0005  # an event loop rounds this up to a millisecond
# With one buffer to wait for, nothing is queued behind it, and the device idles until the host notices.
EAGER_POLL_SECONDS = 0.00002
EAGER_FOR_SECONDS = 0.05


class Request:
    def __init__(self, library: Library, settle: Callable[[bool], None]) -> None:
        self.settle = settle
        self.status = 0  # a WGPUMapAsyncStatus; 0 while it waits
        self.made_at = time.perf_counter()
        self.handle = library.ffi.new_handle(self)


@cache
def _callback(library: Library) -> Any:
    def on_mapped(status: int, _message: Any, handle: Any, _unused: Any) -> None:
        library.ffi.from_handle(handle).status = status

    return library.ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", on_mapped)


class Mapper:
    def __init__(self, library: Library, device: Any) -> None:
        self._library, self._device = library, device
        self._spare = device.create_buffer(size=4, usage="MAP_READ | COPY_DST")
        self._requests: list[Request] = []
        self._polling_on: asyncio.AbstractEventLoop | None = None

    def map(self, buffer: Any, mode: int, size: int, settle: Callable[[bool], None]) -> None:
        """Calls `settle` on the event loop, with whether the buffer is mapped. If it is not, the device is lost."""
        library, request = self._library, Request(self._library, settle)
        mode_of_call = library.lib.WGPUCallbackMode_AllowProcessEvents
        fields = {"mode": mode_of_call, "callback": _callback(library), "userdata1": request.handle}
        info = library.ffi.new("WGPUBufferMapCallbackInfo *", fields)
        library.lib.wgpuBufferMapAsync(buffer._internal, mode, 0, size, info[0])
        self._requests.append(request)
        if self._polling_on is not (loop := asyncio.get_running_loop()):
            self._polling_on = loop
            loop.call_soon(self._poll)

    def finish(self) -> None:
        """Waits for the device, and settles every request."""
        self._library.finish(self._device)
        self._settle()

    def close(self) -> None:
        self._spare.destroy()

    def _poll(self) -> None:
        self._library.poll(self._device)
        self._settle()
        loop = asyncio.get_running_loop()
        if not self._requests:
            self._polling_on = None
        elif len(self._requests) == 1 and time.perf_counter() - self._requests[0].made_at < EAGER_FOR_SECONDS:
            time.sleep(EAGER_POLL_SECONDS)
            loop.call_soon(self._poll)
        else:
            loop.call_later(POLL_SECONDS, self._poll)

    def _settle(self) -> None:
        library = self._library
        for request in [request for request in self._requests if request.status]:
            self._requests.remove(request)
            mapped = request.status == library.lib.WGPUMapAsyncStatus_Success
            request.settle(mapped and library.can_read(self._device, self._spare))

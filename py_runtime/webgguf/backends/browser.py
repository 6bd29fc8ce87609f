"""The bridge from Python in Pyodide to the TypeScript executor and sources (web/worker/host.ts)."""

from collections.abc import Awaitable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import webgguf_host as host
from pyodide.ffi import JsException, to_js

from webgguf.backends.wire import error_named, program_json
from webgguf.errors import DeviceError, UnsupportedError
from webgguf.gguf.source import Source
from webgguf.program import Caps, Executor, Program, Progress


async def open_source(source: object) -> Source:
    """`source` is a URL, or a JavaScript Blob or File."""
    with _own_errors():
        return BrowserSource(await host.openSource(source))


async def open_executor(backend: str, *, default_limits: bool = False) -> Executor:
    if backend not in ("auto", "webgpu"):
        raise DeviceError(f"the {backend} back end does not run in a browser; use webgpu")
    with _own_errors():
        return BrowserExecutor(await host.openWebGpu(default_limits))


class BrowserSource:
    """Python reads the header through this. The executor takes `handle`, so weights never enter Python's heap."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.name: str = handle.name
        self.size = int(handle.size)

    async def read(self, offset: int, length: int) -> bytes:
        return await _Bytes(host.readSource(self.handle, offset, length))


class BrowserExecutor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.caps = Caps(**handle.caps.to_py())

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        await self.load_json(program_json(program), source, progress)

    async def load_json(self, program: str, source: Source, progress: Progress | None = None) -> None:
        if not isinstance(source, BrowserSource):
            raise UnsupportedError("in a browser, a model comes from a URL, a File or a Blob")
        with _own_errors():
            # Pyodide frees the callback's proxy when the promise settles.
            await host.loadProgram(self._handle, program, source.handle, progress)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._handle.write(buffer, offset, to_js(data))  # a copy, so there is no proxy to free

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        self._handle.submit(entry, rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return _Bytes(self._handle.read(buffer, offset, size))

    def close(self) -> None:
        self._handle.close()


class _Bytes:
    """A promise of a JavaScript buffer. Unlike a coroutine, it may be dropped unawaited."""

    def __init__(self, promise: Awaitable[Any]) -> None:
        self._promise = promise

    def __await__(self) -> Generator[Any, None, bytes]:
        with _own_errors():
            buffer = yield from self._promise.__await__()
        data: bytes = buffer.to_bytes()
        return data


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except JsException as error:
        raise error_named(error.name, error.message) from error

"""The bridge from Python in Pyodide to the TypeScript executor and sources (web/worker/host.ts)."""

import json
import os
import warnings
from asyncio import Future
from collections.abc import AsyncIterator, Awaitable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeGuard

import js
from pyodide.code import run_js
from pyodide.ffi import JsException, to_js

from webgguf.backends.wire import error_named, program_json
from webgguf.errors import DeviceError, Error
from webgguf.gguf.parts import part_paths
from webgguf.gguf.source import JoinedSource, Source
from webgguf.program import Caps, Executor, Program, Progress
from webgguf.progress import StageProgress

ASSETS = Path(__file__).parent.parent / "_assets"
KEPT_URL = "https://webgguf.invalid/"  # Cache Storage is keyed by URLs, which it never fetches

host: Any = None  # our worker sets this; any other Pyodide gets it from the wheel, on first use


async def open_source(source: object, progress: StageProgress | None = None, cache: bool = True) -> Source:
    """`source` is a URL, a Hub name, a file in Pyodide's file system, a JavaScript Blob, or an array of Files."""
    if isinstance(source, BrowserSource):
        return source
    if is_local(source):
        source = to_js([_as_file(part) for part in part_paths(Path(source))])
    elif not (isinstance(source, str) or js.Blob.prototype.isPrototypeOf(source) or js.Array.isArray(source)):
        raise Error(f"a model is named by a path, a URL, a Hub name or a Blob, not by {type(source).__name__}")
    await _import_host()
    with _own_errors():
        return BrowserSource(await host.openSource(source, cache, os.environ.get("HF_ENDPOINT")), progress)


async def open_adapter(source: object, cache: bool) -> list[Source]:
    """Its one GGUF file, or peft's weights and then its config."""
    await _import_host()
    with _own_errors():
        return [_Part(file) for file in await host.openAdapter(source, cache, os.environ.get("HF_ENDPOINT"))]


def is_local(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source))  # noqa: PTH113


def is_hub_name(text: str) -> bool:
    return bool(host.isHubName(text))


async def hub_files(address: str, cached: bool) -> dict[str, str]:
    """The URL of each file, or of each `cached` one, in the Hub repo that an address is of. It may be of none."""
    with _own_errors():
        return dict(json.loads(await host.hubFiles(address, cached, os.environ.get("HF_ENDPOINT"))))


def files_among(source: Any) -> dict[str, Any]:
    """By name, if `source` is an array of Files."""
    return {getattr(file, "name", ""): file for file in source} if js.Array.isArray(source) else {}


async def open_executor(backend: str, threads: int | None = None, *, default_limits: bool = False) -> Executor:
    if backend not in ("auto", "webgpu", "wasm"):
        raise DeviceError(f"the {backend} back end does not run in a browser; use webgpu or wasm")
    await _import_host()
    with _own_errors():
        handle = await host.openExecutor(backend, threads, default_limits)
    return WebGpuExecutor(handle) if handle.caps.backend == "webgpu" else BrowserExecutor(handle)


async def picture_size(data: bytes, max_pixels: int) -> tuple[int, int]:
    await _import_host()
    with _own_errors():
        width, height = await host.pictureSize(to_js(data), max_pixels)
    return width, height


async def cut_patches(data: bytes, tiles: Sequence[object], patching: object) -> AsyncIterator[bytes]:
    with _own_errors():
        cutter = await host.openCutter(to_js(data), json.dumps(patching))
    for tile in tiles:
        with _own_errors():
            patches: bytes = cutter.patches(json.dumps(tile)).to_bytes()
        yield patches


async def open_masker(tokens: list[bytes], end_ids: list[int]) -> Any:
    """The `Masker` of web/grammar/xgrammar.ts."""
    script = ASSETS / "xgrammar.js"  # our worker has no files, and fetches it
    url = js.URL.createObjectURL(_as_file(script, "text/javascript")) if script.exists() else None
    with _own_errors():
        return await host.openMasker(url, to_js(b"".join(tokens)), to_js(list(map(len, tokens))), to_js(end_ids))


async def recall_bytes(folder: str, name: str) -> bytes | None:
    with suppress(JsException, AttributeError):  # a page may have no Cache Storage, or be refused it
        if response := await (await js.caches.open(f"webgguf-{folder}")).match(KEPT_URL + name):
            return bytes((await response.arrayBuffer()).to_bytes())
    return None


async def keep_bytes(folder: str, name: str, data: bytes) -> None:
    with suppress(JsException, AttributeError):
        await (await js.caches.open(f"webgguf-{folder}")).put(KEPT_URL + name, js.Response.new(to_js(data)))


def assumed_memory() -> int | None:
    """A browser tells only the system's memory, rounded, and only Chromium does. Its GPU is taken to share that."""
    gibibytes = getattr(js.navigator, "deviceMemory", None)
    return int(gibibytes * 2**30) if gibibytes and gibibytes < 8 else None  # 8 may stand for any more


async def _import_host() -> None:
    global host
    if host is None:
        script = js.URL.createObjectURL(_as_file(ASSETS / "host.js", "text/javascript"))
        host = (await run_js("(url) => import(url)")(script)).host


def _as_file(path: Path, media_type: str = "") -> Any:
    try:
        return js.File.new(to_js([path.read_bytes()]), path.name, type=media_type)
    except OSError as error:
        raise Error(f"cannot open {path}: {error.strerror}") from error


class BrowserSource(JoinedSource):
    """Python reads the header through this. The executor takes `handle`, so weights never enter Python's heap."""

    def __init__(self, handle: Any, progress: StageProgress | None) -> None:
        super().__init__([_Part(part) for part in handle.parts])
        self.handle = handle
        self.progress = progress or _ignore  # of its download into the cache


class _Part:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.name: str = handle.name
        self.size = int(handle.size)

    async def read(self, offset: int, length: int) -> bytes:
        return await _Bytes(host.readSource(self._handle, offset, length))


class BrowserExecutor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.caps = Caps(**handle.caps.to_py())

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        await self.load_json(program_json(program), source, progress)

    async def load_json(self, program: str, source: Source, progress: Progress | None = None) -> None:
        if not isinstance(source, BrowserSource):
            source = await open_source(js.Blob.new(to_js([await source.read(0, source.size)])))
            assert isinstance(source, BrowserSource)
        download, reports = js.AbortController.new(), (progress or _ignore, source.progress, _warn)
        try:
            with _own_errors():
                # Pyodide frees the callbacks' proxies when the promise settles.
                await host.loadProgram(self._handle, program, source.handle, *reports, download.signal)
        finally:
            download.abort()  # after a cancel

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._handle.write(buffer, offset, to_js(data))  # a copy, so there is no proxy to free

    def scatter(self, spans: Iterable[tuple[int, int, int]], data: memoryview) -> None:
        host.scatter(self._handle, json.dumps([*spans]), to_js(data))

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        self._handle.submit(entry, rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return _Bytes(self._handle.read(buffer, offset, size))

    def close(self) -> None:
        self._handle.close()


class WebGpuExecutor(BrowserExecutor):
    def details(self) -> dict[str, Any]:
        return dict(json.loads(js.JSON.stringify(self._handle.details())))

    async def gpu_seconds(self, entry: str, rows: int, repeat: int, kernel: int | None = None) -> float | None:
        with _own_errors():
            seconds: float | None = await self._handle.gpuSeconds(entry, rows, repeat, kernel)
        return seconds


class _Bytes:
    """A promise of a JavaScript buffer. Unlike a coroutine, it may be dropped unawaited."""

    def __init__(self, promise: Future[Any]) -> None:
        self._promise = promise
        # A close fails the reads that were queued ahead, and asyncio would print each failure that nobody took.
        promise.add_done_callback(lambda done: done.cancelled() or done.exception())

    def __await__(self) -> Generator[Any, None, bytes]:
        with _own_errors():
            buffer = yield from self._promise.__await__()
        data: bytes = buffer.to_bytes()
        return data


def _ignore(*_: object) -> None:
    pass


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except JsException as error:
        raise error_named(getattr(error, "kind", error.name), error.message) from error

"""Opens a source, picks a back end and starts a model."""

import asyncio
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from webgguf.api import runner
from webgguf.api.display import notebook_progress
from webgguf.api.model import Model
from webgguf.api.options import checked
from webgguf.chat.prompt import ChatFormat
from webgguf.engine import EngineLike, start_engine
from webgguf.engine.layout import MAX_CONTEXT, MAX_PARALLEL, GpuLayers, trained_context
from webgguf.engine.plan import Memory
from webgguf.errors import Error
from webgguf.gguf.header import read_header
from webgguf.gguf.source import FileSource, Source
from webgguf.models import check_model
from webgguf.program import Executor
from webgguf.tokenizer.tokenizer import Tokenizer

BACKENDS = ("auto", "webgpu", "wasm", "vulkan", "metal", "d3d12", "cpu", "sycl", "hexagon", "numpy")
BROWSER_BACKENDS = ("webgpu", "wasm")
PRECISIONS = ("auto", "f16", "f32")
KV_TYPES = ("auto", "f16", "f32", "q8_0")
MAX_THREADS = 256

Location = str | os.PathLike[str]
Progress = Callable[[str, int, int], None]  # a stage's name, bytes done, bytes in all


def load(
    source: Location,
    backend: str = "auto",
    context: int | None = None,
    precision: str = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    kv_type: str = "auto",
    gpu_layers: GpuLayers = None,
    parallel: int = 1,
) -> Model:
    """`source` is a path, a URL or a Hub name. The context defaults to 4,096 tokens, or the model's own if less.

    `parallel` answers can share each step, and each has a context of its own.
    """
    _check_settings(backend, context, precision, device, threads)
    layout = _checked_layout(kv_type, gpu_layers, parallel)
    progress = progress or notebook_progress()
    if not runner.IN_BROWSER:
        source = _local_path(source, progress)  # on the caller's thread, where Ctrl-C can stop a download
    return runner.wait(_load(source, backend, context, precision, device, threads, progress, layout))


async def aload(
    source: Location,
    backend: str = "auto",
    context: int | None = None,
    precision: str = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    kv_type: str = "auto",
    gpu_layers: GpuLayers = None,
    parallel: int = 1,
) -> Model:
    _check_settings(backend, context, precision, device, threads)
    layout = _checked_layout(kv_type, gpu_layers, parallel)
    progress = progress or notebook_progress()
    if not runner.IN_BROWSER:
        source = await asyncio.to_thread(_local_path, source, progress)
    return await runner.await_(_load(source, backend, context, precision, device, threads, progress, layout))


def load_tokenizer(source: Location) -> Tokenizer:
    """Reads no weights, so a vocabulary-only GGUF works."""
    location = source if runner.IN_BROWSER else _local_path(source, None, to_run=False)

    async def read() -> Tokenizer:
        return Tokenizer.from_header(await read_header(await _open(location)))

    return runner.wait(read())


def _check_settings(backend: str, context: int | None, precision: str, device: int | None, threads: int | None) -> None:
    for name, value, known in (("back end", backend, BACKENDS), ("precision", precision, PRECISIONS)):
        if value not in known:
            raise Error(f"unknown {name} {value!r}; choose from {', '.join(known)}")
    if context is not None:
        checked("context", context, 2, MAX_CONTEXT, whole=True)
    if threads is not None:
        checked("threads", threads, 1, MAX_THREADS, whole=True)
    if device is not None and (backend in BROWSER_BACKENDS or runner.IN_BROWSER):
        raise Error("a browser chooses its own adapter, so its back ends take no device")


def _checked_layout(kv_type: str, gpu_layers: GpuLayers, parallel: int) -> dict[str, Any]:
    if kv_type not in KV_TYPES:
        raise Error(f"unknown cache type {kv_type!r}; choose from {', '.join(KV_TYPES)}")
    if gpu_layers not in (None, "auto"):
        checked("gpu_layers", gpu_layers, 0, 1 << 20, whole=True)
    parallel = checked("parallel", parallel, 1, MAX_PARALLEL, whole=True)
    return {"kv_type": kv_type, "gpu_layers": gpu_layers, "parallel": parallel}


def _local_path(source: Location, progress: Progress | None, to_run: bool = True) -> Path:
    from webgguf.sources.fetch import check_runnable, resolve

    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model is named by a path, a URL or a Hub name, not by {type(source).__name__}")
    return resolve(source, progress, check_runnable if to_run else Tokenizer.from_header)


async def _open(location: Location, progress: Progress | None = None) -> Source:
    if runner.IN_BROWSER:
        from webgguf.backends.browser import open_source

        return await open_source(location, progress)
    return FileSource(Path(location))


async def _load(
    location: Location,
    backend: str,
    context: int | None,
    precision: str,
    device: int | None,
    threads: int | None,
    progress: Progress | None,
    layout: dict[str, Any],
) -> Model:
    source = await _open(location, progress)
    header = await read_header(source)
    check_model(header)
    tokenizer = Tokenizer.from_header(header)
    chat_format = ChatFormat.from_header(header, tokenizer)
    if context and context > (trained := trained_context(header) or context):
        warnings.warn(f"{header.name} was trained on {trained:,} tokens; text past that may be poor", stacklevel=1)

    engine: EngineLike
    start = partial(start_engine, context=context, precision=precision, progress=progress)
    if runner.IN_BROWSER:
        from webgguf.backends import browser

        executor = await browser.open_executor(backend, threads)
        memory = Memory(size, unified=True) if (size := browser.assumed_memory()) else None
        open_wasm = partial(browser.open_executor, "wasm", threads)
        engine = await start(header, source, executor, open_host=open_wasm, memory=memory, **layout)
    elif backend in BROWSER_BACKENDS:
        from webgguf.browser.headless import start_remote_engine

        engine = await start_remote_engine(
            Path(location), backend, context, precision, progress, threads=threads, **layout
        )
    else:
        from webgguf.api.device_memory import memory_of
        from webgguf.backends import native

        async def open_cpu() -> Executor:
            return native.open_executor("cpu", threads=threads)

        executor = native.open_executor(backend, device, threads)
        engine = await start(header, source, executor, open_host=open_cpu, memory=memory_of(executor), **layout)
    return Model(header.name, engine, tokenizer, chat_format)

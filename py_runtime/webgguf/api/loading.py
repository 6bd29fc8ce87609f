"""Opens a source, picks a back end and starts a model."""

import asyncio
import os
import warnings
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from webgguf.api import runner
from webgguf.api.adapter_files import fetched, read_stack
from webgguf.api.display import notebook_progress
from webgguf.api.embedding import Embedder
from webgguf.api.jupyterlite import watch_cells
from webgguf.api.model import Model
from webgguf.api.recommended import recommended_sampling
from webgguf.api.text_format import TextFormat
from webgguf.api.towers import check_local_projector, vision_for
from webgguf.chat.image_parts import Placeholder
from webgguf.chat.prompt import ChatFormat
from webgguf.chat.template import given_template
from webgguf.engine import EncoderLike, Engine, EngineLike, start_engine
from webgguf.engine.adapters import Stack
from webgguf.engine.layout import trained_context
from webgguf.engine.options import BROWSER_BACKENDS, GpuLayers, LoadOptions, Lora
from webgguf.engine.plan import Memory
from webgguf.engine.prompt_cache import Disk
from webgguf.engine.speculation.smaller import check_drafter, drafter_options
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header, read_header
from webgguf.gguf.source import FileSource, Source
from webgguf.models.encoders import is_encoder, refuse_for_chat
from webgguf.models.entries import check_model
from webgguf.models.image_rows import image_rows_of
from webgguf.program import Executor
from webgguf.progress import StageProgress
from webgguf.tokenizer.tokenizer import Tokenizer

Location = str | os.PathLike[str]


def load(
    source: Location,
    backend: str = "auto",
    context: int | None = None,
    precision: str = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    progress: StageProgress | None = None,
    kv_type: str = "auto",
    gpu_layers: GpuLayers = None,
    parallel: int = 1,
    prompt_cache: Location | None = None,
    draft: Location = "auto",
    mmproj: Location | None = None,
    max_image_tokens: int | None = None,
    chat_template: Location | None = None,
    lora: Lora = None,
) -> Model:
    """`source` is a path, a URL or a Hub name. The context defaults to 4,096 tokens, or the model's own if less.

    `parallel` answers can share each step, and each has a context of its own.
    `prompt_cache` is a folder that keeps what the model has read, so that a later run need not read it again.
    `draft` says what guesses tokens ahead, for speed alone: "auto", "lookup", "off", or a smaller model's source.
    `mmproj` is the vision tower's file, by default the one beside the model or in its repo. It is loaded at the first
    image, and each image then takes about `max_image_tokens` at most.
    `chat_template` is a Jinja template, or its file, to use in place of the model's own.
    `lora` is a GGUF adapter or a peft folder; or a dict of names to those, of which each request picks one or none.
    """
    placement = backend, context, precision, device, threads, kv_type, gpu_layers, parallel
    options = LoadOptions(*placement, prompt_cache, draft, mmproj, max_image_tokens, chat_template, lora)
    finish = _fetch(source, options, progress or notebook_progress())  # on the caller's thread, so Ctrl-C stops it
    return runner.wait(finish())


async def aload(
    source: Location,
    backend: str = "auto",
    context: int | None = None,
    precision: str = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    progress: StageProgress | None = None,
    kv_type: str = "auto",
    gpu_layers: GpuLayers = None,
    parallel: int = 1,
    prompt_cache: Location | None = None,
    draft: Location = "auto",
    mmproj: Location | None = None,
    max_image_tokens: int | None = None,
    chat_template: Location | None = None,
    lora: Lora = None,
) -> Model:
    placement = backend, context, precision, device, threads, kv_type, gpu_layers, parallel
    options = LoadOptions(*placement, prompt_cache, draft, mmproj, max_image_tokens, chat_template, lora)
    fetch = partial(_fetch, source, options, progress or notebook_progress())
    finish = fetch() if runner.IN_BROWSER else await asyncio.to_thread(fetch)
    return await runner.await_(finish())


async def load_in_worker(
    source: Any, options: LoadOptions, progress: StageProgress, for_chat: bool, cache: bool
) -> Model:
    return await runner.await_(_fetch(source, options, progress)(for_chat=for_chat, cache=cache))


def load_fetched(source: Location, path: Path, options: LoadOptions) -> Model:
    """A model whose `source` is known to be the file `path`, and so is not looked up again."""
    return runner.wait(_fetch(source, options, None, path)())


def load_tokenizer(source: Location) -> Tokenizer:
    """Reads no weights, so a vocabulary-only GGUF works."""
    location = source if runner.IN_BROWSER else _local_path(source, None, to_run=False)

    async def read() -> Tokenizer:
        return Tokenizer.from_header(await read_header(await _open(location)))

    return runner.wait(read())


async def read_model(source: Source, for_chat: bool = False) -> tuple[Header, Tokenizer]:
    """Raises every error that a file can give, so that a bad one opens no device."""
    header = await read_header(source)
    if for_chat:
        refuse_for_chat(header)
    check_model(header)
    return header, Tokenizer.from_header(header)


async def start_in_browser(
    header: Header,
    source: Source,
    tokenizer: Tokenizer,
    options: LoadOptions,
    open_executor: Callable[[str, int | None], Awaitable[Executor]],
    progress: StageProgress | None = None,
    check_gpu: bool = True,
    disk: Disk | None = None,
    stack: Stack | None = None,
) -> EngineLike | EncoderLike:
    executor = await open_executor(options.backend, options.threads)
    open_host = partial(open_executor, "wasm", options.threads)
    return await start_engine(
        header,
        source,
        executor,
        options,
        progress,
        open_host=open_host,
        memory=_browser_memory(),
        tokenizer=tokenizer,
        check_gpu=check_gpu,
        disk=disk,
        stack=stack,
    )


def _browser_memory() -> Memory | None:
    from webgguf.backends.browser import assumed_memory

    return Memory(size, unified=True) if (size := assumed_memory()) else None


def _fetch(
    source: Location, options: LoadOptions, progress: StageProgress | None, path: Path | None = None
) -> Callable[..., Coroutine[Any, Any, Model]]:
    """Outside a browser, blocks until the model is on this disk. Returns the rest of the load."""
    if options.device is not None and (options.backend in BROWSER_BACKENDS or runner.IN_BROWSER):
        raise Error("a browser chooses its own adapter, so its back ends take no device")
    watch_cells()
    options = replace(options, chat_template=given_template(options.chat_template) or None)
    location = source
    if not runner.IN_BROWSER:
        location = path or _local_path(source, progress)
        options = replace(options, draft=_local_path(options.drafter, progress)) if options.drafter else options
        options = replace(options, lora=fetched(options.adapters, progress))
    return partial(_load, source, location, options, progress)


def _local_path(source: Location, progress: StageProgress | None, to_run: bool = True) -> Path:
    from webgguf.sources.fetch import check_runnable, resolve

    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model is named by a path, a URL or a Hub name, not by {type(source).__name__}")
    return resolve(source, progress, check_runnable if to_run else Tokenizer.from_header)


async def _open(location: Location, progress: StageProgress | None = None, cache: bool = True) -> Source:
    if runner.IN_BROWSER:
        from webgguf.backends.browser import open_source

        return await open_source(location, progress, cache)
    return FileSource(Path(location))


async def _load(
    named: Location,
    location: Location,
    options: LoadOptions,
    progress: StageProgress | None,
    for_chat: bool = False,
    cache: bool = True,
) -> Model:
    source = await _open(location, progress, cache)
    header, tokenizer = await read_model(source, for_chat)
    image_rows = image_rows_of(header)
    if options.mmproj and not image_rows:
        raise UnsupportedError(f"{header.name}: this model does not take images, so it has no use for an mmproj file")
    placeholder = Placeholder(image_rows.placeholder, *image_rows.around) if image_rows else None
    chat_format = ChatFormat.from_header(header, tokenizer, placeholder, str(options.chat_template or ""))
    if options.context and options.context > (trained := trained_context(header) or options.context):
        warnings.warn(f"{header.name} was trained on {trained:,} tokens; text past that may be poor", stacklevel=1)
    if image_rows and options.mmproj and not runner.IN_BROWSER:
        await check_local_projector(options, header)
    if options.drafter:
        draft_source = await _open(options.drafter, progress, cache)
        draft_header, draft_tokenizer = await read_model(draft_source)
        check_drafter(header, draft_header)
    stack = await read_stack(options.adapters, header, cache)

    preparing = asyncio.ensure_future(tokenizer._prepare())  # in the waits for the device and the weights
    try:
        engine = await _start(location, source, header, tokenizer, options, progress, stack)
    finally:
        preparing.cancel()
    if options.drafter and isinstance(engine, Engine):  # a headless browser has started its own
        settings = drafter_options(options, engine.info)
        await engine.draft_with(
            _start(options.drafter, draft_source, draft_header, draft_tokenizer, settings, progress)
        )
    embedder = None
    if engine.info.task != "generate":
        embedder = Embedder(cast(EncoderLike, engine), TextFormat(header, tokenizer, engine.info.context))
    vision = vision_for(named, location, header, options, engine.info, cache) if image_rows else None
    return Model(header.name, engine, tokenizer, chat_format, recommended_sampling(header), embedder, vision)


async def _start(
    location: Location,
    source: Source,
    header: Header,
    tokenizer: Tokenizer,
    options: LoadOptions,
    progress: StageProgress | None,
    stack: Stack | None = None,
) -> EngineLike | EncoderLike:
    disk = None if is_encoder(header) else await _disk(source, options, progress)
    if runner.IN_BROWSER:
        from webgguf.backends.browser import open_executor

        return await start_in_browser(
            header, source, tokenizer, options, open_executor, progress, disk=disk, stack=stack
        )
    if options.backend in BROWSER_BACKENDS:
        from webgguf.browser.headless import start_remote_engine

        return await start_remote_engine(Path(location), options, progress, disk=disk, stack=stack)

    from webgguf.api.device_memory import memory_of
    from webgguf.api.devices import open_device
    from webgguf.backends import native

    async def open_cpu() -> Executor:
        return native.open_executor("cpu", threads=options.threads)

    executor = await open_device(options.backend, options.device, options.threads)
    memory = memory_of(executor)
    return await start_engine(
        header,
        source,
        executor,
        options,
        progress,
        open_host=open_cpu,
        memory=memory,
        tokenizer=tokenizer,
        disk=disk,
        stack=stack,
    )


async def _disk(source: Source, options: LoadOptions, progress: StageProgress | None) -> Disk | None:
    if options.prompt_cache is None:
        return None
    if runner.IN_BROWSER:
        from webgguf.engine.prompt_cache.in_browser import private_disk

        return private_disk(str(options.prompt_cache), source)
    from webgguf.engine.prompt_cache import folder, weights  # spelled so, the browser's snapshot leaves them out

    store = folder.FolderStore(options.prompt_cache)
    return Disk.of(store, await weights.weights_digest(cast(FileSource, source), progress))

"""The package's entry point in a browser worker. It answers the requests of web/worker/protocol.ts."""

import asyncio
import json
import os
import pickle
import traceback
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast
from weakref import WeakSet

from js import Blob, console
from pyodide.ffi import JsException, to_js

from webgguf.api.embedding import listed
from webgguf.api.image_sources import MAX_IMAGE_BYTES
from webgguf.api.loading import load_in_worker, read_model, start_in_browser
from webgguf.api.model import Model
from webgguf.api.recommended import recommended_sampling
from webgguf.api.vision import image_places
from webgguf.backends import browser
from webgguf.backends.browser import BrowserExecutor, open_executor, open_source
from webgguf.backends.wire import error_fields
from webgguf.chat.prompt import ChatFormat
from webgguf.engine import Info, LoadOptions, Sampling, Steering, Text, start_engine
from webgguf.engine.adapters import Choice
from webgguf.engine.images import Images
from webgguf.engine.pictures import read_picture
from webgguf.engine.prompt_cache.in_browser import own_folder, served_disk
from webgguf.engine.speculation.smaller import drafter_options
from webgguf.engine.tower import Tower, start_tower
from webgguf.engine.tuning import gpu_speed
from webgguf.errors import Error
from webgguf.gguf.header import read_header
from webgguf.gguf.source import Source
from webgguf.images.picture import Tile
from webgguf.models.towers import read_projector
from webgguf.program import Program, Progress
from webgguf.server.chat import chat_completion

Post = Callable[..., None]


@dataclass
class WorkerRequest:
    """One request, and the way to answer it."""

    number: int
    data: Any  # a JavaScript array of Blobs, or a Uint8Array, if the request has one
    post: Post

    def reply(self, kind: str, value: object = None) -> None:
        if isinstance(value, bytes):
            self.post(self.number, kind, "null", to_js(value))
        else:
            self.post(self.number, kind, json.dumps(value, default=vars))

    def progress(self, stage: str, done: int, total: int) -> None:
        self.reply("progress", {"stage": stage, "done": done, "total": total})

    def finish(self, error: BaseException | None) -> None:
        if error is None:
            self.reply("done")
            return
        if not isinstance(error, Error):
            traceback.print_exception(error)
        self.reply("error", error_fields(error))


class Rehearsal:
    """An executor that allocates and compiles, but reads no weights."""

    def __init__(self, executor: BrowserExecutor) -> None:
        self._executor = executor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        await self._executor.load(replace(program, uploads=[]), source)


class Methods:
    """What a request may name. A method that is not `async` takes effect at once, in the order of the requests."""

    _model: Model
    _engine: Any  # an engine or an encoder; the other side asks only for what it can do
    _executor: BrowserExecutor
    _tower: Tower

    def __init__(self) -> None:
        self._generating: WeakSet[asyncio.Task[Any]] = WeakSet()

    # For web/client: text in, text out.

    async def load(
        self,
        request: WorkerRequest,
        url: str | None = None,
        cache: bool = True,
        for_chat: bool = False,
        hub: str | None = None,
        mmproj_is_last: bool = False,
        **settings: Any,
    ) -> None:
        """The request's data are the model's files, if it has no `url`, then its adapters', and perhaps its projector.

        An adapter that is given as files is here their count.
        """
        if hub:
            os.environ["HF_ENDPOINT"] = hub
        if mmproj_is_last:
            settings["mmproj"] = request.data.pop()
        for name, count in reversed(settings["lora"].items()) if isinstance(settings.get("lora"), dict) else ():
            settings["lora"][name] = request.data.splice(-count) if isinstance(count, int) else count
        warnings.showwarning = lambda message, *_, **__: request.reply("warning", str(message))
        options = LoadOptions(**settings)
        self._model = model = await load_in_worker(url or request.data, options, request.progress, for_chat, cache)
        warnings.showwarning = lambda message, *_, **__: console.warn(str(message))  # the request is about to end
        described = _described(model.info, model._chat_format, model._recommended)
        request.reply("item", described | {"takes_images": bool(model._vision)})

    async def rehearse(self, request: WorkerRequest, url: str, for_chat: bool = False, **settings: Any) -> None:
        """Fails as `load` would if the model cannot run or does not fit, having downloaded only its header."""
        warnings.showwarning = lambda message, *_, **__: request.reply("warning", str(message))
        source = await open_source(url)
        request.progress("Reading the header", 0, source.size)
        header, tokenizer = await read_model(source, for_chat)

        async def rehearsal(backend: str, threads: int | None) -> Any:
            return Rehearsal(cast(BrowserExecutor, await open_executor(backend, threads)))

        engine = await start_in_browser(header, source, tokenizer, LoadOptions(**settings), rehearsal, check_gpu=False)
        chat_format = ChatFormat.from_header(header, tokenizer, template=settings.get("chat_template") or "")
        request.reply("item", _described(engine.info, chat_format, recommended_sampling(header)))

    async def chat(self, request: WorkerRequest, saved_as: str | None = None, **arguments: Any) -> None:
        own_folder.set(saved_as)
        await _put_images_back(arguments.get("messages"), request.data)

        def on_prompt(tokens: int, notice: str | None) -> None:
            request.reply("prompt", {"tokens": tokens, "notice": notice})

        await self._stream(request, self._model.achat(**arguments, on_prompt=on_prompt, on_progress=request.progress))

    async def complete(self, request: WorkerRequest, **arguments: Any) -> None:
        await self._stream(request, self._model.acomplete(**arguments))

    async def chat_completion(self, request: WorkerRequest, body: Any) -> None:
        if isinstance(body, dict) and "messages" in body:
            await _put_images_back(body["messages"], request.data)
            body["messages"] = await self._model._read_images(body["messages"])
        await self._stream(request, chat_completion(self._model, body).documents())

    async def embed(
        self,
        request: WorkerRequest,
        texts: Any,
        kind: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> None:
        """The client cuts and normalises the vectors, which without NumPy would be slow here."""
        embedder = self._model._embedder_for("embed")
        embedder.width(dimensions)
        await self._stream(
            request, embedder.encoder.encode(embedder.format.texts(listed(texts, "texts"), kind, truncate))
        )

    async def rerank(self, request: WorkerRequest, **arguments: Any) -> None:
        request.reply("item", await self._model.arerank(**arguments))

    # For browser/headless.py: the executor, and an engine on top of it.

    async def open_executor(
        self, request: WorkerRequest, backend: str, threads: int | None, default_limits: bool
    ) -> None:
        self._executor = cast(BrowserExecutor, await open_executor(backend, threads, default_limits=default_limits))
        request.reply("item", self._executor.caps)

    async def load_program(self, request: WorkerRequest, program: str) -> None:
        source = await open_source(Blob.new(to_js([request.data])))
        await self._executor.load_json(program, source, partial(request.progress, "Loading weights"))

    def write(self, request: WorkerRequest, buffer: int, offset: int) -> None:
        self._executor.write(buffer, offset, request.data.to_bytes())

    def submit(self, request: WorkerRequest, entry: str, rows: int, repeat: int) -> None:
        self._executor.submit(entry, rows, repeat)

    def read(self, request: WorkerRequest, buffer: int, offset: int, size: int) -> Awaitable[None]:
        queued = self._executor.read(buffer, offset, size)

        async def deliver() -> None:
            request.reply("item", await queued)

        return deliver()

    async def start_engine(
        self, request: WorkerRequest, url: str, options: dict[str, Any], disk: dict[str, str] | None
    ) -> None:
        source = await open_source(url, cache=False)
        header = await read_header(source)
        wanted = LoadOptions(**options)
        open_host = partial(open_executor, "wasm", wanted.threads)
        self._engine = await start_engine(
            header,
            source,
            self._executor,
            wanted,
            request.progress,
            open_host=open_host,
            disk=served_disk(**disk) if disk else None,
            stack=pickle.loads(request.data.to_bytes()),
        )
        if wanted.drafter:
            source = await open_source(wanted.drafter, cache=False)
            header, tokenizer = await read_model(source)
            settings = drafter_options(wanted, self._engine.info)
            starting = start_in_browser(header, source, tokenizer, settings, open_executor, request.progress)
            await self._engine.draft_with(starting)
        request.reply("item", self._engine.info)

    async def speed(self, request: WorkerRequest) -> None:
        request.reply("item", await gpu_speed(self._executor))

    async def generate(
        self,
        request: WorkerRequest,
        prompt: list[int],
        limit: int,
        sampling: Any,
        steering: Any,
        tiles: list[Any],
        lora: list[Any],
    ) -> None:
        images = (
            Images.encoded([(first, _tile(*each)) for first, each in tiles], request.data.to_bytes()) if tiles else None
        )
        settings = Sampling(**sampling), steering and Steering(**steering), images, Choice(*lora)
        steps = self._engine.generate(prompt, limit, *settings)
        self._generating.add(cast(asyncio.Task[Any], asyncio.current_task()))
        await self._stream(request, steps)

    async def start_tower(self, request: WorkerRequest, url: str, max_tokens: int | None, precision: str) -> None:
        source = await open_source(url, cache=False)
        projector = read_projector(await read_header(source), max_tokens)
        open_host = partial(open_executor, "wasm")
        self._tower = await start_tower(projector, source, self._executor, precision, request.progress, open_host)

    async def encode_tiles(self, request: WorkerRequest, tiles: list[Any]) -> None:
        picture = await read_picture(request.data.to_bytes(), "the image")
        await self._stream(request, self._tower.encode(picture, [_tile(*each) for each in tiles]))

    async def saved(self, request: WorkerRequest) -> None:
        if cancelled := [task for task in self._generating if task.cancelling()]:
            await asyncio.wait(cancelled)
        await self._engine.saved()

    async def logits(self, request: WorkerRequest, ids: list[int], stepwise: bool, skip: int) -> None:
        await self._stream(request, self._engine.logits(ids, stepwise, skip))

    async def encode(self, request: WorkerRequest, texts: list[Any]) -> None:
        await self._stream(request, self._engine.encode(Text(*text) for text in texts))

    async def measure(self, request: WorkerRequest, **arguments: int) -> None:
        request.reply("item", await self._engine.measure(**arguments))

    async def profile(self, request: WorkerRequest, **arguments: int) -> None:
        request.reply("item", await self._engine.profile(**arguments))

    async def _stream(self, request: WorkerRequest, items: AsyncGenerator[Any, None]) -> None:
        async with aclosing(items):
            async for item in items:
                request.reply("item", item)


async def _put_images_back(messages: Any, blobs: Any) -> None:
    """Undoes web/client/images.ts. Of a file that is too long, only enough is read to tell that."""
    for index, place in image_places(messages):
        if "blob" in (part := messages[index]["content"][place]):
            try:
                part["image"] = (await blobs[part.pop("blob")].slice(0, MAX_IMAGE_BYTES + 1).arrayBuffer()).to_bytes()
            except JsException as error:
                raise Error(f"cannot read the image in messages[{index}]: {error.message}") from error


def _tile(sizes: list[Any], box: Any, rows: int, columns: int) -> Tile:
    return Tile(tuple(map(tuple, sizes)), tuple(box), rows, columns)


def _described(info: Info, chat_format: ChatFormat, sampling: Mapping[str, float]) -> dict[str, Any]:
    return vars(info) | {"has_chat_template": bool(chat_format.template), "sampling": sampling}


def serve(post: Post, host: Any) -> Callable[[int, str, str, Any], None]:
    """Returns the function that takes each request."""
    browser.host = host
    methods = Methods()
    running: dict[int, asyncio.Future[None]] = {}

    def receive(number: int, method: str, arguments: str, data: Any) -> None:
        if method == "cancel":
            if number in running:
                running.pop(number).cancel()
            return
        request = WorkerRequest(number, data, post)

        def settle(task: asyncio.Future[None]) -> None:
            running.pop(number, None)
            request.finish(None if task.cancelled() else task.exception())

        try:
            work = getattr(methods, method)(request, **json.loads(arguments))
        except Exception as error:
            request.finish(error)
        else:
            if work is not None:
                running[number] = asyncio.ensure_future(work)
                running[number].add_done_callback(settle)

    return receive

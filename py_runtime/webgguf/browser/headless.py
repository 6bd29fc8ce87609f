"""The `webgpu` and `wasm` back ends on a desktop: proxies for an engine or an executor in a headless browser's worker.

`default_limits` holds the device to WebGPU's default limits and no features, or WASM to plain SIMD, for tests.
"""

import asyncio
import pickle
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from starlette.routing import BaseRoute

from webgguf.backends.wire import program_json
from webgguf.browser.channel import Channel
from webgguf.browser.prompt_routes import prompt_route
from webgguf.browser.site import model_route, model_url
from webgguf.engine import Info, LoadOptions, Logprob, Sampling, Steering, Step, Text
from webgguf.engine.adapters import USUAL, Choice, Stack
from webgguf.engine.images import Images
from webgguf.engine.layout import Machine
from webgguf.engine.prompt_cache import Disk
from webgguf.engine.tuning import Speed
from webgguf.errors import DeviceError
from webgguf.gguf.source import Source
from webgguf.images.picture import Picture, Tile
from webgguf.program import Caps, Executor, Program, Progress
from webgguf.progress import StageProgress

START_SECONDS = 120
TEXTS_A_REQUEST = 512


async def start_remote_engine(
    path: Path,
    options: LoadOptions,
    progress: StageProgress | None,
    *,
    default_limits: bool = False,
    disk: Disk | None = None,
    stack: Stack | None = None,
) -> "RemoteEngine":
    routes, lent = list[BaseRoute](), None
    if disk:
        url, route = prompt_route(disk.open())
        routes, lent = [route], {"url": url, "weights": await disk.weights()}
    if options.drafter:
        drafter = Path(options.drafter)
        routes.append(model_route(f"/draft/{drafter.name}", drafter))
        options = replace(options, draft=model_url(drafter, "draft"))
    async with _starting(path, options.backend, options.threads, default_limits, routes) as (channel, _):
        options = replace(options, prompt_cache=None, mmproj=None, lora=None)
        started = channel.request("start_engine", pickle.dumps(stack), url=model_url(path), options=options, disk=lent)
        return RemoteEngine(channel, Info(**await started.result(progress)), saves=bool(disk))


async def start_remote_tower(path: Path, options: LoadOptions, progress: StageProgress | None) -> "RemoteTower":
    async with _starting(path, options.backend, options.threads, False) as (channel, _):
        settings: dict[str, Any] = {"max_tokens": options.max_image_tokens, "precision": options.precision}
        await channel.request("start_tower", url=model_url(path), **settings).result(progress)
        return RemoteTower(channel)


async def open_remote_executor(
    backend: str = "webgpu", *, threads: int | None = None, default_limits: bool = False
) -> Executor:
    async with _starting(None, backend, threads, default_limits) as (channel, caps):
        return RemoteExecutor(channel, caps)


async def remote_machine(backend: str, threads: int | None) -> Machine:
    async with _starting(None, backend, threads, False) as (channel, caps):
        speed = Speed(*await channel.request("speed"))
    channel.close()
    return Machine(caps, speed)


class RemoteEngine:
    """It stands for an engine or an encoder, as `info.task` says."""

    def __init__(self, channel: Channel, info: Info, saves: bool) -> None:
        self._channel = channel
        self._saves = saves
        self.info = info

    async def generate(
        self,
        prompt: list[int],
        limit: int,
        sampling: Sampling,
        steering: Steering | None = None,
        images: Images | None = None,
        lora: Choice = USUAL,
    ) -> AsyncGenerator[Step, None]:
        shown = images.shown if images else []
        rows, tiles = await images.encode(shown) if images else [], [(each.first, each.tile) for each in shown]
        asked = {"prompt": prompt, "limit": limit, "sampling": sampling, "steering": steering, "tiles": tiles}
        pending = self._channel.request("generate", b"".join(rows), lora=lora, **asked)
        try:
            async with aclosing(pending.items()) as steps:
                async for step in steps:
                    scores = [Logprob(**each | {"top": [*map(tuple, each["top"])]}) for each in step["logprobs"]]
                    yield Step(**step | {"logprobs": scores})
        except GeneratorExit:  # to the worker this is a cancel, after which it saves without being waited for
            if self._saves:
                with suppress(DeviceError):
                    await self._channel.request("saved")
            raise

    async def logits(self, ids: list[int], stepwise: bool = False, skip: int = 0) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._channel.request("logits", ids=ids, stepwise=stepwise, skip=skip).items()) as chunks:
            async for chunk in chunks:
                yield chunk

    async def encode(self, texts: Iterable[Text]) -> AsyncGenerator[bytes, None]:
        remaining = iter(texts)
        while some := list(islice(remaining, TEXTS_A_REQUEST)):
            async with aclosing(self._channel.request("encode", texts=some).items()) as batches:
                async for vectors in batches:
                    yield vectors

    async def measure(
        self, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float = 0.0
    ) -> dict[str, Any]:
        sizes: dict[str, Any] = {"prompt_tokens": prompt_tokens, "steps": steps, "depth": depth, "runs": runs}
        return dict(await self._channel.request("measure", temperature=temperature, **sizes))

    async def profile(self, prompt_tokens: int, depth: int) -> dict[str, Any]:
        return dict(await self._channel.request("profile", prompt_tokens=prompt_tokens, depth=depth))

    def close(self) -> None:
        self._channel.close()


class RemoteTower:
    """In a browser of its own, which also decodes the pictures."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def encode(self, picture: Picture, tiles: list[Tile]) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._channel.request("encode_tiles", picture.data, tiles=tiles).items()) as results:
            async for rows in results:
                yield rows

    def close(self) -> None:
        self._channel.close()


class RemoteExecutor:
    """For small Programs: `load` sends the whole source in one message."""

    def __init__(self, channel: Channel, caps: Caps) -> None:
        self._channel = channel
        self.caps = caps

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        pending = self._channel.request(
            "load_program", await source.read(0, source.size), program=program_json(program)
        )
        await pending.result(lambda _, done, total: progress(done, total) if progress else None)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._channel.notify("write", data, buffer=buffer, offset=offset)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        self._channel.notify("submit", entry=entry, rows=rows, repeat=repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return self._channel.request("read", buffer=buffer, offset=offset, size=size)

    def close(self) -> None:
        self._channel.close()


@asynccontextmanager
async def _starting(
    model: Path | None, backend: str, threads: int | None, default_limits: bool, routes: Sequence[BaseRoute] = ()
) -> AsyncIterator[tuple[Channel, Caps]]:
    """Opens a browser and its device, and ends the browser if that or the block fails."""
    channel = Channel(model, routes)
    try:
        opened = channel.request("open_executor", backend=backend, threads=threads, default_limits=default_limits)
        try:
            caps = await asyncio.wait_for(opened.result(), START_SECONDS)
        except TimeoutError:
            raise DeviceError(
                f"the browser did not open the {backend} back end within {START_SECONDS} seconds"
            ) from None
        yield channel, Caps(**caps)
    except BaseException:
        channel.close()
        raise

"""Where a model's projector file comes from, and where its tower runs: on a device like the model's own."""

import asyncio
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from webgguf.api import runner
from webgguf.api.vision import TowerLike, Vision
from webgguf.engine import Info, LoadOptions
from webgguf.engine.options import BROWSER_BACKENDS
from webgguf.engine.tower import start_tower
from webgguf.gguf.header import Header, read_header
from webgguf.gguf.source import FileSource, Source
from webgguf.models.towers import Projector, read_projector
from webgguf.progress import StageProgress, no_progress

Location = str | os.PathLike[str]


def vision_for(
    named: Location, location: Location, header: Header, options: LoadOptions, info: Info, cache: bool
) -> Vision:
    """The user `named` the model, which is now at `location`."""
    find = partial(_find, named, location, header.name, options.mmproj, cache)
    return Vision(header, options.max_image_tokens, find, partial(_start, _on_the_same_device(options, info)))


async def check_local_projector(options: LoadOptions, model: Header) -> None:
    """A wrong file is then an error at once, and not at the first image. What must be fetched waits for that."""
    from webgguf.sources.fetch import names_a_file, resolve

    if options.mmproj and names_a_file(options.mmproj):
        header = await read_header(FileSource(resolve(options.mmproj)))
        read_projector(header, options.max_image_tokens).check_against(model)


def _on_the_same_device(options: LoadOptions, info: Info) -> LoadOptions:
    """`auto` may have passed over a GPU, and `gpu_layers` may have left it out."""
    return replace(options, backend=info.backend, device=options.device if info.backend != "cpu" else None)


async def _find(
    named: Location, location: Location, name: str, mmproj: Location | None, cache: bool, progress: StageProgress | None
) -> Source | None:
    if runner.IN_BROWSER:
        from webgguf.api.browser_projector import open_projector

        return await open_projector(named, name, mmproj, cache)
    from webgguf.sources.projector import find_projector

    path = await asyncio.to_thread(find_projector, named, Path(location), mmproj, progress or no_progress)
    return FileSource(path) if path else None


async def _start(
    options: LoadOptions, projector: Projector, source: Source, progress: StageProgress | None
) -> TowerLike:
    if runner.IN_BROWSER:
        from webgguf.backends.browser import BrowserSource, open_executor

        cast(BrowserSource, source).progress = progress or no_progress  # an earlier answer may have found the file
        executor = await open_executor(options.backend, options.threads)
        open_host = partial(open_executor, "wasm", options.threads)
    elif options.backend in BROWSER_BACKENDS:
        from webgguf.browser.headless import start_remote_tower

        return await start_remote_tower(cast(FileSource, source).files[0].path, options, progress)
    else:
        from webgguf.api.devices import open_device

        executor = await open_device(options.backend, options.device, options.threads)
        open_host = partial(open_device, "cpu", None, options.threads)
    return await start_tower(projector, source, executor, options.precision, progress, open_host)

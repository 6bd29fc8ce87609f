"""Finds the mmproj file that goes with a model in a browser, as sources/projector.py does natively."""

from pathlib import Path
from typing import Any

from webgguf.backends.browser import files_among, hub_files, is_hub_name, is_local, open_source
from webgguf.errors import Error
from webgguf.gguf.source import Source
from webgguf.sources.listing import choose, projector_among


async def open_projector(named: object, model: str, mmproj: object, cache: bool) -> Source | None:
    """The user `named` the model, whose file is called `model`. No weights are fetched yet."""
    found = await (_beside(named, model, cache) if mmproj is None else _chosen(mmproj, model, cache))
    return None if found is None else await open_source(found, None, cache)


async def _beside(named: Any, model: str, cache: bool) -> object:
    if is_local(named):
        files = {file.name: file for file in Path(named).parent.glob("*.gguf")}
        return files.get(projector_among([*files], model, one_family=False) or "")
    if isinstance(named, str):
        return await _in_repo(named, model, None, cache)
    chosen = files_among(named)
    return chosen.get(projector_among([*chosen], model, one_family=True) or "")


async def _chosen(mmproj: object, model: str, cache: bool) -> object:
    """A Hub name stands for its repo's projector, and not for its model."""
    if not isinstance(mmproj, str) or is_local(mmproj) or not is_hub_name(mmproj):
        return mmproj
    if not (url := await _in_repo(mmproj, model, mmproj.partition(":")[2], cache)):
        raise Error(f"{mmproj} has no mmproj file")
    return url


async def _in_repo(address: str, model: str, tag: str | None, cache: bool) -> str | None:
    """A copy in the cache comes first, so that no network is needed."""
    for cached in (True, False) if cache else (False,):
        urls = await hub_files(address, cached)
        files = [file for file in urls if not tag or choose([file], tag)]
        if file := projector_among(files, model, one_family=True):
            return urls[file]
    return None

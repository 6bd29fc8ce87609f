"""The stores of web/cache/, for an engine that runs in Pyodide."""

from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from pyodide.ffi import JsException, to_js

from webgguf.backends import browser
from webgguf.engine.prompt_cache.store import Disk, StoredFile
from webgguf.gguf.source import Source

own_folder: ContextVar[str | None] = ContextVar("own_folder", default=None)  # the chat page has one for each chat


def private_disk(name: str, source: Source) -> Disk:
    """In the origin private file system."""
    assert isinstance(source, browser.BrowserSource)
    host = browser.host
    return Disk(lambda: BrowserStore(host.openPrompts(own_folder.get() or name)), lambda: host.identify(source.handle))


def served_disk(url: str, weights: str) -> Disk:
    """A folder of the process that drives a headless browser."""
    return Disk.of(BrowserStore(browser.host.openServedPrompts(url)), weights)


class BrowserStore:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    async def budget(self) -> int:
        return int(await _settled(self._handle.budget()))

    async def names(self) -> list[str]:
        return list(await _settled(self._handle.names()))

    async def files(self) -> list[StoredFile]:
        return [StoredFile(*file) for file in (await _settled(self._handle.files())).to_py()]

    async def read(self, name: str, most: int) -> bytes:
        data: bytes = (await _settled(self._handle.read(name, most))).to_bytes()
        return data

    async def write(self, name: str, data: bytes) -> None:
        await _settled(self._handle.write(name, to_js(data)))

    async def remove(self, path: str) -> None:
        await _settled(self._handle.remove(path))


async def _settled(promise: Awaitable[Any]) -> Any:
    try:
        return await promise
    except JsException as error:
        raise OSError(error.message) from error

"""Where entries lie: what a place for them must do, and the one in host memory."""

import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol, Self

NOT_SAVED = "a prompt was not saved, so it may be read again"


class StoredFile(NamedTuple):
    path: str  # its name, after a folder if it is another store's
    size: int
    written: float  # only the order matters


class Store(Protocol):
    """Named files, which may be damaged, and may come and go at any time. Every failure is an `OSError`."""

    async def budget(self) -> int:
        """The bytes that `files` may add up to."""

    async def names(self) -> list[str]: ...

    async def files(self) -> list[StoredFile]:
        """Its own, and those of any store that shares its budget."""

    async def read(self, name: str, most: int) -> bytes: ...

    async def write(self, name: str, data: bytes) -> None: ...

    async def remove(self, path: str) -> None:
        """Takes a name or a path. A file that is gone already is no failure."""


class Disk(NamedTuple):
    """A place that outlives the model."""

    open: Callable[[], Store]  # asked at the start of each answer
    weights: Callable[[], Awaitable[str]]  # what tells them from any others; asked once they have loaded

    @classmethod
    def of(cls, store: Store, weights: str) -> Self:
        async def known() -> str:
            return weights

        return cls(lambda: store, known)


class MemoryStore:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._files: dict[str, bytes] = {}

    @property
    def is_used(self) -> bool:
        return bool(self._files)

    async def budget(self) -> int:
        return self._budget

    async def names(self) -> list[str]:
        return list(self._files)

    async def files(self) -> list[StoredFile]:
        return list(map(StoredFile, self._files, map(len, self._files.values()), itertools.count()))

    async def read(self, name: str, most: int) -> bytes:
        if name not in self._files:
            raise FileNotFoundError(name)
        return self._files[name][:most]

    async def write(self, name: str, data: bytes) -> None:
        self._files[name] = data

    async def remove(self, path: str) -> None:
        self._files.pop(path, None)

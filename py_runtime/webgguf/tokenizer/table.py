"""A large dictionary that is built at its first use, or before that in slices, while a load waits for its weights."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from threading import Lock
from typing import Generic, TypeVar

_SLICE = 4096  # about a millisecond, in which a load's threads do not run out of work

V = TypeVar("V")


class Table(Generic[V]):
    def __init__(self, items: Iterator[tuple[str, V]]) -> None:
        self._items = items
        self._table: dict[str, V] = {}
        self._lock = Lock()  # any thread may be the first to tokenise

    def whole(self) -> dict[str, V]:
        with self._lock:
            self._table.update(self._items)
        return self._table

    async def build(self) -> None:
        while True:
            with self._lock:
                if not (items := list(islice(self._items, _SLICE))):
                    return
                self._table.update(items)
            await asyncio.sleep(0)

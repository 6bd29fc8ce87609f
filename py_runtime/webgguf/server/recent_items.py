"""The latest items that the Responses API gave out. Vercel's AI SDK sends back their ids, and not their text."""

import json
from collections import OrderedDict
from threading import Lock

from webgguf.errors import Error
from webgguf.server.jobs import Document

MAX_BYTES = 8 << 20


class RecentItems:
    """An id is too long to guess, so only the client that was given an item can name it."""

    def __init__(self) -> None:
        self._items: OrderedDict[str, str] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()  # a long request is read on another thread

    def add(self, item: Document) -> None:
        with self._lock:
            self._items[item["id"]] = text = json.dumps(item)
            self._bytes += len(text)
            while self._bytes > MAX_BYTES:
                self._bytes -= len(self._items.popitem(last=False)[1])

    def get(self, name: str, place: str) -> Document:
        with self._lock:
            if name not in self._items:
                raise Error(
                    f"{place} is an item_reference to {name!r:.60}, which this server does not hold; "
                    "set store to false, so that the client sends whole items"
                )
            self._items.move_to_end(name)
            item: Document = json.loads(self._items[name])
        return item

"""Limits on the time and memory that one rendering of a chat template may take."""

import time
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from webgguf.chores import give_way
from webgguf.errors import Error

# Published templates take milliseconds, and a few times the size of their prompt.
MAX_SECONDS = 10
MAX_VALUE_SIZE = 1 << 24
MAX_TOTAL_SIZE = 1 << 27
MAX_DEPTH = 48
MAX_INTEGER_BITS = 256

# Sizes are in characters. An item of a list or mapping counts for about its overhead in bytes.
ITEM_SIZE = 32
_COLLECTIONS = (list, tuple, KeysView, ValuesView, ItemsView)


class Budget:
    def __init__(self) -> None:
        self._deadline = time.monotonic() + MAX_SECONDS
        self._spent = 0

    def spend(self, size: int = 0) -> None:
        give_way()
        self._spent += size
        if size > MAX_VALUE_SIZE or self._spent > MAX_TOTAL_SIZE:
            raise Error("the chat template needs too much memory")
        if time.monotonic() > self._deadline:
            raise Error(f"the chat template ran for more than {MAX_SECONDS} seconds")


def printed_size(value: Any, depth: int = 0) -> int:
    """About the length of `value` in print, where a shared part counts each time. Too large a value is an error."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        if value.bit_length() > MAX_INTEGER_BITS:
            raise Error("the chat template makes too large a number")
        return 0
    if isinstance(value, range):
        return ITEM_SIZE * len(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    elif not isinstance(value, _COLLECTIONS):
        return 0
    if depth > MAX_DEPTH:
        raise Error("the chat template nests values too deeply")
    size = 0
    for item in value:
        size += ITEM_SIZE + printed_size(item, depth + 1)
        if size > MAX_VALUE_SIZE:
            raise Error("the chat template needs too much memory")
    return size

"""Reads GGUF's values one after another, fetching more of the source only as it is needed."""

import struct
from typing import Any

from webgguf.errors import FormatError
from webgguf.gguf.source import Source
from webgguf.gguf.strings import read_strings

# The largest published headers have about 40 MiB and a million array items.
MAX_HEADER_BYTES = 128 << 20
MAX_ARRAY_ITEMS = 1 << 23
MAX_NESTING = 4

# Pieces double: a small header costs one request, and a large one drags in few weights.
_FIRST_PIECE = 256 << 10
_LARGEST_PIECE = 4 << 20

_SCALAR_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING = 8
_ARRAY = 9


class Cursor:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._buffer = b""
        self._at = 0
        self._fetched = 0
        self._piece = _FIRST_PIECE
        self._array_items = 0

    @property
    def position(self) -> int:
        return self._fetched - len(self._buffer) + self._at

    def damaged(self, cause: str) -> FormatError:
        return FormatError(f"{self._source.name} is damaged: {cause}")

    async def peek(self, length: int) -> bytes:
        await self._need(length)
        return self._buffer[self._at : self._at + length]

    async def unpack(self, codes: str) -> tuple[Any, ...]:
        size = struct.calcsize("<" + codes)
        await self._need(size)
        self._at += size
        return struct.unpack_from("<" + codes, self._buffer, self._at - size)

    async def string(self, what: str, limit: int = MAX_HEADER_BYTES) -> str:
        (length,) = await self.unpack("Q")
        if length > limit:
            raise self.damaged(f"{what} has an absurd length of {length:,} bytes")
        (data,) = await self.unpack(f"{length}s")
        return str(data, "utf-8", "replace")

    async def value(self, key: str, type_id: int, depth: int = 0) -> Any:
        if type_id == _STRING:
            return await self.string(f"the value of {key!r}")
        if type_id == _ARRAY:
            return await self._array(key, depth + 1)
        return (await self.unpack(self._scalar_code(key, type_id)))[0]

    async def _array(self, key: str, depth: int) -> list[Any]:
        if depth > MAX_NESTING:
            raise self.damaged(f"{key!r} has arrays nested more than {MAX_NESTING} deep")
        type_id, count = await self.unpack("IQ")
        self._array_items += count
        if self._array_items > MAX_ARRAY_ITEMS:
            raise self.damaged(f"{key!r} has an absurd count of {count:,} items")
        if type_id == _STRING:
            return await self._strings(key, count)
        if type_id == _ARRAY:
            return [await self._array(key, depth + 1) for _ in range(count)]
        return list(await self.unpack(f"{count}{self._scalar_code(key, type_id)}"))

    async def _strings(self, key: str, count: int) -> list[str]:
        strings: list[str] = []
        while len(strings) < count:
            strings.append(await self.string(f"an item of {key!r}"))
            buffered, self._at = read_strings(self._buffer, self._at, count - len(strings))
            strings += buffered
        return strings

    def _scalar_code(self, key: str, type_id: int) -> str:
        if type_id not in _SCALAR_CODES:
            raise self.damaged(f"{key!r} has the unknown value type {type_id}")
        return _SCALAR_CODES[type_id]

    async def _need(self, length: int) -> None:
        end = self.position + length
        if end <= self._fetched:
            return
        name, size = self._source.name, self._source.size
        if end > MAX_HEADER_BYTES:
            raise self.damaged(f"its header has an absurd length of over {MAX_HEADER_BYTES >> 20} MiB")
        if end > size:
            raise FormatError(f"{name} is cut short: it ends inside its header, after {size:,} bytes")
        wanted = min(max(end - self._fetched, self._piece), size - self._fetched)
        self._buffer = self._buffer[self._at :] + await self._source.read(self._fetched, wanted)
        self._at = 0
        self._fetched += wanted
        self._piece = min(2 * self._piece, _LARGEST_PIECE)

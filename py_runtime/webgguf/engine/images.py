"""The images of a prompt: where they stand among its tokens, and how their rows get into a slot."""

import asyncio
import io
from array import array
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from webgguf.images.picture import Picture, Tile
from webgguf.step import AXIS_PORTS, Row, packed

LONG_TEXT = 64  # tokens before a tile, from which on they take a chunk of plain prefill


class Shown(NamedTuple):
    """A tile in a prompt."""

    first: int
    picture: Picture
    tile: Tile

    @property
    def end(self) -> int:
        return self.first + self.tile.tokens


@dataclass(eq=False)
class Images:
    """`encode` gives each tile's rows of f32. It is asked only for those that the slot has not read."""

    shown: list[Shown]  # in order
    encode: Callable[[list[Shown]], Awaitable[list[bytes]]]
    encoding: "asyncio.Future[None] | None" = None
    _rows: dict[Shown, bytes] = field(default_factory=dict)

    @classmethod
    def encoded(cls, tiles: list[tuple[int, Tile]], rows: bytes) -> "Images":
        """From each tile's first position, and all their rows end to end."""
        shown = [Shown(first, Picture(b"", b"", 0, 0), tile) for first, tile in tiles]
        stream, row_bytes = io.BytesIO(rows), len(rows) // sum(tile.tokens for _, tile in tiles)
        own = {each: stream.read(row_bytes * each.tile.tokens) for each in shown}
        return cls(shown, lambda wanted: asyncio.sleep(0, [own[each] for each in wanted]))

    @property
    def awaited(self) -> bool:
        return bool(self.encoding and not self.encoding.done())

    def prepare(self, first: int, fail: Callable[[Exception], None]) -> None:
        """Starts to encode the tiles that have rows from this position on."""

        async def encode(missing: list[Shown]) -> None:
            try:
                self._rows |= zip(missing, await self.encode(missing), strict=True)
            except Exception as error:
                fail(error)

        self.cancel()
        if missing := [each for each in self.shown if each.end > first and each not in self._rows]:
            self.encoding = asyncio.ensure_future(encode(missing))

    def cancel(self) -> None:
        if self.encoding:
            self.encoding.cancel()
        self.encoding = None

    def outside(self, position: int) -> int:
        """The position, or the start of the tile that it would cut in two."""
        return next((each.first for each in self.shown if each.first < position < each.end), position)

    def text_until(self, first: int, end: int) -> int:
        """Where a chunk of plain text from `first` has to end: at once, if a tile is too near for one to pay."""
        tile = next((each.first for each in self.shown if each.end > first), end)
        return min(tile, end) if tile >= min(end, first + LONG_TEXT) else first

    def rope_shift(self, position: int) -> int:
        """What is added to the rope position of text here. With three axes, a tile counts as its longer side."""
        tiles = (each.tile for each in self.shown if each.end <= position)
        return sum(max(tile.rows, tile.columns) - tile.tokens for tile in tiles)

    def inputs(self, rows: list[Row]) -> dict[str, bytes]:
        """For `prefill_images`, by port. A model has only those that it needs."""
        first, end = rows[0].position, rows[-1].position + 1
        width = next(len(data) // 4 // each.tile.tokens for each, data in self._rows.items())
        given, is_text = bytearray(4 * width * len(rows)), array("f", [1]) * len(rows)
        ahead = array("i", [0]) * len(rows)  # the later rows that each sees, if attention goes both ways
        places = [(position + self.rope_shift(position),) * 3 for position in range(first, end)]
        for each in self.shown:
            start = each.first + self.rope_shift(each.first)
            for position in range(max(first, each.first), min(end, each.end)):
                row, own = position - first, position - each.first
                given[4 * width * row : 4 * width * (row + 1)] = self._rows[each][
                    4 * width * own : 4 * width * (own + 1)
                ]
                is_text[row], ahead[row] = 0, each.end - 1 - position
                places[row] = start, start + own // each.tile.columns, start + own % each.tile.columns
        last_seen = [Row(0, row.position + n, row.cell + n) for row, n in zip(rows, ahead, strict=True)]
        ports = {"input.image_rows": bytes(given), "input.is_text": is_text.tobytes(), "input.ahead": ahead.tobytes()}
        for axis, port in enumerate(AXIS_PORTS):
            ports[port] = packed([Row(0, place[axis], row.cell) for row, place in zip(rows, places, strict=True)])
        return ports | {"input.last_seen": packed(last_seen)}

"""A picture, and the tiles in which a model sees it."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

MAX_PIXELS = 128_000_000  # above a phone's 108 megapixels


@dataclass(frozen=True)
class Picture:
    """An image file that can be decoded. Its size is as it is shown, after any rotation that the file asks for."""

    data: bytes = field(repr=False, compare=False)
    digest: bytes  # SHA-256 of `data`
    width: int
    height: int


class Tile(NamedTuple):
    """A part of a picture that the tower encodes on its own, to `rows` by `columns` tokens."""

    sizes: tuple[tuple[int, int], ...]  # the picture is resized to each width and height in turn,
    box: tuple[int, int, int, int]  # and then cut to this left, top, right and bottom
    rows: int
    columns: int

    @property
    def tokens(self) -> int:
        return self.rows * self.columns


# What takes the place of the template's image token: tiles, and text in which control tokens are parsed.
Framing = list[str | Tile]


class Patching(NamedTuple):
    """How a tower wants its pixels."""

    size: int  # of a patch's side
    merge: int  # patches along a token's side
    resampling: str  # "bilinear", "bicubic" or "lanczos"
    means: tuple[float, ...]  # of each colour, from 0 to 1
    deviations: tuple[float, ...]


def patch_places(tile: Tile, merge: int) -> list[tuple[int, int]]:
    """The row and column of each patch, token by token, so that those which make a token are neighbours."""
    tokens = product(range(tile.rows), range(tile.columns), range(merge), range(merge))
    return [(row * merge + down, column * merge + across) for row, column, down, across in tokens]

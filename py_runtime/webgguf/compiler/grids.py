"""The grids of the IQ formats, which shaders find at the start of each buffer of such weights."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from webgguf.gguf.formats import FORMATS


class Grid(NamedTuple):
    formats: tuple[str, ...]  # that use it
    offset: int  # in bytes, and a multiple of 16
    points: int
    words: int  # of a point

    @property
    def plane(self) -> int:
        return self.offset // 16

    @property
    def end(self) -> int:
        return self.offset + 4 * self.words * self.points


def grids_of(dtypes: Iterable[str]) -> dict[str, Grid]:
    """Those that a buffer of weights in these formats holds, end to end."""
    grids, offset = {}, 0
    for name in sorted({FORMATS[dtype].grid for dtype in dtypes} - {""}):
        points, words = grid_contents(name)
        formats = tuple(form.name for form in FORMATS.values() if form.grid == name)
        grids[name] = Grid(formats, offset, points, len(words) // points)
        offset = grids[name].end
    return grids


def grid_bytes(dtypes: Iterable[str]) -> int:
    return max((grid.end for grid in grids_of(dtypes).values()), default=0)


@cache
def grid_contents(name: str) -> tuple[int, tuple[int, ...]]:
    """A grid's count of points, and their words."""
    from webgguf.gguf.generated_grids import GRIDS  # a build writes it, and no other format needs one

    points, words = GRIDS[name]
    return points, tuple(words)

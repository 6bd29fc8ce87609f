"""The IQ formats' grids, from the `gguf` package: as a header for the C core, and as a module for the shaders."""

from pathlib import Path
from runpy import run_path
from typing import NamedTuple

import numpy as np
from gguf import quants
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
GGUF = HERE.parent / "py_runtime" / "webgguf" / "gguf"
NOTE = "Written by native_backends/grids.py at each build."


class Grid(NamedTuple):
    """Points of 4 or 8 weights, each of which is one of a few `values`."""

    points: NDArray[np.float32]
    values: tuple[int, ...]

    @classmethod
    def named(cls, name: str) -> "Grid":
        quant = getattr(quants, name.upper())
        quant.init_grid()
        return cls(quant.grid.reshape(quant.grid_shape), quant.grid_map)

    def levels(self) -> list[int]:
        """A word a point. Byte i has weight i's place among the values, and in its high nibble weight i + 4's.

        Where points of 4 weights are too many for a byte to name, the high nibbles have the point 256 further on.
        """
        words = np.searchsorted(self.values, self.points).astype(np.uint8).view("<u4")
        if words.shape == (512, 1):
            words = words.reshape(2, 256).T
        return (words[:, 0] | words[:, 1] << 4 if words.shape[1] == 2 else words[:, 0]).tolist()

    def for_shaders(self) -> list[int]:
        """A byte a weight, since WGSL cannot shuffle bytes. The levels of -1, 0 and 1 need no shuffle."""
        if self.values == (-1, 0, 1):
            return self.levels()
        return self.points.astype(np.uint8).view("<u4").ravel().tolist()


def files() -> dict[Path, str]:
    formats = run_path(str(GGUF / "formats.py"))["WEIGHT_FORMATS"]
    grids = {form.grid: Grid.named(form.grid) for form in formats if form.grid}
    header = f'// {NOTE}\n#pragma once\n\n#include "core.h"\n\n'
    module = f"# {NOTE}\nGRIDS: dict[str, tuple[int, list[int]]] = {{\n"
    for name, grid in grids.items():
        header += f"static const uint32_t {name.upper()}_GRID[] = {{{', '.join(map(hex, grid.levels()))}}};\n"
        module += f"    {name!r}: ({len(grid.points)}, {grid.for_shaders()}),\n"
    return {HERE / "include" / "generated_grids.h": header, GGUF / "generated_grids.py": module + "}\n"}

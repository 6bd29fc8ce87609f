"""Tensors, views of them, and the nodes that read and write those views."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Any, Literal

from webgguf.gguf.formats import FORMATS
from webgguf.graph.ops import OPS


@dataclass(frozen=True, eq=False)
class Tensor:
    """Storage. Weights come from the file (or from `words`), state outlives an entry, and scratch does not."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    role: Literal["weights", "state", "scratch"]
    file_offset: int = 0
    words: tuple[int, ...] | None = field(default=None, repr=False)
    interleave: tuple[int, int] | None = None  # the file has its matrix rows in runs: (rows a run, rows between starts)
    scale: "Value | None" = None  # what its products are multiplied by: one number, or one for each matrix of a stack

    @cached_property
    def nbytes(self) -> int:
        return FORMATS[self.dtype].bytes_for(prod(self.shape))

    def whole(self, row_axis: int | None = None) -> "Value":
        return Value(self, self.shape, _strides(self.shape), 0, row_axis)


@lru_cache
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Value:
    """A view, slowest axis first and counted in elements.

    `row_axis` is sized for the most rows that an entry takes; a submit says how many of them are live.
    """

    tensor: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    row_axis: int | None = None

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def width(self) -> int:
        return self.shape[-1]

    def first_rows(self, rows: int) -> "Value":
        return Value(self.tensor, (rows, *self.shape[1:]), self.strides, self.offset, 0)

    def column(self, index: int) -> "Value":
        return Value(self.tensor, self.shape[:1], self.strides[:1], self.offset + index, self.row_axis)


def constant(name: str, values: Sequence[float], shape: tuple[int, ...] = ()) -> Value:
    """Weights that come from no file."""
    words = struct.unpack(f"<{len(values)}I", struct.pack(f"<{len(values)}f", *values))
    return Tensor(name, "f32", shape or (len(values),), "weights", words=words).whole()


@dataclass(eq=False)
class Node:
    op: str
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    attrs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        if not OPS[self.op].accepts(self.inputs.keys(), self.outputs.keys(), self.attrs.keys()):
            names = f"reads {[*self.inputs]}, writes {[*self.outputs]} and takes {[*self.attrs]}"
            raise TypeError(f"a {self.op} node {names}, which its row in graph/ops.py does not allow")

    @property
    def operands(self) -> dict[str, Value]:
        return self.inputs | self.outputs

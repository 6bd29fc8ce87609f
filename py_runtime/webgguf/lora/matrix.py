"""An adapter's small matrices of floats, and the few things done to them. A browser has no NumPy for this."""

import struct
from array import array
from collections.abc import Iterable
from typing import NamedTuple, Self

from webgguf.gguf.formats import FORMATS

_Q8_0_BLOCK = struct.Struct("<e32b")
_FINITE_TOPS = {  # the high bytes of numbers that are neither infinite nor NaN
    dtype: bytes(top for top in range(256) if top & exponent != exponent)
    for dtype, exponent in {"f16": 0x7C, "bf16": 0x7F, "f32": 0x7F}.items()
}
STORED_TYPES = (*_FINITE_TOPS, "q8_0")


class Matrix(NamedTuple):
    dtype: str
    rows: int
    width: int
    data: bytes

    @classmethod
    def stored(cls, dtype: str, rows: int, width: int, data: bytes) -> Self:
        if dtype != "q8_0":
            return cls(dtype, rows, width, data)
        numbers = array("f", [scale * code for scale, *codes in _Q8_0_BLOCK.iter_unpack(data) for code in codes])
        return cls("f32", rows, width, numbers.tobytes())

    @property
    def is_finite(self) -> bool:
        size = FORMATS[self.dtype].block_bytes
        return not self.data[size - 1 :: size].translate(None, _FINITE_TOPS[self.dtype])

    def widened(self) -> "Matrix":
        count = self.rows * self.width
        if self.dtype == "bf16":
            halves = array("H", bytes(4 * count))
            halves[1::2] = array("H", self.data)
            return self._replace(dtype="f32", data=halves.tobytes())
        if self.dtype == "f16":
            return self._replace(dtype="f32", data=array("f", struct.unpack(f"<{count}e", self.data)).tobytes())
        return self

    def scaled(self, factor: float) -> "Matrix":
        wide = self.widened()
        return wide._replace(data=array("f", [factor * each for each in array("f", wide.data)]).tobytes())

    def with_rows(self, runs: Iterable[range]) -> "Matrix":
        size = len(self.data) // self.rows
        data = b"".join(self.data[run.start * size : run.stop * size] for run in runs)
        return self._replace(rows=len(data) // size, data=data)

    def transposed(self) -> "Matrix":
        numbers = array("I" if self.dtype == "f32" else "H", self.data)
        data = b"".join(numbers[column :: self.width].tobytes() for column in range(self.width))
        return Matrix(self.dtype, self.width, self.rows, data)


class Update(NamedTuple):
    """It adds `factor * up @ down` to a weight. The paper calls those B and A."""

    down: Matrix
    up: Matrix
    factor: float


class Adapter(NamedTuple):
    name: str  # of its file
    updates: dict[str, Update]  # by the GGUF names of the model's tensors

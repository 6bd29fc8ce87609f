"""A file's keys and tensors as a model asks for them, each checked before anything is allocated."""

import math
from typing import TypeVar

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.formats import FLOATS, FORMATS, WEIGHT_FORMATS
from webgguf.gguf.header import Header
from webgguf.graph.ir import Tensor, Value

T = TypeVar("T", int, float, str)


class Checkpoint:
    def __init__(self, header: Header) -> None:
        self.header = header
        self._taken: dict[str, Value] = {}

    def option(self, key: str, default: T) -> T:
        return self.header.get(f"{self.header.architecture}.{key}", type(default), default)

    def count(self, key: str, default: int | None = None, layer: int = 0) -> int:
        """A positive whole number, which the file may give for each layer."""
        key = f"{self.header.architecture}.{key}"
        value = self.header.metadata.get(key, default)
        if value is None:
            raise FormatError(f"{self.header.name} lacks the key {key}")
        if isinstance(value, list) and layer < len(value):
            value = value[layer]
        if not isinstance(value, int) or value < 1:
            raise FormatError(f"{self.header.name}: {key} must be a positive whole number, not {value!r:.40}")
        return value

    def positive(self, key: str, default: float | None = None) -> float:
        key = f"{self.header.architecture}.{key}"
        value: float = self.header.get(key, float) if default is None else self.header.get(key, float, default)
        if not 0 < value < math.inf:
            raise FormatError(f"{self.header.name}: {key} must be positive, not {value}")
        return value

    def has(self, name: str) -> bool:
        return name in self.header.tensors

    def shape(self, name: str) -> tuple[int, ...]:
        if not self.has(name):
            raise FormatError(f"{self.header.name} lacks the tensor {name}")
        return tuple(self.header.tensors[name].shape)

    def weight(self, name: str, *shape: int) -> Value:
        if name not in self._taken:
            if self.shape(name) != shape:
                raise FormatError(f"{self.header.name}: tensor {name} has shape {self.shape(name)}, not {shape}")
            info = self.header.tensors[name]
            known = [form.name for form in (WEIGHT_FORMATS if len(shape) > 1 else FLOATS)]
            if info.type_name not in known:
                raise UnsupportedError(
                    f"{self.header.name}: tensor {name} has weight type {info.type_name.upper()}; "
                    f"supported types are {', '.join(known).upper()}"
                )
            self._taken[name] = Tensor(name, info.type_name, shape, "weights", info.offset).whole()
        return self._taken[name]

    def split(self, name: str, rows: list[int], *row_shape: int) -> list[Value]:
        """The consecutive runs of `rows` rows that a file has fused into one tensor."""
        fused = self.weight(name, sum(rows), *row_shape).tensor
        row_bytes = FORMATS[fused.dtype].bytes_for(math.prod(row_shape))
        parts = []
        for index, count in enumerate(rows):
            offset = fused.file_offset + sum(rows[:index]) * row_bytes
            part = Tensor(f"{name}.{index}", fused.dtype, (count, *row_shape), "weights", offset)
            parts.append(self._taken.setdefault(part.name, part.whole()))
        return parts

    def constant(self, name: str, words: tuple[int, ...]) -> Value:
        """An f32 vector that follows from the file's keys."""
        return self._taken.setdefault(name, Tensor(name, "f32", (len(words),), "weights", words=words).whole())

    def require_all_used(self) -> None:
        """A tensor that the model ignored would mean plausible but wrong text."""
        for name in self.header.tensors:
            if name not in self._taken:
                raise UnsupportedError(
                    f"{self.header.name} holds the tensor {name}, which is no part of the "
                    f"{self.header.architecture} architecture as webgguf knows it"
                )

"""A file's keys and tensors as a model asks for them, each checked before anything is allocated."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.formats import FLOATS, FORMATS, WEIGHT_FORMATS, Format
from webgguf.gguf.header import Header
from webgguf.graph.ir import Tensor, Value, constant

T = TypeVar("T", bool, int, float, str)
MAX_DRAFTS = 64
MAX_COUNT = 2**31 - 1  # kernels hold counts in 32 bits, and add positions to them
SMALLEST, LARGEST = 1e-30, 1e30  # well inside f32, which kernels compute in
ROW_RUN = 16  # experts and interleaved heads start at multiples of this row, which keeps every layout aligned


class ModelFile:
    def __init__(self, header: Header) -> None:
        self.header = header
        self._taken: dict[str, Value] = {}
        self._ignored: set[str] = set()

    def option(self, key: str, default: T) -> T:
        return self.header.get(f"{self.header.architecture}.{key}", type(default), default)

    def for_layer(self, key: str, default: object, layer: int) -> Any:
        """A key that the file may give once, or as an array with an item for each layer."""
        value = self.header.metadata.get(f"{self.header.architecture}.{key}", default)
        if value is None:
            raise FormatError(f"{self.header.name} lacks the key {self.header.architecture}.{key}")
        return value[layer] if isinstance(value, list) and layer < len(value) else value

    def count(self, key: str, default: int | None = None, layer: int = 0, least: int = 1, most: int = MAX_COUNT) -> int:
        value = self.for_layer(key, default, layer)
        if not isinstance(value, int) or value < least:
            raise self.bad_key(key, f"must be a {'positive ' * least}whole number, not {value!r:.40}")
        if value > most:
            raise self.bad_key(key, f"is {value}, but must be at most {most}")
        return value

    def positive(self, key: str, default: float | None = None, layer: int = 0, or_zero: bool = False) -> float:
        value = self.for_layer(key, default, layer)
        if not isinstance(value, int | float) or not (0 < value < math.inf or (or_zero and value == 0)):
            raise self.bad_key(key, f"must be positive, not {value!r:.40}")
        if value and not SMALLEST <= value <= LARGEST:
            raise self.bad_key(key, f"is {value:g}, but must be between {SMALLEST:g} and {LARGEST:g}")
        return float(value)

    def layer_count(self) -> int:
        """Less the draft blocks at the end, which are for speculative decoding, and whose tensors are ignored."""
        count = self.count("block_count")
        drafts = self.count("nextn_predict_layers", 0, least=0, most=min(count - 1, MAX_DRAFTS))
        # Some DeepSeek-V4 files have the key without the blocks.
        if self.header.architecture == "deepseek4" and not self.has(f"blk.{count - drafts}.nextn.eh_proj.weight"):
            return count
        self.ignore(*(f"blk.{layer}." for layer in range(count - drafts, count)))
        return count - drafts

    def bad_key(self, key: str, problem: str) -> FormatError:
        return FormatError(f"{self.header.name}: {self.header.architecture}.{key} {problem}")

    def has(self, name: str) -> bool:
        return name in self.header.tensors

    def shape(self, name: str) -> tuple[int, ...]:
        if not self.has(name):
            raise FormatError(f"{self.header.name} lacks the tensor {name}")
        return tuple(self.header.tensors[name].shape)

    def weight(self, name: str, *shape: int, types: tuple[Format, ...] = ()) -> Value:
        if name not in self._taken:
            if self.shape(name) != shape:
                raise FormatError(f"{self.header.name}: tensor {name} has shape {self.shape(name)}, not {shape}")
            info = self.header.tensors[name]
            known = [form.name for form in types or (WEIGHT_FORMATS if len(shape) > 1 else FLOATS)]
            if info.type_name not in known:
                raise UnsupportedError(
                    f"{self.header.name}: tensor {name} has weight type {info.type_name.upper()}; "
                    f"supported types are {', '.join(known).upper()}"
                )
            scale = self._tensor_scale(name.removesuffix(".weight"), shape) if info.type_name == "nvfp4" else None
            self._taken[name] = Tensor(name, info.type_name, shape, "weights", info.offset, scale=scale).whole()
        return self._taken[name]

    def _tensor_scale(self, stem: str, shape: tuple[int, ...]) -> Value | None:
        """NVFP4's scales have a narrow range, so a matrix has one more. Its input's is for activations in 4 bits."""
        self.ignore(f"{stem}.input_scale")
        if f"{stem}.scale" in self._taken:  # the model applies it itself, as Gemma 4's router does
            return None
        return self.optional(f"{stem}.scale", math.prod(shape[:-2]))

    def optional(self, name: str, *shape: int) -> Value | None:
        return self.weight(name, *shape) if self.has(name) else None

    def matrix(self, name: str, width: int) -> Value:
        """Of however many rows. A file may have left out the leading axis of a single one."""
        shape = self.shape(name)
        rows = shape[0] if len(shape) > 1 else 1
        tensor = self.weight(name, *(rows, width)[-len(shape) :], types=WEIGHT_FORMATS).tensor
        return self._taken.setdefault(f"{name}.matrix", replace(tensor, shape=(rows, width)).whole())

    def as_matrix(self, name: str, width: int) -> Value:
        """A table of floats of any shape, as rows of this width."""
        if (size := math.prod(self.shape(name))) % width:
            raise FormatError(f"{self.header.name}: tensor {name} has shape {self.shape(name)}, not rows of {width}")
        whole_rows = self.shape(name)[-1] == width
        tensor = self.weight(name, *self.shape(name), types=() if whole_rows else FLOATS).tensor
        return self._taken.setdefault(f"{name}.rows", replace(tensor, shape=(size // width, width)).whole())

    def transposed(self, name: str, width: int) -> Value:
        """Its shape once the loader has turned it round, which no executor does."""
        tensor = self.weight(name, width, self.shape(name)[-1], types=FLOATS).tensor
        return self._taken.setdefault(f"{name}.turned", replace(tensor, shape=tensor.shape[::-1]).whole())

    def flat(self, name: str, *shape: int, types: tuple[Format, ...] = FLOATS) -> Value:
        """A table that is read an element at a time, as one vector."""
        tensor = self.weight(name, *shape, types=types).tensor
        return self._taken.setdefault(f"{name}.flat", replace(tensor, shape=(math.prod(shape),)).whole())

    def stack(self, name: str, count: int, rows: int, width: int, fused: int = 1) -> list[Value]:
        """`count` matrices of `rows` rows, for each of the `fused` tensors whose matrices take turns in this one."""
        if rows % ROW_RUN:
            raise UnsupportedError(f"{self.header.name}: {name} comes in runs of {rows} rows, not a multiple of 16")
        stacked = len(self.shape(name)) == 3
        whole = self.weight(name, *((count, fused * rows) if stacked else (count * fused * rows,)), width).tensor
        run_bytes = FORMATS[whole.dtype].bytes_for(rows * width)
        parts = []
        for index in range(fused):
            part = replace(whole, shape=(count, rows, width), file_offset=whole.file_offset + index * run_bytes)
            part = replace(part, interleave=(rows, fused * rows) if fused > 1 else None)
            parts.append(self._taken.setdefault(f"{name}.{index}", part.whole()))
        return parts

    def alternating(self, name: str, count: int, rows: int, width: int) -> list[Value]:
        """The two matrices whose `count` runs of `rows` rows take turns in one tensor."""
        return [
            self._taken.setdefault(f"{name}.{index}.flat", replace(part.tensor, shape=(count * rows, width)).whole())
            for index, part in enumerate(self.stack(name, count, rows, width, fused=2))
        ]

    def split(self, name: str, rows: list[int], *row_shape: int) -> list[Value]:
        """The consecutive runs of `rows` rows that a file has fused into one tensor."""
        fused = self.weight(name, sum(rows), *row_shape).tensor
        row_bytes = FORMATS[fused.dtype].bytes_for(math.prod(row_shape))
        parts = []
        for index, count in enumerate(rows):
            offset = fused.file_offset + sum(rows[:index]) * row_bytes
            part = Tensor(f"{name}.{index}", fused.dtype, (count, *row_shape), "weights", offset, scale=fused.scale)
            parts.append(self._taken.setdefault(part.name, part.whole()))
        return parts

    def constant(self, name: str, values: Iterable[float]) -> Value:
        """An f32 vector that follows from the file's keys. Its name tells it from the others."""
        if name not in self._taken:
            numbers = list(values)
            if any(abs(number) > LARGEST for number in numbers):
                raise FormatError(f"{self.header.name}: its keys put the table {name} beyond {LARGEST:g}")
            self._taken[name] = constant(name, numbers)
        return self._taken[name]

    def ignore(self, *prefixes: str) -> None:
        """Lets the file hold tensors that this use of the model does not need."""
        self._ignored.update(prefixes)

    def refuse_ollamas_layout(self) -> None:
        """Ollama's converter puts the vision tower in the file, and renames keys whose defaults would be wrong."""
        keys = (f"{self.header.architecture}.rope.{kind}.freq_base" for kind in ("global", "local"))
        signs = [key for key in keys if key in self.header.metadata]
        signs += [name for name in self.header.tensors if name.startswith(("v.", "mm."))]
        if signs:
            raise UnsupportedError(
                f"{self.header.name} holds {signs[0]}, so it is in Ollama's own layout; "
                "use a GGUF file of this model that was made for llama.cpp"
            )

    def require_all_used(self) -> None:
        """A tensor that the model ignored would mean plausible but wrong text."""
        for name in self.header.tensors:
            if name not in self._taken and not name.startswith(tuple(self._ignored)):
                raise UnsupportedError(
                    f"{self.header.name} holds the tensor {name}, which is no part of the "
                    f"{self.header.architecture} architecture as webgguf knows it"
                )

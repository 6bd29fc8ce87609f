"""A checkpoint's tensors, and the rearrangements that GGUF asks for. Nothing is read until a tensor is written."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
from gguf import GGMLQuantizationType as Stored
from numpy.typing import ArrayLike, NDArray

from webgguf.convert.checkpoint import StoredTensor
from webgguf.convert.scaled import fp8_rows, mxfp4_blocks
from webgguf.errors import FormatError, UnsupportedError

Floats = NDArray[np.float32]
_FLOATS = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class Tensor:
    # What an error calls it.
    source: str
    shape: tuple[int, ...]
    # Runs of whole rows, in order, so that a table of billions of values is never in memory as f32.
    pieces: Callable[[], Iterable[NDArray[Any]]]
    # Set when the pieces are not f32, but in this type of GGUF's already.
    encoded_as: Stored | None = None

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        array = np.asarray(values, np.float32)
        return cls("from the config", array.shape, lambda: [array])

    def mapped(self, function: Callable[[Floats], Floats]) -> Self:
        """`function` is given some of the rows at a time, and must treat them alike."""
        return replace(self, pieces=lambda: map(function, self.pieces()))

    def reordered(self, order: NDArray[np.intp], axis: int = 0) -> Self:
        if self.shape[axis] != len(order):
            raise FormatError(f"tensor {self.source} has shape {self.shape}, where the config implies {len(order)}")
        return replace(self, pieces=lambda: [np.concatenate(list(self.pieces())).take(order, axis)])

    def from_row(self, first: int) -> Self:
        if self.shape[0] <= first:
            raise FormatError(f"tensor {self.source} has shape {self.shape}, with no row {first}")
        shape = (self.shape[0] - first, *self.shape[1:])
        return replace(self, shape=shape, pieces=lambda: [np.concatenate(list(self.pieces()))[first:]])

    def halves(self) -> tuple["Tensor", "Tensor"]:
        """Of a matrix's rows, or of those of each matrix of a stack."""
        if len(self.shape) < 2 or self.shape[-2] % 2:
            raise FormatError(f"tensor {self.source} has shape {self.shape}, which is not a gate and an up")
        shape = (*self.shape[:-2], self.shape[-2] // 2, self.shape[-1])

        def half(which: int) -> Tensor:
            return replace(self, shape=shape, pieces=lambda: [np.split(np.concatenate([*self.pieces()]), 2, -2)[which]])

        return half(0), half(1)

    def reshaped(self, *shape: int) -> Self:
        if prod(shape) != prod(self.shape):
            raise FormatError(f"tensor {self.source} has shape {self.shape}, where the config implies {shape}")
        return replace(self, shape=shape, pieces=lambda: [np.concatenate([*self.pieces()]).reshape(shape)])

    def as_taps(self) -> Self:
        """A depthwise convolution's weight, less its axis of one input channel."""
        if len(self.shape) != 3 or self.shape[1] != 1:
            raise FormatError(f"tensor {self.source} has shape {self.shape}, which is no depthwise convolution")
        return replace(self.mapped(lambda rows: rows[:, 0]), shape=(self.shape[0], self.shape[2]))


class Weights:
    """Hands each tensor out once, so that what no one asked for is known at the end."""

    def __init__(self, stored: Mapping[str, StoredTensor]) -> None:
        self.left = dict(stored)

    def take(self, name: str) -> Tensor:
        scale_name = name.removesuffix("weight") + "scale"
        if name not in self.left or scale_name not in self.left or self.left[name].dtype in _FLOATS:
            stored = self._pop(name, *_FLOATS)
            return Tensor(stored.name, stored.shape, stored.pieces)
        stored, scale = self._pop(name, "F8_E4M3", "I8", "U8"), self.left.pop(scale_name)
        if stored.dtype == "F8_E4M3":
            return Tensor(stored.name, stored.shape, partial(fp8_rows, stored, scale))
        shape = (stored.shape[0], 2 * stored.shape[-1])
        return Tensor(stored.name, shape, partial(mxfp4_blocks, stored, scale), Stored.MXFP4)

    def take_ids(self, name: str) -> Tensor:
        stored = self._pop(name, "I32", "I64")
        return Tensor(stored.name, stored.shape, lambda: [stored.rows().astype(np.int32)], Stored.I32)

    def modules(self, prefix: str, names: Mapping[str, str]) -> dict[str, Tensor]:
        """The weight of each module and any bias. `names` goes from the checkpoint's names to GGUF's."""
        return {
            f"{ours}.{part}": self.take(f"{prefix}{theirs}.{part}")
            for theirs, ours in names.items()
            for part in ("weight", "bias")
            if part == "weight" or f"{prefix}{theirs}.bias" in self.left
        }

    def parameters(self, prefix: str, names: Mapping[str, str]) -> dict[str, Tensor]:
        """Tensors that are no module's weight, by their whole names."""
        return {ours: self.take(prefix + theirs) for theirs, ours in names.items()}

    def discard(self, *names: str) -> None:
        for name in names:
            self.left.pop(name, None)

    def experts(self, prefix: str, count: int, keep_fused: bool = False) -> dict[str, Tensor]:
        """Checkpoints hold three matrices for each expert, or two stacks, with gate and up in one."""
        if f"{prefix}gate_up_proj" not in self.left:
            names = ("w1", "w3", "w2") if f"{prefix}0.w1.weight" in self.left else ("gate_proj", "up_proj", "down_proj")
            return {
                f"ffn_{part}_exps.weight": _stacked([self.take(f"{prefix}{i}.{name}.weight") for i in range(count)])
                for part, name in zip(("gate", "up", "down"), names, strict=True)
            }
        fused, down = self.take(f"{prefix}gate_up_proj"), self.take(f"{prefix}down_proj")
        if len(down.shape) != 3 or fused.shape != (count, 2 * down.shape[2], down.shape[1]):
            raise FormatError(f"tensor {fused.source} has shape {fused.shape}, not gate and up for {count} experts")
        if keep_fused:
            return {"ffn_gate_up_exps.weight": fused, "ffn_down_exps.weight": down}
        _, width, inner = down.shape
        gate = replace(fused.mapped(lambda experts: experts[:, :inner]), shape=(count, inner, width))
        up = replace(fused.mapped(lambda experts: experts[:, inner:]), shape=gate.shape)
        return {"ffn_gate_exps.weight": gate, "ffn_up_exps.weight": up, "ffn_down_exps.weight": down}

    def _pop(self, name: str, *dtypes: str) -> StoredTensor:
        if name not in self.left:
            raise FormatError(f"the checkpoint lacks the tensor {name}")
        stored = self.left.pop(name)
        if stored.dtype not in dtypes:
            raise UnsupportedError(f"tensor {stored.name} is stored as {stored.dtype}, not {' or '.join(dtypes)}")
        if not stored.shape or 0 in stored.shape:
            raise FormatError(f"tensor {stored.name} has the shape {stored.shape}")
        return stored


def _stacked(tensors: list[Tensor]) -> Tensor:
    first = tensors[0]
    for tensor in tensors:
        if (tensor.shape, tensor.encoded_as) != (first.shape, first.encoded_as):
            raise FormatError(f"tensors {first.source} and {tensor.source} differ in shape or type")
    shape = (len(tensors), *first.shape)
    return replace(first, shape=shape, pieces=lambda: (piece for tensor in tensors for piece in tensor.pieces()))

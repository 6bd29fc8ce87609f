"""Matrices that DeepSeek publishes in 8 or 4 bits, with their scales in a second tensor."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from webgguf.convert.checkpoint import StoredTensor
from webgguf.errors import FormatError

FP8_TILE = 128
_FP4_BLOCK_BYTES = 16


def fp8_rows(weight: StoredTensor, scale: StoredTensor) -> Iterator[NDArray[np.float32]]:
    """Each square tile has one scale."""
    _check(weight, scale, tuple(-(-size // FP8_TILE) for size in weight.shape), "F8_E8M0", "F32")
    scales = scale.rows().astype(np.float32).repeat(FP8_TILE, axis=1)[:, : weight.shape[1]]
    for start, of_band in zip(range(0, weight.shape[0], FP8_TILE), scales, strict=True):
        yield weight.rows(start, FP8_TILE).astype(np.float32) * of_band


def mxfp4_blocks(weight: StoredTensor, scale: StoredTensor) -> Iterator[NDArray[np.uint8]]:
    """The same bits as GGUF's MXFP4, but a byte holds neighbours here, and values `i` and `i + 16` there."""
    _check(weight, scale, (weight.shape[0], weight.shape[-1] / _FP4_BLOCK_BYTES), "F8_E8M0", "U8")
    pairs = weight.rows().view(np.uint8).reshape(-1, _FP4_BLOCK_BYTES)
    low, high = np.hsplit(np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(len(pairs), -1), 2)
    yield np.hstack([scale.rows().view(np.uint8).reshape(-1, 1), low | high << 4])


def _check(weight: StoredTensor, scale: StoredTensor, shape: tuple[float, ...], *dtypes: str) -> None:
    if len(weight.shape) != 2 or scale.shape != shape or scale.dtype not in dtypes:
        raise FormatError(
            f"tensor {scale.name} ({scale.dtype}, {scale.shape}) cannot scale {weight.name} ({weight.shape})"
        )

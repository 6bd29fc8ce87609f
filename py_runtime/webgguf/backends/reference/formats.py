"""Weights as f32. The `gguf` package decodes every format but the two that are defined here."""

from functools import partial

import numpy as np
from gguf import quants
from gguf.constants import GGMLQuantizationType
from numpy.typing import NDArray

from webgguf.gguf.formats import Format


def dequantize(stored: NDArray[np.uint8], form: Format) -> NDArray[np.float32]:
    """The last axis is whole blocks."""
    if form.name not in _OWN:
        return quants.dequantize(stored, GGMLQuantizationType(form.ggml_id))
    return _OWN[form.name](stored.reshape(-1, form.block_bytes)).reshape(*stored.shape[:-1], -1)


def _scaled_codes(blocks: NDArray[np.uint8], bits: int, values: tuple[int, ...]) -> NDArray[np.float32]:
    """A block is an f16 scale and then each weight's code, from the lowest bits of a byte up."""
    codes = blocks[:, 2:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (len(values) - 1)
    weights: NDArray[np.float32] = np.array(values, np.float32)[codes.reshape(len(blocks), -1)]
    weights *= blocks[:, :2].view(np.float16)
    return weights


_OWN = {
    "q1_0": partial(_scaled_codes, bits=1, values=(-1, 1)),
    "q2_0": partial(_scaled_codes, bits=2, values=(-1, 0, 1, 2)),
}

"""DeepSeek-V4's choice of blocks, and its hyper-connections."""

import numpy as np

from webgguf.backends.reference.dense import Array, sigmoid, softmax
from webgguf.step import CELL, POSITION


def complete_blocks(row: Array, context: int, ratio: int) -> Array:
    """Their cells."""
    return np.asarray(row[CELL] // context * (context // ratio) + np.arange((row[POSITION] + 1) // ratio))


def index_score(q: Array, weights: Array, keys: Array, batch: Array, y: Array, context: int, ratio: int) -> None:
    for index, row in enumerate(batch):
        seen = keys[0, complete_blocks(row, context, ratio)].astype(np.float32)
        y[index, : len(seen)] = weights[index] @ np.maximum(q[index].reshape(-1, keys.shape[2]) @ seen.T, 0)


def top_k(batch: Array, y: Array, context: int, ratio: int, scores: Array | None = None) -> None:
    for index, row in enumerate(batch):
        cells = complete_blocks(row, context, ratio)
        ranked = cells if scores is None else cells[np.argsort(-scores[index, : len(cells)], kind="stable")]
        kept = np.sort(ranked[: y.shape[1] - 1])
        y[index, : 1 + len(kept)] = [len(kept), *kept]


def hc_pre(x: Array, m: Array, scale: Array, base: Array, y: Array, epsilon: float) -> None:
    gates = sigmoid(m[:, :4] * scale[0] + base[:4]) + epsilon
    y[:] = np.einsum("rs,rsd->rd", gates, x.reshape(len(x), 4, y.shape[1]))


def hc_comb(m: Array, scale: Array, base: Array, y: Array, epsilon: float, iterations: int) -> None:
    y[:, :4] = 2 * sigmoid(m[:, 4:8] * scale[1] + base[4:8])
    matrix = softmax((m[:, 8:] * scale[2] + base[8:]).reshape(-1, 4, 4)) + epsilon
    for axis in [1] + [2, 1] * (iterations - 1):
        matrix /= matrix.sum(axis=axis, keepdims=True) + epsilon
    y[:, 4:] = matrix.reshape(-1, 16)


def hc_post(branch: Array, x: Array, shares: Array, y: Array) -> None:
    sources = np.hstack([branch, x]).reshape(len(x), 5, branch.shape[1])
    y[:] = np.einsum("rsd,rsw->rdw", shares.reshape(-1, 5, 4), sources).reshape(y.shape)

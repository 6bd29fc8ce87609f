"""The ops that only encoders use."""

import numpy as np

from webgguf.backends.reference.dense import Array, softmax


def layer_norm(x: Array, weight: Array, y: Array, epsilon: float, bias: Array | None = None) -> None:
    centred = x - x.mean(axis=1, keepdims=True)
    y[:] = centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + epsilon) * weight
    y += 0 if bias is None else bias


def packed_attention(
    q: Array,
    keys: Array,
    values: Array,
    bounds: Array,
    y: Array,
    scale: float,
    head_dim: int,
    causal: bool,
    window: int,
) -> None:
    kv_heads = keys.shape[1] // head_dim
    for first, end in np.unique(bounds, axis=0):
        rows = np.arange(first, end)
        ages = rows[:, None] - rows
        seen = (abs(ages) < (window or end)) & (ages >= (0 if causal else -end))
        # Each is (KV head, query head of it, row, element).
        queries, k, v = (
            np.moveaxis(x[rows].reshape(len(rows), kv_heads, -1, head_dim), 0, 2) for x in (q, keys, values)
        )
        weights = softmax(np.where(seen, queries @ k.swapaxes(2, 3) * scale, -np.inf))
        y[rows] = np.moveaxis(weights @ v, 2, 0).reshape(len(rows), -1)


def pool(x: Array, bounds: Array, y: Array) -> None:
    y[:] = [x[first:end].mean(axis=0) for first, end in bounds]

"""The ops that every model is made of."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webgguf.step import CELL, POSITION

Array = NDArray[Any]
F16_MAX = 65504


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def softmax(x: Array, axis: int = -1) -> Array:
    weights = np.exp(x - x.max(axis=axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis=axis, keepdims=True))


FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "cap": lambda a, b: b * np.tanh(a / b),
    "exp_mul": lambda a, b: np.exp(np.minimum(a, 80)) * b,
    "silu_mul": lambda a, b: a * sigmoid(a) * b,
    "gelu_mul": lambda a, b: a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3))) * b,
    "gelu_erf_mul": lambda a, b: a / 2 * np.vectorize(math.erfc, otypes=[float])(-a / 2**0.5) * b,
    "sigmoid_mul": lambda a, b: sigmoid(a) * b,
    "swiglu_oai": lambda a, b: a * sigmoid(1.702 * a) * (b + 1),
}


def get_rows(table: Array, index: Array, y: Array, cyclic: bool) -> None:
    y[:] = table[index % len(table) if cyclic else index]


def set_rows(source: Array, index: Array, target: Array, saturate: bool) -> None:
    if saturate and target.dtype == np.float16:
        source = np.clip(source.astype(np.float32), -F16_MAX, F16_MAX)
    for b, a in np.ndindex(*source.shape[:2]):
        rows = index[b % index.shape[0], a % index.shape[1]]
        valid = (rows >= 0) & (rows < target.shape[2])
        target[b, a, rows[valid]] = source[b, a, valid].astype(np.float32)


def fill(target: Array, value: float) -> None:
    target[...] = np.float32(value)


def copy(batch: Array, target: Array, context: int, source: Array | None = None) -> None:
    sequence = batch[0, CELL] // context
    target[:, sequence] = 0 if source is None else source[:, sequence]


def columns(x: Array, y: Array, start: int, count: int) -> None:
    y[:] = np.tile(x[:, start : start + count], y.shape[1] // count)


def map_(a: Array, y: Array, function: str, limit: float, b: Array | None = None) -> None:
    b = np.ones(1, np.float32) if b is None else b
    if limit:
        a, b = np.minimum(a, limit), np.clip(b, -limit, limit)
    y[:] = FUNCTIONS[function](a, np.repeat(b, a.shape[-1] // b.shape[-1], axis=-1))


def norm(x: Array, weight: Array, y: Array, epsilon: float) -> None:
    spans = x.reshape(-1, len(weight))
    y[:] = (spans / np.sqrt(np.mean(spans**2, axis=1, keepdims=True) + epsilon) * weight).reshape(y.shape)


def matmul(
    x: Array,
    weight: Array,
    y: Array,
    tensor_scale: Array | None = None,
    low: Array | None = None,
    up: Array | None = None,
    gains: Array | None = None,
) -> None:
    y[:] = x @ weight.T
    if tensor_scale is not None:
        y *= tensor_scale
    if low is not None and up is not None:
        y += low @ up.reshape(low.shape[1], -1)
    if gains is not None:
        y *= np.tile(gains, y.shape[1] // gains.shape[1])


def rope(
    x: Array,
    batch: Array,
    turns: Array,
    y: Array,
    head_dim: int,
    adjacent: bool,
    magnitude: float,
    start: int,
    backwards: bool,
    factors: Array | None = None,
) -> None:
    pairs = len(turns)
    angle = (
        2 * np.pi * batch[:, POSITION, None, None].astype(np.float64) * (turns if factors is None else turns / factors)
    )
    cos, sin = magnitude * np.cos(angle), magnitude * np.sin(-angle if backwards else angle)
    first = start + np.arange(pairs) * (2 if adjacent else 1)
    second = first + (1 if adjacent else pairs)
    heads = x.reshape(len(x), -1, head_dim).copy()
    a, b = heads[..., first], heads[..., second]
    heads[..., first] = a * cos - b * sin
    heads[..., second] = b * cos + a * sin
    y[:] = heads.reshape(y.shape)


def locate(batch: Array, y: Array, context: int, ring: int, ratio: int, shifts: Array | None = None) -> None:
    position, sequence = batch[:, POSITION], batch[:, CELL] // context
    y[:] = batch
    if shifts is not None:
        y[:, POSITION] += shifts[sequence, 0]
    elif ring:
        y[:, CELL] = sequence * ring + position % ring
    else:
        y[:, CELL] = np.where((position + 1) % ratio, -1, sequence * (context // ratio) + position // ratio)
        y[:, POSITION] = position - position % ratio


def attention(
    q: Array,
    keys: Array,
    values: Array,
    batch: Array,
    y: Array,
    scale: float,
    consecutive: bool,
    window: int,
    ring: int,
    sinks: Array | None = None,
    entries: Array | None = None,
    chosen: Array | None = None,
    ahead: Array | None = None,
) -> None:
    kv_heads, _, head_dim = keys.shape
    for index, (position, cell) in enumerate(batch[:, [POSITION, CELL]]):
        reach = window + ahead[index, 0] if window and ahead is not None else window
        seen = np.arange(position + 1)[-reach:]
        cells = cell - position % ring + seen % ring if ring else cell - position + seen
        k, v = (cache[:, cells].astype(np.float32) for cache in (keys, values))
        if entries is not None and chosen is not None:
            k, v = (np.hstack([own, entries[:, chosen[index, 1 : 1 + chosen[index, 0]]]]) for own in (k, v))
        scores = q[index].reshape(kv_heads, -1, head_dim) @ k.transpose(0, 2, 1) * scale
        if sinks is not None:
            scores = np.dstack([scores, sinks.reshape(kv_heads, -1)])
        y[index] = (softmax(scores)[..., : v.shape[1]] @ v).ravel()

"""What each op means, in NumPy. Every other back end is checked against these; arguments are named as in the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webgguf.step import CELL, DONE, NOT_FINITE, PENALTY_WINDOW, POSITION, SAMPLING_RECORD, Row

Array = NDArray[Any]
F16_MAX = 65504


def get_rows(table: Array, index: Array, y: Array) -> None:
    y[:] = table[index]


def set_rows(source: Array, index: Array, target: Array, saturate: bool) -> None:
    if saturate and target.dtype == np.float16:
        source = np.clip(source.astype(np.float32), -F16_MAX, F16_MAX)
    for b, a in np.ndindex(*source.shape[:2]):
        rows = index[b % index.shape[0], a % index.shape[1]]
        valid = (rows >= 0) & (rows < target.shape[2])
        target[b, a, rows[valid]] = source[b, a, valid].astype(np.float32)


def fill(target: Array, value: float) -> None:
    target[...] = np.float32(value)


def map_(a: Array, b: Array, y: Array, function: str) -> None:
    y[:] = a + b if function == "add" else a / (1 + np.exp(-a)) * b


def norm(x: Array, weight: Array, y: Array, epsilon: float) -> None:
    spans = x.reshape(-1, len(weight))
    y[:] = (spans / np.sqrt(np.mean(spans**2, axis=1, keepdims=True) + epsilon) * weight).reshape(y.shape)


def matmul(x: Array, weight: Array, y: Array) -> None:
    y[:] = x @ weight.T


def rope(
    x: Array, batch: Array, turns: Array, y: Array, head: int, adjacent: bool, factors: Array | None = None
) -> None:
    pairs = len(turns)
    angle = (
        2 * np.pi * batch[:, POSITION, None, None].astype(np.float64) * (turns if factors is None else turns / factors)
    )
    first = np.arange(pairs) * (2 if adjacent else 1)
    second = first + (1 if adjacent else pairs)
    heads = x.reshape(len(x), -1, head).copy()
    a, b = heads[..., first], heads[..., second]
    heads[..., first] = a * np.cos(angle) - b * np.sin(angle)
    heads[..., second] = b * np.cos(angle) + a * np.sin(angle)
    y[:] = heads.reshape(y.shape)


def attention(q: Array, keys: Array, values: Array, batch: Array, y: Array, scale: float, consecutive: bool) -> None:
    kv_heads, _, head = keys.shape
    for index, (position, cell) in enumerate(batch[:, [POSITION, CELL]]):
        k, v = (cache[:, cell - position : cell + 1].astype(np.float32) for cache in (keys, values))
        scores = q[index].reshape(kv_heads, -1, head) @ k.transpose(0, 2, 1) * scale
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        y[index] = (weights @ v / weights.sum(axis=-1, keepdims=True)).ravel()


def sample(batch: Array, history: Array, settings: Array, logits: Array, token: Array) -> None:
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        temperature, top_k, top_p, min_p, penalty, *seed, _ = SAMPLING_RECORD.unpack(settings[index].tobytes())
        scores = logits[index]
        if penalty != 1:
            recent = history[row.cell - min(row.position, PENALTY_WINDOW - 1) : row.cell + 1]
            scores[recent] = np.where(scores[recent] > 0, scores[recent] / penalty, scores[recent] * penalty)
        if not np.isfinite(scores.max()):
            token[index] = NOT_FINITE
        elif temperature == 0 or top_k == 1:
            token[index] = scores.argmax()
        else:
            kept = survivors(scores, top_k, top_p, min_p)
            token[index] = kept[(scores[kept] + temperature * gumbel_noise(kept, *seed, row.position)).argmax()]


def survivors(logits: Array, top_k: int, top_p: float, min_p: float) -> Array:
    """The tokens that pass the three filters. Tokens that tie with the last one kept are kept too."""
    ranked = np.sort(logits)[::-1]
    if 0 < top_k < len(ranked):
        ranked = ranked[ranked >= ranked[top_k - 1]]
    mass = np.cumsum(np.exp(ranked - ranked[0], dtype=np.float64))
    bar = ranked[np.searchsorted(mass, top_p * mass[-1])] if top_p < 1 else ranked[-1]
    return np.flatnonzero((logits >= bar) & (np.exp(logits - ranked[0]) >= min_p))


def gumbel_noise(tokens: Array, *keys: int) -> Array:
    def mix(words: Array) -> Array:
        words = (words ^ (words >> 16)) * np.uint32(0x7FEB352D)
        words = (words ^ (words >> 15)) * np.uint32(0x846CA68B)
        return np.asarray(words ^ (words >> 16))

    stream = np.zeros(1, np.uint32)
    for key in keys:
        stream = mix(stream ^ np.uint32(key))
    chance = ((mix(mix(tokens.astype(np.uint32)) + stream) >> 9) + 0.5) / 2**23
    return np.asarray(-np.log(-np.log(chance)))


def advance(token: Array, settings: Array, batch: Array, history: Array, end_ids: tuple[int, ...]) -> None:
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        if row.done:
            continue
        history[row.cell + 1] = new = int(token[index, 0])
        *_, stop_at_end = SAMPLING_RECORD.unpack(settings[index].tobytes())
        if new == NOT_FINITE or (stop_at_end and new in end_ids):
            batch[index, DONE] = 1
        else:
            batch[index] = Row(new, row.position + 1, row.cell + 1)


OPS: dict[str, Callable[..., None]] = {
    op.__name__.rstrip("_"): op
    for op in (get_rows, set_rows, fill, map_, norm, matmul, rope, attention, sample, advance)
}

"""The end of a step: picking a token, and making it the next input."""

import numpy as np

from webgguf.backends.reference.dense import Array
from webgguf.step import DONE, NOT_FINITE, PENALTY_WINDOW, SAMPLING_RECORD, Row


def steer(
    logits: Array, batch: Array, banned: Array, bias: Array, penalties: Array, counts: Array, y: Array, context: int
) -> None:
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        own = row.cell // context
        counts[own, row.token] += 1
        presence, frequency = penalties[own]
        bits = np.unpackbits(banned[own].view(np.uint8), count=y.shape[1], bitorder="little")
        penalty = presence * (counts[own] > 0) + frequency * counts[own]
        y[index] = np.where(bits, -np.inf, logits[index] + bias[own] - penalty)


def logprobs(logits: Array, token: Array, y: Array) -> None:
    scores = logits - np.logaddexp.reduce(logits, axis=1, dtype=np.float64, keepdims=True)
    best = np.argsort(-logits, axis=1, kind="stable")[:, : y.shape[1] // 2]
    y[:, :1], y[:, 1::2], y[:, 2::2] = np.take_along_axis(scores, token, 1), best, np.take_along_axis(scores, best, 1)


def sample(batch: Array, history: Array, settings: Array, logits: Array, token: Array) -> None:
    for index, row in enumerate(Row(*fields) for fields in batch.tolist()):
        temperature, top_k, top_p, min_p, penalty, *seed, _ = SAMPLING_RECORD.unpack(settings[index].tobytes())
        scores = logits[index]
        if penalty != 1:
            recent = history[row.cell - min(row.position, PENALTY_WINDOW - 1) : row.cell + 1]
            recent = recent[recent < len(scores)]  # the rest are rows of images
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

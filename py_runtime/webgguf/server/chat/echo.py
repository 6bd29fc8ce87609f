"""Puts a prompt before its answers, with the log-probability of each of its tokens."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from webgguf.api.model import Model, Piece
from webgguf.chores import aside
from webgguf.engine import Logprob
from webgguf.errors import FormatError

Pieces = AsyncGenerator[Piece, None]


def echoed(model: Model, text: str, ids: list[int], alternatives: int | None, answers: list[Pieces]) -> list[Pieces]:
    """The prompt is scored once for all of them, and only if `alternatives` is given."""
    scores: list[Logprob] = []

    async def after_prompt(answer: Pieces) -> Pieces:
        async with aclosing(answer):
            if alternatives is not None and not scores:
                scores.extend(await _scores(model, ids, alternatives))
            yield Piece(text, ids, logprobs=scores)
            async for piece in answer:
                yield piece

    return [after_prompt(answer) for answer in answers]


async def _scores(model: Model, ids: list[int], alternatives: int) -> list[Logprob]:
    scores, width = [Logprob(ids[0], math.nan, [])], model.info.vocabulary
    async with aclosing(model._open_engine.logits(ids[:-1])) as chunks:
        async for logits in chunks:
            scores += await aside(partial(_scored, logits, width, ids[len(scores) :], alternatives))
    return scores


def _scored(logits: bytes, width: int, following: list[int], alternatives: int) -> list[Logprob]:
    import numpy as np  # a browser has none, and never echoes

    scores, count = [], min(alternatives, width)
    for row, token in zip(np.frombuffer(logits, np.float32).reshape(-1, width), following, strict=False):
        if not np.isfinite(peak := row.max()):
            raise FormatError("the model's logits are NaN or infinite; its weights may be damaged")
        logprobs = row - peak - np.log(np.exp(row - peak).sum())
        best = sorted(np.argpartition(-row, count - 1)[:count].tolist(), key=lambda other: -row[other])
        scores.append(Logprob(token, float(logprobs[token]), [(other, float(logprobs[other])) for other in best]))
    return scores

"""Perplexity, and how far a model's predictions are from a reference's, a row of logits at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webgguf.api import runner
from webgguf.api.model import Model
from webgguf.errors import Error
from webgguf.evaluate.intervals import Mean, wilson


def score_text(
    windows: Iterable[list[int]], model: Model, reference: Model | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's figures and the reference's. The first half of a window is only context for the second."""
    loss, reference_loss, kl, agreement = Mean(), Mean(), Mean(), Mean()
    for window in windows:
        skip = len(window) // 2
        expected = _log_probabilities(reference, window[:-1], skip) if reference and reference is not model else None
        for token, ours in zip(window[skip + 1 :], _log_probabilities(model, window[:-1], skip), strict=True):
            loss.add(-float(ours[token]))
            if reference:
                theirs = next(expected) if expected else ours
                reference_loss.add(-float(theirs[token]))
                kl.add(max(0.0, float(np.sum(np.exp(theirs) * (theirs - ours)))))
                agreement.add(float(ours.argmax() == theirs.argmax()))
        if expected:
            next(expected, None)  # lets a browser's request end, and not be cancelled
    if not reference:
        return _perplexity(loss), {}
    distance = {
        **{"kl": kl.value, "kl_interval": [max(0.0, end) for end in kl.interval()]},
        **{"top1": agreement.value, "top1_interval": wilson(agreement.value, agreement.count)},
    }
    return _perplexity(loss) | distance, _perplexity(reference_loss)


def _log_probabilities(model: Model, ids: list[int], skip: int) -> Iterator[NDArray[np.float64]]:
    for chunk in runner.iterate(model._open_engine.logits(ids, skip=skip)):
        for logits in np.frombuffer(chunk, np.float32).reshape(-1, model.info.vocabulary):
            if not np.isfinite(logits).all():
                raise Error(f"the logits of {model._name} are NaN or infinite; its weights may be damaged")
            shifted = logits.astype(np.float64) - logits.max()
            yield shifted - np.log(np.exp(shifted).sum())


def _perplexity(loss: Mean) -> dict[str, Any]:
    value, *interval = (math.exp(min(nats, 700)) for nats in (loss.value, *loss.interval()))  # a float ends near e^709
    return {"perplexity": value, "perplexity_interval": interval, "scored_tokens": loss.count}

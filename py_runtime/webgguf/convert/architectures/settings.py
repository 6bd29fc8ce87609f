"""Reads config.json as transformers does, and refuses what GGUF cannot express."""

from collections.abc import Mapping
from typing import Any

from webgguf.convert.checkpoint import Json
from webgguf.errors import UnsupportedError

SLIDING, FULL = "sliding_attention", "full_attention"
# A multimodal wrapper overrules its language model on these.
_WRAPPER_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings", "quantization_config")


def text_settings(config: Json, defaults: Mapping[str, Any]) -> Json:
    """The language model's settings. One that is null is absent from the result, and does not take its default."""
    if "text_config" in config:
        config = config["text_config"] | {key: config[key] for key in _WRAPPER_SETTINGS if config.get(key) is not None}
    return {key: value for key, value in {**defaults, **config}.items() if value is not None}


def period_of(flags: list[bool]) -> int | None:
    """`n` if every `n`th flag is false and no other is. Older readers know only layers that repeat so."""
    period = [*flags, False].index(False) + 1
    return period if flags == [(place + 1) % period != 0 for place in range(len(flags))] else None


def require(what: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise UnsupportedError(f"cannot convert {what} {value!r}; supported: {', '.join(map(str, supported))}")

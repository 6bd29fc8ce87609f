"""The settings of one answer, checked."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from webgguf.checks import checked
from webgguf.engine.adapters import Choice
from webgguf.errors import Error
from webgguf.grammar import Gbnf, Json, Part, compose
from webgguf.step import MOST_ALTERNATIVES, Sampling, Steering

DEFAULTS = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.0}
MAX_TOKENS = 1 << 24


class Options(TypedDict, total=False):
    """Each may be None, for its default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    logprobs: int | None
    json_schema: Any  # a JSON Schema, or a pydantic class or TypeAdapter
    grammar: str | None  # GBNF
    lora: str | None  # the name of one of the model's adapters
    lora_scale: float | None


@dataclass(frozen=True)
class Request:
    max_tokens: int
    sampling: Sampling
    stop: Sequence[str]
    steering: Steering | None
    lora: Choice

    def reseeded(self, offset: int) -> "Request":
        return replace(self, sampling=replace(self.sampling, seed=self.sampling.seed + offset))


def schema_of(given: Any) -> Any:
    method = getattr(given, "model_json_schema", None) or getattr(given, "json_schema", None)
    return method() if callable(method) else given


def answer_form(options: Options) -> Part | None:
    """What `json_schema` or `grammar` asks the answer to be."""
    schema, grammar = options.get("json_schema"), options.get("grammar")
    if schema is not None and grammar is not None:
        raise Error("give json_schema or grammar, not both")
    return Json(schema_of(schema)) if schema is not None else Gbnf(grammar) if grammar is not None else None


def make_request(options: Options, begins_text: bool = False, form: Part | None = None) -> Request:
    """`begins_text` is for a chat. `form` takes the place of `answer_form(options)`, which it may hold."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise Error(f"unknown option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = DEFAULTS | {name: value for name, value in options.items() if value is not None}
    sampling = Sampling(
        temperature=checked("temperature", given["temperature"], 0, 1000),
        top_k=checked("top_k", given["top_k"], 0, math.inf, whole=True),
        top_p=checked("top_p", given["top_p"], 0, 1),
        min_p=checked("min_p", given["min_p"], 0, 1),
        repetition_penalty=checked("repetition_penalty", given["repetition_penalty"], 0.01, 100),
        seed=checked("seed", given.get("seed", random.SystemRandom().getrandbits(64)), -math.inf, math.inf, whole=True),
    )
    stop = given.get("stop", ())
    if not isinstance(stop, str | list | tuple):
        raise Error(f"stop must be a string or a list of strings, not {stop!r:.40}")
    max_tokens = checked("max_tokens", given.get("max_tokens", MAX_TOKENS), 0, math.inf, whole=True)
    form = answer_form(options) if form is None else form
    grammar = "" if form is None else compose(form, begins_text)
    return Request(min(max_tokens, MAX_TOKENS), sampling, stop, _steering(given, grammar), _choice(given))


def _choice(given: dict[str, Any]) -> Choice:
    if not isinstance(name := given.get("lora"), str | None):
        raise Error(f"lora must be the name of one of the model's adapters, not {name!r:.40}")
    return Choice(name, checked("lora_scale", given.get("lora_scale", 1.0), -100, 100))


def _steering(given: dict[str, Any], grammar: str) -> Steering | None:
    bias, logprobs = given.get("logit_bias", {}), given.get("logprobs")
    if not isinstance(bias, Mapping):
        raise Error(f"logit_bias must map token ids to numbers, not be {bias!r:.40}")
    steering = Steering(
        grammar=grammar,
        bias=tuple((_token_id(key), checked("a logit_bias", value, -100, 100)) for key, value in bias.items()),
        presence_penalty=checked("presence_penalty", given.get("presence_penalty", 0), -2, 2),
        frequency_penalty=checked("frequency_penalty", given.get("frequency_penalty", 0), -2, 2),
        logprobs=None if logprobs is None else checked("logprobs", logprobs, 0, MOST_ALTERNATIVES, whole=True),
    )
    return None if steering == Steering() else steering


def _token_id(key: object) -> int:
    """JSON's keys are strings."""
    digits = isinstance(key, str) and key.isdecimal() and len(key) < 10
    return int(checked("a token id in logit_bias", int(str(key)) if digits else key, 0, math.inf, whole=True))

"""Checks a request, and makes its prompt. Whatever is wrong with it is raised here, before the model is used."""

import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, cast

from webgguf.api import runner
from webgguf.api.model import Model, OnPrompt, Piece
from webgguf.api.options import Options, make_request
from webgguf.chat.styles import thinks
from webgguf.checks import checked
from webgguf.chores import give_way
from webgguf.errors import ContextError, Error, UnsupportedError
from webgguf.server.chat.completions import ChatCompletion, Completion, TextCompletion
from webgguf.server.chat.echo import echoed
from webgguf.server.fields import flag
from webgguf.step import MOST_ALTERNATIVES

Body = dict[str, Any]

MAX_DEPTH = 128
MAX_CHOICES = 16
MAX_STOPS = 64
MAX_STOP_LENGTH = 256

_OPTIONS = {*Options.__annotations__} - {"logprobs"}
# Other names for options. The last two are llama-server's.
_ALIASES = {"max_completion_tokens": "max_tokens", "n_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}
_COMMON = {*_OPTIONS, *_ALIASES, "n", "stream", "stream_options", "logprobs", "response_format"}
_CHAT = {
    *("messages", "tools", "tool_choice", "parallel_tool_calls"),
    *("top_logprobs", "reasoning_effort", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"),
}
# These do not bear on the answer, or are hints that no model here was trained to take.
_IGNORED = {
    *("model", "user", "metadata", "safety_identifier", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_prompt"),
    *("store", "verbosity", "keep_alive"),
}
# These are taken only with the value that asks for nothing.
_NEUTRAL = {"modalities": ["text"], "echo": False, "best_of": 1, "suffix": ""}


async def with_images(model: Model, request: object) -> object:
    """The request as `chat_completion` takes it. A client's text never names a file or a host."""
    if not (isinstance(request, dict) and "messages" in request):
        return request
    return request | {"messages": await runner.await_(model._read_images(request["messages"], files=False))}


def chat_completion(model: Model, request: object) -> Completion:
    body, answers = chat_answers(model, request)
    return ChatCompletion(model, answers, len(answers), flag(body, "logprobs"), *_streaming(body))


def prompt_length(model: Model, request: object) -> int:
    lengths: list[int] = []
    chat_answers(model, request, lambda tokens, _: lengths.append(tokens))
    return lengths[0]


def chat_answers(
    model: Model, request: object, on_prompt: OnPrompt | None = None
) -> tuple[Body, list[AsyncGenerator[Piece, None]]]:
    """The one path of every API that chats. No answer has begun."""
    model._require("generate")
    body = _body(request, _CHAT)
    alternatives = checked("top_logprobs", body.get("top_logprobs", 0), 0, MOST_ALTERNATIVES, whole=True)
    if alternatives and not flag(body, "logprobs"):
        raise Error("top_logprobs needs logprobs to be true")
    options, count = _options(body, alternatives if flag(body, "logprobs") else None), _count(body)
    messages, variables = _messages(body, model), _variables(body, model)
    continues = flag(body, "continue_final_message")
    if continues and flag(body, "add_generation_prompt"):
        raise Error("continue_final_message and add_generation_prompt cannot both be true")
    variables = {"add_generation_prompt": flag(body, "add_generation_prompt", True)} | variables
    tools = model._offer(body.get("tools"), body.get("tool_choice"), flag(body, "parallel_tool_calls", True), True)
    start = model._chat(messages, False, variables, options, tools, continues, _most(model), on_prompt)
    return body, [start(offset) for offset in range(count)]


def text_completion(model: Model, request: object) -> Completion:
    body = _body(request, {"prompt", "echo"})
    prompts, count = _prompts(body), _count(body)
    if len(prompts) * count > MAX_CHOICES:
        raise Error(f"n times the number of prompts is past the limit of {MAX_CHOICES}")
    settings, answers = make_request(_options(body, body.get("logprobs"))), []
    for prompt in prompts:
        ids = model._prompt(prompt, _most(model)) if isinstance(prompt, str) else _token_ids(prompt, model)
        own = [model._answer(ids, settings.reseeded(offset)) for offset in range(count)]
        if flag(body, "echo"):
            text = prompt if isinstance(prompt, str) else model.tokenizer.decode(ids, special=True)
            own = echoed(model, text, ids, body.get("logprobs"), own)
        answers += own
    return TextCompletion(model, answers, count, "logprobs" in body, *_streaming(body), echo=flag(body, "echo"))


def _prompts(body: Body) -> list[str | list[Any]]:
    match prompt := body.get("prompt"):
        case str() | [int(), *_]:
            return [prompt]
        case [_, *_] if all(isinstance(each, str | list) for each in prompt):
            return list(prompt)
    raise Error(f"prompt must be a string, a list of token ids, or a list of either, not {prompt!r:.40}")


def _token_ids(prompt: list[Any], model: Model) -> list[int]:
    last = len(model.tokenizer) - 1
    return [
        checked("a token id in prompt", token, 0, last, whole=True) for token in model._fitting(prompt, len(prompt))
    ]


def _body(request: object, own: set[str]) -> Body:
    if not isinstance(request, dict):
        raise Error(f"a request must be a JSON object, not {type(request).__name__}")
    check_depth(request)
    body = {name: value for name, value in request.items() if value is not None and name not in _IGNORED}
    for name in sorted(body.keys() - _COMMON - own):
        if name not in _NEUTRAL:
            raise UnsupportedError(f"the parameter {name!r:.60} is not supported")
        if body[name] != _NEUTRAL[name]:
            raise UnsupportedError(f"the parameter {name!r} is supported only as {_NEUTRAL[name]!r}")
    return body


def check_depth(request: Body) -> None:
    level: list[Any] = [request]
    for _ in range(MAX_DEPTH):
        give_way()
        inside = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        raise too_deep()


def too_deep() -> Error:
    return Error(f"the request is nested past the limit of {MAX_DEPTH} levels")


def _most(model: Model) -> int:
    """Past this many tokens a prompt is surely too long, however the rest of it would have been cut."""
    return model.info.context + 256


def _object(body: Body, name: str) -> Body:
    if not isinstance(value := body.get(name, {}), dict):
        raise Error(f"{name} must be an object, not {value!r:.40}")
    return {key: item for key, item in value.items() if item is not None}


def _streaming(body: Body) -> tuple[bool, bool]:
    return flag(body, "stream"), flag(_object(body, "stream_options"), "include_usage")


def _count(body: Body) -> int:
    return int(checked("n", body.get("n", 1), 1, MAX_CHOICES, whole=True))


def _options(body: Body, logprobs: object) -> Options:
    options = {name: body[name] for name in _OPTIONS & body.keys()}
    options |= {name: body[alias] for alias, name in _ALIASES.items() if alias in body}
    options = {
        name: value for name, value in options.items() if (name, value) not in (("max_tokens", -1), ("seed", -1))
    }
    if options.get("top_k") == -1:  # how vLLM's clients turn it off
        options["top_k"] = 0
    if (schema := _schema(body)) is not None:
        if options.keys() & {"json_schema", "grammar"}:
            raise Error("response_format cannot be given with json_schema or grammar")
        options["json_schema"] = schema
    stops = options.get("stop", [])
    for index, stop in enumerate(stops if isinstance(stops, list) else [stops]):
        if index == MAX_STOPS or len(str(stop)) > MAX_STOP_LENGTH:
            raise Error(f"stop is past the limit of {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters")
    return cast(Options, options | {"logprobs": logprobs})


def _schema(body: Body) -> object:
    """The schema that `response_format` asks for, if it does."""
    match body.get("response_format"):
        case None | {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_object" | "json_schema", "schema": dict(schema)}:  # llama-server's form
            return schema
        case {"type": "json_object", "schema": str(text)}:  # WebLLM's
            with suppress(ValueError, RecursionError):
                return json.loads(text)
        case {"type": "json_object", **others} if others.get("schema") is None:
            return {"type": "object"}
    raise Error(
        'response_format must be {"type": "text"}, {"type": "json_object"} or '
        f'{{"type": "json_schema", "json_schema": {{"schema": {{...}}}}}}, not {body["response_format"]!r:.60}'
    )


def _messages(body: Body, model: Model) -> list[Body]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise Error('messages must be a list such as [{"role": "user", "content": "Hi"}]')
    if len(messages) >= model.info.context:
        raise ContextError(f"{len(messages):,} messages leave no room in a context of {model.info.context:,} tokens")
    # Most templates know no developer, and some would leave the message out.
    return [message | {"role": "system"} if message.get("role") == "developer" else message for message in messages]


def _variables(body: Body, model: Model) -> Body:
    variables, effort = _object(body, "chat_template_kwargs"), body.get("reasoning_effort")
    if effort is None:
        return variables
    if effort == "none":
        return {"enable_thinking": False} | variables
    if not isinstance(effort, str):
        raise Error(f"reasoning_effort must be a string, not {effort!r:.40}")
    if not thinks(model._chat_format.template_for(bool(body.get("tools")))):
        raise UnsupportedError(f"{model._name} does not think, by its template, so reasoning_effort must be 'none'")
    return {"enable_thinking": True, "reasoning_effort": effort} | variables

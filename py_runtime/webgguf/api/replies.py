"""Whole answers, for `ask` and `ask_all`: gathered from their pieces, and parsed by their schema."""

import asyncio
import json
import warnings
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from webgguf.api.options import Options, schema_of
from webgguf.chat.tools import ToolCall
from webgguf.engine import Logprob
from webgguf.errors import ContextError, Error, UnsupportedError
from webgguf.grammar.lenient import loosened
from webgguf.progress import StageProgress

if TYPE_CHECKING:
    from webgguf.api.model import Piece, Usage

Prompt = str | Sequence[Mapping[str, Any]]
Chat = Callable[..., AsyncGenerator["Piece", None]]

STAGE = "Answering"


class AskOptions(Options, total=False):
    """Those of `chat`."""

    truncate: bool
    variables: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool
    continue_final_message: bool


@dataclass(frozen=True)
class Reply:
    text: str = ""
    parsed: Any = None  # with `json_schema`: the JSON's value, or an instance of the class
    thinking: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: "Usage | None" = None
    finish_reason: str | None = None
    notice: str | None = None
    logprobs: list[Logprob] = field(default_factory=list)
    error: str | None = None  # only from `ask_all`: what `ask` would have raised


class Asker:
    """The settings that one call's prompts share."""

    def __init__(self, chat: Chat, system: str | None, lenient: bool, options: AskOptions) -> None:
        self._chat = chat
        self._system = [{"role": "system", "content": system}] if system else []
        self._options: dict[str, Any] = {**options, "split_thinking": True}
        self._parse: Callable[[str], Any] | None = None
        if (given := options.get("json_schema")) is None:
            return
        whole = schema_of(given)
        self._options["json_schema"], dropped = loosened(whole) if lenient else (whole, [])
        if dropped:
            warnings.warn(f"these are not enforced, but only checked afterwards: {', '.join(dropped)}", stacklevel=3)
        own = getattr(given, "model_validate_json", None) or getattr(given, "validate_json", None)
        self._parse = own or (_validating(whole) if dropped else json.loads)

    async def one(self, prompt: Prompt, on_progress: StageProgress | None) -> Reply:
        reply = await self._reply(prompt, on_progress)
        if reply.error:
            raise Error(f"{reply.error}; the text was {reply.text!r:.200}")
        return reply

    async def all(self, prompts: list[Prompt], at_once: int, progress: StageProgress) -> list[Reply]:
        """A prompt that is too long, or a reply that does not parse, costs none of the others."""
        replies: dict[int, Reply] = {}
        pending = enumerate(prompts)

        async def work() -> None:
            for index, prompt in pending:
                try:
                    replies[index] = await self._reply(prompt, None)
                except ContextError as error:
                    replies[index] = Reply(error=str(error))
                except Error as error:
                    raise type(error)(f"at prompts[{index}], {error}") from error
                progress(STAGE, len(replies), len(prompts))

        progress(STAGE, 0, len(prompts))
        workers = [asyncio.ensure_future(work()) for _ in range(at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        return [replies[index] for index in range(len(prompts))]

    async def _reply(self, prompt: Prompt, on_progress: StageProgress | None) -> Reply:
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not isinstance(turns, list | tuple):
            raise Error(f"a prompt must be a string or a list of messages, not {prompt!r:.40}")
        async with aclosing(self._chat([*self._system, *turns], on_progress=on_progress, **self._options)) as answer:
            pieces = [piece async for piece in answer]
        reply = Reply(
            text="".join(piece.text for piece in pieces),
            thinking="".join(piece.thinking for piece in pieces),
            tool_calls=[call for piece in pieces for call in piece.tool_calls],
            logprobs=[entry for piece in pieces for entry in piece.logprobs],
            usage=pieces[-1].usage,
            finish_reason=pieces[-1].finish_reason,
            notice=pieces[-1].notice,
        )
        if not self._parse or reply.tool_calls:
            return reply
        if reply.finish_reason == "length":  # even if it parses, as the start of a number does
            return replace(reply, error="the reply was cut short, by max_tokens or the context, before its JSON ended")
        try:
            return replace(reply, parsed=self._parse(reply.text))
        except ValueError as error:  # as pydantic's is too
            return replace(reply, error=f"the reply does not fit its schema: {' '.join(str(error).split())}")


def listed_prompts(prompts: Any) -> list[Prompt]:
    if isinstance(prompts, str | bytes | Mapping) or not hasattr(prompts, "__iter__"):
        raise Error(f"prompts must be a list of strings or of conversations, not {prompts!r:.40}; `ask` takes one")
    return list(prompts)


def warn_of_failures(replies: list[Reply]) -> list[Reply]:
    if failed := [index for index, reply in enumerate(replies) if reply.error]:
        first = f"that of prompts[{failed[0]}] is: {replies[failed[0]].error}"
        warnings.warn(f"{len(failed):,} of {len(replies):,} replies have an `error`; {first}", stacklevel=3)
    return replies


def _validating(schema: Any) -> Callable[[str], Any]:
    try:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry
    except ImportError as error:
        raise UnsupportedError("lenient needs the jsonschema package, or a class that checks itself") from error
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise Error(f"the JSON schema is not valid: {error.message:.200}") from error
    # Without a registry of its own, jsonschema would fetch a $ref from the network.
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def parse(text: str) -> Any:
        if problem := next(validator.iter_errors(value := json.loads(text)), None):
            raise ValueError(f"at {problem.json_path}, {problem.message:.200}")
        return value

    return parse

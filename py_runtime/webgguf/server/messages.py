"""Anthropic's Messages API."""

import secrets
from collections.abc import Iterator
from functools import partial
from types import MappingProxyType

from webgguf.api.model import Model, Piece
from webgguf.checks import checked
from webgguf.errors import ContextError, Error
from webgguf.server.blocks import PASSED_ON, Block, BlockAnswer, add_turn, function_tool, image_part, text_part
from webgguf.server.chat.parsing import check_depth, prompt_length
from webgguf.server.fields import Fields, fields_of, flag, items_of, unsupported
from webgguf.server.jobs import Answered, Document, Prepare

_OWN = ("messages", "system", "max_tokens", "stop_sequences", "tools", "tool_choice", "thinking")
_FORMATS = ("output_config", "output_format")  # the second is the first's earlier name
_IGNORED = ("metadata", "service_tier", "cache_control", "inference_geo")
_DELTAS = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_SIGNATURE = "unsigned"  # clients do not send back thinking that has none


def read(request: object) -> tuple[Fields, Prepare]:
    chat = _as_chat(request)
    return chat, partial(_Message, stops=chat.get("stop", []))


def read_for_count(request: object) -> tuple[Fields, Prepare]:
    return _as_chat(request), lambda model, chat: Answered({"input_tokens": prompt_length(model, chat)})


def _as_chat(request: object) -> Fields:
    body = fields_of(request, *PASSED_ON, *_OWN, *_FORMATS, *_IGNORED)
    check_depth(body)
    chat = {name: body[name] for name in PASSED_ON if name in body} | {"messages": _messages(body)}
    if "max_tokens" in body:
        chat["max_tokens"] = checked("max_tokens", body["max_tokens"], 0, float("inf"), whole=True)
    if "stop_sequences" in body:
        chat["stop"] = [stop for _, stop in items_of(body["stop_sequences"], "stop_sequences")]
    if chat["messages"] and (last := chat["messages"][-1])["role"] == "assistant" and "tool_calls" not in last:
        chat["continue_final_message"] = True
    if tools := [_tool(*each) for each in items_of(body.get("tools", []), "tools")]:
        chat["tools"] = tools
    if "tool_choice" in body:
        chat |= _tool_choice(body["tool_choice"])
    output = fields_of(body.get("output_config", {}), "format", "effort", within="output_config")
    match form := output.get("format", body.get("output_format")):
        case {"type": "json_schema", "schema": dict(schema)}:
            chat["json_schema"] = schema
        case _ if form is not None:
            raise unsupported("output_config.format", form, "a json_schema with a schema")
    match thinking := body.get("thinking", {"type": "disabled"}):
        case {"type": "disabled"}:
            chat["reasoning_effort"] = "none"
        case {"type": "enabled"}:
            chat["reasoning_effort"] = output.get("effort", "medium")
        case {"type": "adaptive"}:  # as the template has it
            pass
        case _:
            raise unsupported("thinking", thinking, "enabled, disabled or adaptive")
    return chat


def _messages(body: Fields) -> list[Document]:
    messages: list[Document] = []
    for place, block in _blocks(body.get("system", []), "system"):
        add_turn(messages, "system", [_part(place, block)])
    for place, message in items_of(body.get("messages"), "messages"):
        if not isinstance(message, dict) or message.get("role") not in ("user", "assistant", "system"):
            raise Error(f"{place} must have the role 'user' or 'assistant'")
        role, parts, more = message["role"], [], Fields()
        for inner, block in _blocks(message.get("content"), f"{place}.content"):
            match role, block:
                case "user", {"type": "tool_result", "tool_use_id": str(call)}:
                    result = [_part(*each) for each in _blocks(block.get("content") or [], f"{inner}.content")]
                    failed = [text_part("Error: ")] if block.get("is_error") else []
                    add_turn(messages, "tool", failed + result, tool_call_id=call)
                case "assistant", {"type": "tool_use", "id": str(call), "name": str(name), "input": dict(arguments)}:
                    function = {"name": name, "arguments": arguments}
                    more.setdefault("tool_calls", []).append({"id": call, "type": "function", "function": function})
                case "assistant", {"type": "thinking", "thinking": str(thought)}:
                    more["reasoning_content"] = more.get("reasoning_content", "") + thought
                case "assistant", {"type": "redacted_thinking"}:  # another model's, which no one here can read
                    pass
                case _:
                    parts.append(_part(inner, block))
        if parts or more:
            add_turn(messages, role, parts, **more)
    return messages


def _blocks(content: object, place: str) -> list[tuple[str, Document]]:
    return [(place, text_part(content))] if isinstance(content, str) else items_of(content, place)


def _part(place: str, block: object) -> Document:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return text_part(text)
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return image_part(f"data:;base64,{data}")
    raise unsupported(
        place, block, "text, a plain text document, an image in base64, thinking, or a tool's use or result"
    )


def _tool(place: str, tool: object) -> Document:
    match tool:
        case {"name": str(), "input_schema": dict(schema)} if isinstance(tool, dict):
            return function_tool(tool, schema)
    raise unsupported(place, tool, "a client's tool, with a name and an input_schema")


def _tool_choice(given: object) -> Fields:
    fields = fields_of(given, "type", "name", "disable_parallel_tool_use", within="tool_choice")
    choice: object
    match fields:
        case {"type": "auto" | "none" as choice}:
            pass
        case {"type": "any"}:
            choice = "required"
        case {"type": "tool", "name": str(name)}:
            choice = {"type": "function", "function": {"name": name}}
        case _:
            raise unsupported("tool_choice", given, "auto, any, none, or a tool with a name")
    return {"tool_choice": choice, "parallel_tool_calls": not flag(fields, "disable_parallel_tool_use")}


class _Message(BlockAnswer):
    RESPELLED = MappingProxyType(
        {"reasoning_effort must be 'none'": "thinking cannot be enabled", "stop is past": "stop_sequences is past"}
    )

    def __init__(self, model: Model, request: object, stops: list[str]) -> None:
        try:
            super().__init__(model, request)
        except ContextError as error:  # clients look for these words, to know when to shorten a conversation
            raise ContextError(f"prompt is too long: {error}") from error
        self._stops = stops
        self._head = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model._name,
        }

    def _started(self) -> Iterator[Document]:
        usage = {"input_tokens": self.tokens[0], "output_tokens": 0}
        empty: Document = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        yield {"type": "message_start", "message": self._head | empty}

    def _opened(self, block: Block) -> Iterator[Document]:
        empty: Document = _content(block) | ({"input": {}} if block.call else {})
        yield {"type": "content_block_start", "index": block.index, "content_block": empty}

    def _grown(self, block: Block, text: str) -> Document:
        kind, key = _DELTAS[block.kind]
        return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, key: text}}

    def _closed(self, block: Block, cut_short: bool) -> Iterator[Document]:
        if block.kind == "thinking":
            delta = {"type": "signature_delta", "signature": _SIGNATURE}
            yield {"type": "content_block_delta", "index": block.index, "delta": delta}
        yield {"type": "content_block_stop", "index": block.index}

    def _ended(self, last: Piece) -> Iterator[Document]:
        yield {"type": "message_delta", "delta": self._ending(last), "usage": _usage(last)}
        yield {"type": "message_stop"}

    def _whole(self, last: Piece) -> Document:
        return {**self._head, "content": [*map(_content, self._blocks)], **self._ending(last), "usage": _usage(last)}

    def _ending(self, last: Piece) -> Document:
        said = self._model.tokenizer.decode(self._made, special=True) if self._stops else ""
        stop = min((stop for stop in self._stops if stop in said), key=said.index, default=None)
        if stop and last.finish_reason == "stop":
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        return {"stop_reason": _STOP_REASONS[str(last.finish_reason)], "stop_sequence": None}


def _content(block: Block) -> Document:
    if block.call:
        function = block.call["function"]
        return {"type": "tool_use", "id": block.call["id"], "name": function["name"], "input": function["arguments"]}
    if block.kind == "thinking":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE if block.text else ""}
    return text_part(block.text)


def _usage(last: Piece) -> Document:
    """Here the input leaves out what was cached."""
    assert last.usage
    return {
        "input_tokens": last.usage.prompt_tokens - last.usage.cached_tokens,
        "cache_read_input_tokens": last.usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": last.usage.completion_tokens,
    }

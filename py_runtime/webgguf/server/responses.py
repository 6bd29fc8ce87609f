"""OpenAI's Responses API. No response is stored, so a client sends the whole conversation each time."""

import secrets
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import Any

from webgguf.api.model import Model, Piece
from webgguf.checks import checked
from webgguf.errors import Error, UnsupportedError
from webgguf.server.blocks import PASSED_ON, Block, BlockAnswer, add_turn, function_tool, image_part, text_part
from webgguf.server.chat.parsing import check_depth
from webgguf.server.fields import Fields, fields_of, flag, items_of, unsupported
from webgguf.server.jobs import Document, Prepare, Reader
from webgguf.server.recent_items import RecentItems

_OWN = (
    "input",
    "instructions",
    "max_output_tokens",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "text",
    "reasoning",
)
_IGNORED = (
    *("metadata", "user", "safety_identifier", "service_tier", "stream_options"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
_NEUTRAL = {"background": False, "truncation": "disabled", "top_logprobs": 0}  # taken only with these values
_STATEFUL = ("previous_response_id", "conversation")
_ECHOED = ("instructions", "max_output_tokens", "temperature", "top_p", "metadata", "text", "reasoning")
_ID_PREFIXES = {"thinking": "rs", "text": "msg", "call": "fc"}


def reader() -> Reader:
    return partial(_read, RecentItems())


def _read(recent: RecentItems, request: object) -> tuple[Fields, Prepare]:
    body = fields_of(request, *PASSED_ON, *_OWN, *_IGNORED, *_NEUTRAL, *_STATEFUL, "include", "store")
    _refuse_what_is_absent(body)
    chat = {name: body[name] for name in (*PASSED_ON, "parallel_tool_calls", "tool_choice") if name in body}
    chat["messages"] = _messages(body, recent)
    if "max_output_tokens" in body:
        chat["max_tokens"] = checked("max_output_tokens", body["max_output_tokens"], 0, float("inf"), whole=True)
    if tools := [_tool(*each) for each in items_of(body.get("tools", []), "tools")]:
        chat["tools"] = tools
    match choice := body.get("tool_choice", "auto"):
        case {"type": "function", "name": str(name)}:
            chat["tool_choice"] = {"type": "function", "function": {"name": name}}
        case _ if choice not in ("auto", "none", "required"):
            raise unsupported("tool_choice", choice, "auto, none, required, or a function with a name")
    match form := fields_of(body.get("text", {}), "format", "verbosity", within="text").get("format"):
        case {"type": "json_schema", "schema": dict(schema)}:
            chat["json_schema"] = schema
        case {"type": "json_object"}:
            chat["json_schema"] = {"type": "object"}
        case None | {"type": "text"}:
            pass
        case _:
            raise unsupported("text.format", form, "text, json_object, or json_schema with a schema")
    reasoning = fields_of(body.get("reasoning", {}), "effort", "summary", "generate_summary", within="reasoning")
    chat["reasoning_effort"] = reasoning.get("effort")
    return chat, partial(_Response, body=body, recent=recent if flag(body, "store", True) else None)


def _refuse_what_is_absent(body: Fields) -> None:
    check_depth(body)
    for name in _STATEFUL:
        if name in body:
            raise UnsupportedError(f"the parameter {name!r} is not supported; send the whole conversation as input")
    for name, value in _NEUTRAL.items():
        if body.get(name, value) != value:
            raise UnsupportedError(f"the parameter {name!r} is supported only as {value!r}")
    for place, extra in items_of(body.get("include", []), "include"):
        if extra != "reasoning.encrypted_content":  # which has no use here, as thinking is given as it is
            raise UnsupportedError(f"{place}, {extra!r:.60}, is not supported")


def _messages(body: Fields, recent: RecentItems) -> list[Document]:
    messages: list[Document] = []
    if body.get("instructions"):
        add_turn(messages, "system", _parts(body["instructions"], "instructions"))
    given, referred = body.get("input"), set[str]()
    if not isinstance(given, str | list):
        raise Error(f"input must be a string or a list of items, not {given!r:.40}")
    for place, item in items_of([{"role": "user", "content": given}] if isinstance(given, str) else given, "input"):
        match item:
            case {"type": "item_reference", "id": str(known)}:
                if known in referred:  # or a short request could stand for a huge one
                    raise Error(f"{place} refers to {known!r:.60} a second time")
                referred.add(known)
                item = recent.get(known, place)
        match item:
            case {"role": "system" | "developer" | "user" | "assistant" as role, "content": content}:
                add_turn(messages, role, _parts(content, f"{place}.content"))
            case {"type": "function_call", "call_id": str(call), "name": str(name), "arguments": str(arguments)}:
                function = {"name": name, "arguments": arguments}
                add_turn(messages, "assistant", [], tool_calls=[{"id": call, "type": "function", "function": function}])
            case {"type": "function_call_output", "call_id": str(call), "output": output}:
                add_turn(messages, "tool", _parts(output, f"{place}.output"), tool_call_id=call)
            case {"type": "reasoning"}:
                parts = _parts(item.get("content") or item.get("summary") or [], f"{place}.summary")
                if thought := "".join(part.get("text", "") for part in parts):
                    add_turn(messages, "assistant", [], reasoning_content=thought)
            case _:
                raise unsupported(place, item, "a message, reasoning, a function_call or a function_call_output")
    return messages


def _parts(content: object, place: str) -> list[Document]:
    return [text_part(content)] if isinstance(content, str) else [_part(*each) for each in items_of(content, place)]


def _part(place: str, part: object) -> Document:
    match part:
        case {"type": "input_text" | "output_text" | "summary_text" | "reasoning_text", "text": str(text)}:
            return text_part(text)
        case {"type": "refusal", "refusal": str(text)}:
            return text_part(text)
        case {"type": "input_image", "image_url": str(url)}:
            return image_part(url)
    raise unsupported(place, part, "input_text, output_text, or an input_image with an image_url")


def _tool(place: str, tool: Any) -> Document:
    match tool:
        case {"type": "function", "name": str()}:
            return function_tool(tool, tool.get("parameters"))
    raise unsupported(place, tool, "a function with a name")


class _Response(BlockAnswer):
    """Thinking is given whole as a reasoning item's summary, which is where clients look for it."""

    RESPELLED = MappingProxyType({"reasoning_effort": "reasoning.effort", "messages is empty": "input is empty"})

    def __init__(self, model: Model, request: object, body: Fields, recent: RecentItems | None) -> None:
        super().__init__(model, request)
        self._recent = recent
        self._numbers = count()
        self._key = secrets.token_hex(16)
        self._output: list[Document] = []
        self._head = {
            **{"id": f"resp_{secrets.token_hex(12)}", "object": "response", "created_at": int(time.time())},
            **{"model": model._name, "error": None, "incomplete_details": None, "store": False},
            **{"tools": body.get("tools", []), "tool_choice": body.get("tool_choice", "auto")},
            **{"parallel_tool_calls": body.get("parallel_tool_calls", True)},
            **{name: body.get(name) for name in _ECHOED},
        }

    def _started(self) -> Iterator[Document]:
        for kind in "created", "in_progress":
            yield self._event(kind, response=self._head | {"status": "in_progress", "output": [], "usage": None})

    def _opened(self, block: Block) -> Iterator[Document]:
        yield self._event("output_item.added", output_index=block.index, item=self._item(block, "in_progress"))
        if not block.call:
            yield self._about(block, f"{_part_event(block)}.added", part=_content(block))

    def _grown(self, block: Block, text: str) -> Document:
        return self._about(block, f"{_text_event(block)}.delta", delta=text)

    def _closed(self, block: Block, cut_short: bool) -> Iterator[Document]:
        self._output.append(item := self._item(block, "incomplete" if cut_short else "completed"))
        if self._recent:
            self._recent.add(item)
        if block.call:
            yield self._about(block, f"{_text_event(block)}.done", arguments=block.text, name=item["name"])
        else:
            yield self._about(block, f"{_text_event(block)}.done", text=block.text)
            yield self._about(block, f"{_part_event(block)}.done", part=_content(block))
        yield self._event("output_item.done", output_index=block.index, item=item)

    def _ended(self, last: Piece) -> Iterator[Document]:
        response = self._whole(last)
        yield self._event(response["status"], response=response)

    def _whole(self, last: Piece) -> Document:
        assert last.usage
        read, written = self.tokens
        usage = {
            **{"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            "input_tokens_details": {"cached_tokens": last.usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": self._thinking_tokens},
        }
        response = self._head | {"status": "completed", "output": self._output, "usage": usage}
        cut_short = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return response | cut_short if last.finish_reason == "length" else response

    def _item(self, block: Block, status: str) -> Document:
        item, parts = {"id": self._id(block), "status": status}, [_content(block)] if block.text else []
        if block.call:
            call = {"call_id": block.call["id"], "name": block.call["function"]["name"], "arguments": block.text}
            return {"type": "function_call", **item, **call}
        if block.kind == "thinking":
            return {"type": "reasoning", **item, "summary": parts}
        return {"type": "message", **item, "role": "assistant", "content": parts}

    def _id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self._key}{block.index}"

    def _about(self, block: Block, kind: str, **fields: Any) -> Document:
        if not block.call:
            fields["summary_index" if block.kind == "thinking" else "content_index"] = 0
        if kind.startswith("output_text"):
            fields["logprobs"] = []
        return self._event(kind, item_id=self._id(block), output_index=block.index, **fields)

    def _event(self, kind: str, **fields: Any) -> Document:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _content(block: Block) -> Document:
    if block.kind == "thinking":
        return {"type": "summary_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _part_event(block: Block) -> str:
    return "reasoning_summary_part" if block.kind == "thinking" else "content_part"


def _text_event(block: Block) -> str:
    return {"thinking": "reasoning_summary_text", "text": "output_text", "call": "function_call_arguments"}[block.kind]

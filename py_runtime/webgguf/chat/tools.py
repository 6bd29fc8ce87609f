"""The tools on offer for one answer: checked, shown to the template, and found again in what the model writes."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Literal, TypedDict

from webgguf.chat.call_readers import NAME, Cursor, FunctionCall
from webgguf.chat.styles import HARMONY, PLAIN, call_style
from webgguf.chat.template import plain_data
from webgguf.errors import Error
from webgguf.grammar import Either, Gbnf, Part, Repeat, Until, Without
from webgguf.grammar.lenient import loosened

ID_LENGTH = 9  # Mistral's templates take no other


class Function(TypedDict):
    name: str
    arguments: dict[str, Any]


class ToolCall(TypedDict):
    """In the form that a message's `tool_calls` take, so that it can be sent back as it is."""

    id: str
    type: Literal["function"]
    function: Function


class Tools:
    def __init__(self, template: str, tools: object, choice: object, several: bool) -> None:
        self.template = template
        self.style = call_style(template)
        self.several = several
        self.offered: list[dict[str, Any]] = plain_data(tools)
        if not isinstance(self.offered, list):
            raise Error(f"tools must be a list, not {tools!r:.40}")
        # The parameters of each function that the answer may call, by its name.
        self.schemas = dict(_checked(tool, index) for index, tool in enumerate(self.offered))
        if len(self.schemas) < len(self.offered):
            raise Error("two of the tools have the same name")
        self.required = choice not in (None, "auto", "none")
        match choice:
            case None | "auto":
                pass
            case "none":
                self.offered, self.schemas = [], {}
            case "required":
                if not self.offered:
                    raise Error("tool_choice is 'required', but there are no tools")
            case {"type": "function", "function": {"name": str(name)}}:
                if name not in self.schemas:
                    raise Error(f"tool_choice names {name!r:.80}, which is not among the tools")
                self.schemas, self.several = {name: self.schemas[name]}, False
            case _:
                named = '{"type": "function", "function": {"name": ...}}'
                raise Error(f"tool_choice must be 'auto', 'none', 'required' or {named}, not {choice!r:.60}")
        if self.offered and not self.style:
            self.style, self.several = PLAIN, False  # a model that has not learnt when to stop calling never does

    def adapted(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The messages with earlier calls in the form that templates take, which is not quite OpenAI's."""
        messages = [self._with_calls(message, index) for index, message in enumerate(messages)]
        if self.style is HARMONY:
            for tool in self.offered:  # its template fails without one
                tool["function"]["description"] = tool["function"].get("description") or ""
            return list(_one_call_each(messages))
        if self.offered and "message['tools']" in self.template:  # Phi-4-mini has them in its system message
            if messages[0]["role"] != "system":
                messages.insert(0, {"role": "system", "content": "You are a helpful assistant with some tools."})
            messages[0]["tools"] = json.dumps([tool["function"] for tool in self.offered], ensure_ascii=False)
        return messages

    def written(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The messages with earlier calls in their text, if the template would leave them out."""
        if not (self.style and self.style.write) or re.search(r"\btool_calls\b", self.template):
            return messages
        for message in messages:
            functions = [call["function"] for call in message.get("tool_calls", ())]
            if calls := [FunctionCall(each["name"], each["arguments"]) for each in functions]:
                message["content"] += self.style.write(calls)
        return messages

    def calls(self, beside_form: bool) -> Part | None:
        """The grammar of the calls after the first opener, if they are held. `beside_form`: the answer has one."""
        strict = {tool["function"]["name"] for tool in self.offered if tool["function"].get("strict")} & {*self.schemas}
        if self.style is PLAIN:  # which the model was not trained on, so its calls are always held, as far as can be
            held = {name: schema if name in strict else loosened(schema)[0] for name, schema in self.schemas.items()}
            return PLAIN.form(held, self.several)
        if not (self.style and self.schemas and (self.required or strict or beside_form)):
            return None
        held = {name: schema if name in strict or not strict else {} for name, schema in self.schemas.items()}
        return self.style.form(held, self.several)

    def form(self, content: Part | None, calls: Part | None) -> Part | None:
        """The grammar of what follows any thinking, if it has one. `content` is that of an answer with no calls."""
        if not (self.style and calls):
            return content
        opener = self.style.opener
        if self.required:
            return [Repeat("\n", 0, 2 if opener else 0), opener, calls]
        if content is not None:
            return Either([content, [opener, calls]])
        return Either([Without(opener), [Until(opener), calls]] if opener else [Gbnf(r"root ::= [^{ \t\n] .*"), calls])

    def read(self, text: str, start: int) -> tuple[list[ToolCall], int]:
        """The calls at `start`, and where they end. There are none unless each is sound, and of a tool on offer."""
        assert self.style
        cursor = Cursor(text, start)
        try:
            calls = json.loads(json.dumps(self.style.read(cursor, self.schemas), allow_nan=False))
        except (ValueError, TypeError, RecursionError):
            return [], start
        if not all(name in self.schemas and isinstance(arguments, dict) for name, arguments in calls):
            return [], start
        return [
            ToolCall(
                id=secrets.token_hex()[:ID_LENGTH], type="function", function={"name": name, "arguments": arguments}
            )
            for name, arguments in calls
        ], cursor.at

    def _with_calls(self, message: dict[str, Any], index: int) -> dict[str, Any]:
        message = dict(message)
        if calls := message.pop("tool_calls", None):
            if not isinstance(calls, list):
                raise Error(f"messages[{index}].tool_calls must be a list, not {calls!r:.40}")
            message["tool_calls"] = [self._with_id(_earlier_call(call, index), "id") for call in calls]
        return self._with_id(message, "tool_call_id")

    def _with_id(self, fields: dict[str, Any], key: str) -> dict[str, Any]:
        """A chat that began with another model has ids of any length."""
        if key in fields and len(str(fields[key])) != ID_LENGTH and f"length {ID_LENGTH}" in self.template:
            return fields | {key: hashlib.sha256(ascii(fields[key]).encode()).hexdigest()[:ID_LENGTH]}
        return fields


def _one_call_each(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """gpt-oss's template shows a message's first call alone, takes results to be of it, and wants text or thinking."""
    index = 0
    while index < len(messages):
        message, index = messages[index], index + 1
        if not (calls := message.get("tool_calls")):
            yield message
            continue
        results = list(takewhile(lambda each: each["role"] == "tool", messages[index:]))
        index += len(results)
        said = "\n\n".join(str(message[key]) for key in ("thinking", "content") if message.get(key))
        for call in calls:
            yield {"role": "assistant", "content": said, "tool_calls": [call]}
            said = ""
            if results:
                own = (at for at, each in enumerate(results) if each.get("tool_call_id") == call.get("id"))
                yield results.pop(next(own, 0))
        yield from results


def _checked(tool: object, index: int) -> tuple[str, dict[str, Any]]:
    match tool:
        case {"type": "function", "function": {"name": str(name), **function}}:
            schema: Any = function.get("parameters") or {"type": "object", "properties": {}}
            if not re.fullmatch(NAME, name):
                raise Error(f"tools[{index}] has the name {name!r:.80}; use letters, digits and any of _-.:/")
            match {"properties": {}, "required": []} | schema if isinstance(schema, dict) else None:
                case {"properties": dict(), "required": list(keys)} if all(isinstance(key, str) for key in keys):
                    return name, schema
            raise Error(f"the parameters of tools[{index}] must be the JSON Schema of an object")
    raise Error(f'tools[{index}] must be {{"type": "function", "function": {{"name": ...}}}}, not {tool!r:.60}')


def _earlier_call(call: Any, index: int) -> dict[str, Any]:
    match call:
        case {"function": {"name": str(name), **function}}:
            arguments = function.get("arguments") or {}
            try:
                arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            except (ValueError, RecursionError):
                arguments = None
            if not isinstance(arguments, dict):
                raise Error(f"the arguments of the call to {name!r:.80} in messages[{index}] must be a JSON object")
            return {**call, "type": "function", "function": {"name": name, "arguments": arguments}}
    raise Error(f'messages[{index}] has the tool call {call!r:.60}; it needs {{"function": {{"name": ...}}}}')

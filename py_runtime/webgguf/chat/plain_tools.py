"""Tools for a template that has none: they, the calls and the results all become the text of ordinary turns."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from webgguf.chat.image_parts import Messages
from webgguf.errors import Error

_INTRODUCTION = "You can use these tools:"
_INSTRUCTION = (
    "To use a tool, reply in this form, and wait for its result:\n"
    '<tool_call>\n{"name": "the tool\'s name", "arguments": {"a parameter": "its value"}}\n</tool_call>\n'
    "If you need no tool, or have its result already, answer in plain words."
)


def render_with_tools(render: Callable[[Messages], str], tools: list[dict[str, Any]], messages: Messages) -> str:
    """Where there can be no system message, the user lists the tools."""
    functions = (
        {key: tool["function"][key] for key in ("name", "description", "parameters") if tool["function"].get(key)}
        for tool in tools
    )
    listing = "\n".join(
        [_INTRODUCTION, *(json.dumps(each, ensure_ascii=False) for each in functions), "", _INSTRUCTION]
    )
    first = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    preamble = "\n\n".join([*(message["content"] for message in messages[:first]), listing])
    with suppress(Error):
        text = render([{"role": "system", "content": preamble}, *_ordinary(messages[first:])])
        if listing in text:
            return text
    if messages[first:] and messages[first]["role"] == "user":
        preamble, first = f"{preamble}\n\n{messages[first]['content']}", first + 1
    return render(_ordinary([{"role": "user", "content": preamble}, *messages[first:]]))


def _ordinary(messages: Messages) -> Messages:
    """Results are the user's. Neighbours of one role are joined, as many templates insist that the roles alternate."""
    turns: Messages = []
    names = {}  # of the tools that were called, by the calls' ids
    for message in messages:
        turn = {key: value for key, value in message.items() if key not in ("tool_calls", "tool_call_id", "name")}
        for call in message.get("tool_calls", ()):
            names[str(call.get("id"))] = call["function"]["name"]
            turn["content"] = f"{turn['content']}\n{_in_words(**call['function'])}".lstrip()
        if turn["role"] == "tool":
            name = names.get(str(message.get("tool_call_id")), "the tool")
            turn = {"role": "user", "content": f"The result of {name}:\n{turn['content']}"}
        if turns and turns[-1]["role"] == turn["role"]:
            turns[-1]["content"] += f"\n{turn['content']}"
        else:
            turns.append(turn)
    return turns


def _in_words(name: str, arguments: object) -> str:
    """Shown its last turn as a call, SmolLM2-360M makes another in every later turn, and never answers."""
    return f"I will use the tool {name} with {json.dumps(arguments, ensure_ascii=False)}."

"""Renders a chat template to the same text as transformers does."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from webgguf.errors import Error

_MAX_TEMPLATE_LENGTH = 1 << 18
# Templates and clients differ on where a message keeps its reasoning.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_END_MARK = "WEBGGUF_CONTINUES_HERE"


def render_chat(
    template: str,
    messages: Sequence[Mapping[str, Any]],
    add_generation_prompt: bool = True,
    continue_final_message: bool = False,
    **variables: Any,
) -> str:
    """The text of a conversation. `variables` are the template's others, such as `tools` and `bos_token`."""
    # Jinja takes a while to import in a browser, and raw completion never needs it.
    from webgguf.chat.sandbox import render

    if continue_final_message:
        return _left_open(template, messages, variables)
    if len(template) > _MAX_TEMPLATE_LENGTH:
        raise Error(f"the chat template is too long: {len(template):,} characters")
    variables = {"tools": None, "documents": None, **plain_data(variables)}
    variables |= {"messages": plain_messages(messages), "add_generation_prompt": add_generation_prompt}
    try:
        return render(template, variables)
    except Error:
        raise
    except Exception as error:  # A template is a program, and can raise anything.
        line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
        raise Error(f"the chat template failed{line}: {str(error) or type(error).__name__}") from error


def given_template(given: str | PathLike[str] | None) -> str:
    """A template that is given as its text or as its file, once it is known to compile. Empty if none is."""
    if given is None:
        return ""
    text = given if isinstance(given, str) and _is_template(given) else _read_template(Path(given))
    try:
        render_chat(text, [{"role": "user", "content": "Hi"}])
    except Error as error:
        if len(text) > _MAX_TEMPLATE_LENGTH or hasattr(error.__cause__, "lineno"):  # others may need other variables
            raise
    return text


def _is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def _read_template(path: Path) -> str:
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_TEMPLATE_LENGTH + 1)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read the chat template {path!s:.200}: {getattr(error, 'strerror', error)}") from error
    if not _is_template(text) or path.suffix == ".json":
        raise Error(f"{path.name} is not a Jinja template; of a JSON file, save the text of its `chat_template`")
    return text


def _left_open(template: str, messages: Sequence[Mapping[str, Any]], variables: dict[str, Any]) -> str:
    """The text up to the end of the last message's content. The space after the mark shows if the template trims."""
    *earlier, last = messages
    content, mark = last["content"], f"{_END_MARK} "
    marked = {**last, "content": _with_text(content, mark) if isinstance(content, list) else f"{content}{mark}"}
    text, found, after = render_chat(template, [*earlier, marked], False, **variables).rpartition(_END_MARK)
    if not found:
        raise Error("continue_final_message cannot be followed: the chat template leaves out the last message's text")
    return text if after.startswith(" ") else text.rstrip()


def _with_text(parts: list[Any], text: str) -> list[Any]:
    match parts:
        case [*earlier, {"type": "text", "text": str(last)}]:
            return [*earlier, {"type": "text", "text": last + text}]
    return [*parts, {"type": "text", "text": text}]


def plain_data(value: object) -> Any:
    """A copy made only of JSON's types, so that a template never holds one of the caller's objects."""
    try:
        return json.loads(json.dumps(value, ensure_ascii=False, default=_as_dict))
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"messages and template variables must be JSON data: {error}") from error


def plain_messages(messages: object) -> list[dict[str, Any]]:
    copies = plain_data(messages)
    if not isinstance(copies, list) or not all(isinstance(message, dict) for message in copies):
        raise Error('messages must be a list such as [{"role": "user", "content": "Hi"}]')
    copies = [{key: value for key, value in message.items() if value is not None} for message in copies]
    for message in copies:
        if reasoning := [message[key] for key in REASONING_KEYS if key in message]:
            message.setdefault("thinking", reasoning[0])
            message["reasoning_content"] = reasoning[0]
    return copies


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{type(value).__name__} is not")
    return dict(value)

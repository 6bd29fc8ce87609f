"""Turns a conversation into token ids. The template's control tokens are parsed, and a message's are not."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count, takewhile
from typing import Any, Self

from webgguf.chat.image_parts import Messages, Placeholder, marked, render_with_images, takes_only_parts, with_images
from webgguf.chat.plain_tools import render_with_tools
from webgguf.chat.styles import PLAIN
from webgguf.chat.template import REASONING_KEYS, plain_data, plain_messages, render_chat
from webgguf.chat.tools import Tools
from webgguf.chores import give_way
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.tokenizer.spellings import Spellings
from webgguf.tokenizer.tokenizer import Tokenizer

# A closed set, because some templates build a control token out of the role.
_ROLES = ("system", "developer", "user", "assistant", "tool")
_SET_BY_CHAT = {"template", "messages"}
# Rare ideographs: they have no case and are printable, so they pass through a template's filters unchanged.
_FIRST_STAND_IN = 0x20000


class ChatFormat:
    def __init__(
        self, name: str, template: str, tool_template: str, tokenizer: Tokenizer, placeholder: Placeholder | None = None
    ) -> None:
        """A model that takes images has a `placeholder`."""
        self._placeholder = placeholder
        self._name = name
        self.template = template
        self._tool_template = tool_template or template
        self._vocabulary = tokenizer._vocabulary
        self._tokenizer = tokenizer

    @classmethod
    def from_header(
        cls, header: Header, tokenizer: Tokenizer, placeholder: Placeholder | None = None, template: str = ""
    ) -> Self:
        """`template` takes the place of the file's."""
        return cls(header.name, *((template, "") if template else templates_of(header)), tokenizer, placeholder)

    def template_for(self, with_tools: bool) -> str:
        return self._tool_template if with_tools else self.template

    def encode(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Tools | None = None,
        most: int = sys.maxsize,
        /,
        **variables: Any,
    ) -> list[int]:
        """The prompt for the next answer, given up once it has more than `most` ids. `variables` go to the template."""
        template = tools.template if tools else self.template_for(bool(variables.get("tools")))
        if not template:
            raise Error(f"{self._name} has no chat template; use raw completion (`complete`, or `run --raw`)")
        messages, images = marked(messages)
        conversation = [
            message | {"content": content_of(message, index)} for index, message in enumerate(plain_messages(messages))
        ]
        if not conversation:
            raise Error("messages is empty; a chat needs at least one")
        if taken := _SET_BY_CHAT & variables.keys():
            raise Error(f"{min(taken)!r} cannot be one of the template's variables")
        if tools:
            conversation = tools.adapted(conversation)
            variables |= {"tools": tools.offered} if tools.offered else {}
        vocabulary, variables = self._vocabulary, plain_data(variables)
        roles = {"bos_token": vocabulary.bos_id, "eos_token": vocabulary.eos_id}
        spelled = {name: vocabulary.tokens[token] for name, token in roles.items() if token is not None}

        disguise = _Disguise(vocabulary.control, [template, spelled, conversation, variables])
        hidden = disguise.hide(conversation)
        variables = spelled | disguise.hide(variables)
        render = partial(self._render, template, variables, bool(images))
        if tools and tools.style is PLAIN:
            render = partial(render_with_tools, render, variables.pop("tools"))
        text = _with_one_system_message(render, tools.written(hidden) if tools else hidden)
        ids: list[int] = []
        for part in self._parts(with_images(text, images)):
            give_way()
            ids += self._tokenizer._encode_up_to(disguise.reveal(part), most) if isinstance(part, str) else part
            if len(ids) > most:
                break
        if self._tokenizer.add_bos and vocabulary.bos_id is not None and ids[:1] != [vocabulary.bos_id]:
            ids.insert(0, vocabulary.bos_id)
        return ids

    def _render(self, template: str, variables: dict[str, Any], has_images: bool, messages: Messages) -> str:
        def render(shown: Messages) -> str:
            return render_chat(template, shown, **variables)

        if self._placeholder and (has_images or self._takes_only_parts):
            return render_with_images(render, messages, self._placeholder, self._takes_only_parts)
        return render(messages)

    @cached_property
    def _takes_only_parts(self) -> bool:
        return takes_only_parts(lambda messages: render_chat(self.template, messages))

    def _parts(self, pieces: list[str | list[int]]) -> Iterator[str | list[int]]:
        """Plain text, and ids."""
        for piece in pieces:
            if isinstance(piece, str):
                yield from (
                    each if isinstance(each, str) else [each] for each in self._vocabulary.cut_special(piece, True)
                )
            else:
                yield piece


def templates_of(header: Header) -> tuple[str, str]:
    """The usual one, and the one for tools. Either may be empty."""
    return header.get("tokenizer.chat_template", str, ""), header.get("tokenizer.chat_template.tool_use", str, "")


def _with_one_system_message(render: Callable[[Messages], str], messages: Messages) -> str:
    """Leading system messages are joined for a template that would refuse any of them, or leave one out."""
    system = [message["content"] for message in takewhile(lambda message: message["role"] == "system", messages)]
    if len(system) > 1:
        with suppress(Error):
            text = render(messages)
            if all(content.strip() in text for content in system):
                return text
        messages = [messages[0] | {"content": "\n\n".join(system)}, *messages[len(system) :]]
    return render(messages)


class _Disguise:
    """Swaps the first character of each control spelling for one that appears nowhere in `inputs`, and back."""

    def __init__(self, control: Spellings, inputs: object) -> None:
        # A character is taken whether it appears as itself or as a JSON escape.
        escaped = json.dumps([inputs, *control.initials]).replace("\\\\", "\\")
        taken = set(re.findall(r"\\ud[89ab]..\\ud...", escaped))
        free = (char for char in map(chr, count(_FIRST_STAND_IN)) if _escaped(char) not in taken)
        self._stand_ins = dict(zip(sorted(control.initials), free, strict=False))
        self._control = control
        # A lookahead, so that overlapping spellings are all found.
        self._initial = re.compile(f"(?={control.pattern.pattern}).", re.DOTALL)

    def hide(self, value: Any) -> Any:
        give_way()
        if isinstance(value, dict):
            return {self._hide_whole(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if not isinstance(value, str):
            return value
        # A template may trim a text and join it to the next, which could finish a spelling that this one begins.
        text = self._hide_whole(value)
        for start in self._control.unfinished(text.rstrip()):
            text = text[:start] + self._stand_ins[text[start]] + text[start + 1 :]
        return text

    def reveal(self, text: str) -> str:
        for char, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, char).replace(_escaped(stand_in), _escaped(char))
        return text

    def _hide_whole(self, text: str) -> str:
        return self._initial.sub(lambda match: self._stand_ins[match[0]], text)


def _escaped(char: str) -> str:
    """As `tojson(ensure_ascii=True)` prints it."""
    return json.dumps(char)[1:-1]


def content_of(message: Mapping[str, Any], index: int) -> str:
    """Checks a message, and gives its content as one string, which is the form that every template takes."""
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        raise Error(f"messages[{index}] has the role {role!r}; the roles are {', '.join(_ROLES)}")
    if isinstance(content, list | tuple):
        return "".join(_text_of(part, index) for part in content)
    if content is None and (message.get("tool_calls") or any(message.get(key) is not None for key in REASONING_KEYS)):
        return ""
    if not isinstance(content, str):
        raise Error(f"messages[{index}] needs content that is a string or a list of text parts, not {content!r:.60}")
    return content


def _text_of(part: object, index: int) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "image_url" as kind}:  # one that was read is a mark by now
            raise UnsupportedError(f"messages[{index}] has an {kind} part, but this model does not take images")
    raise Error(f"messages[{index}] has the part {part!r:.60}; only text and image parts are supported")

"""gpt-oss's Harmony format, in which an answer is several messages. Each one's header says what its body is.

    <|channel|>analysis<|message|>THINKING<|end|>
    <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS<|call|>

or in place of that call, `<|start|>assistant<|channel|>final<|message|>TEXT<|return|>`.
"""

import re
from typing import Literal

from webgguf.chat.reply import ReplyParts
from webgguf.chat.tools import Tools
from webgguf.grammar import Either, Part, Repeat, Until, Without
from webgguf.tokenizer.spellings import Spellings

START, CHANNEL, CONSTRAIN, MESSAGE, END = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"
MAX_HEADER = 400  # characters
_HEADER = re.compile(rf"\s*(?:{re.escape(START)}|{re.escape(CHANNEL)}|to=)")
_ENDS = Spellings([END])


class HarmonyParser:
    """As `ReplyParser`. What is in no message, and a call that is not sound, are given as text."""

    markers = (START, CHANNEL, CONSTRAIN, MESSAGE, END)

    def __init__(self, tools: Tools, prompt_end: str, begun: str = "") -> None:
        self._tools = tools
        self._continues = bool(begun) or prompt_end.endswith(MESSAGE)
        self._body: Literal["", "text", "thinking", "call"] = "text" if self._continues else ""
        self._held = ""
        self._written: set[str] = set()  # the kinds of body that have had some text
        self._gap = ""  # which parts this body from the last of its kind
        self.called = False

    @property
    def finished(self) -> bool:
        return self.called  # its template takes one call a message

    def form(self, content: Part | None) -> Part | None:
        calls = self._tools.calls(content is not None)
        if self._continues or (content is None and calls is None):
            return content
        text = Without(END) if content is None else content
        final: Part = [f"{CHANNEL}final", Repeat(f" {CONSTRAIN}json", 0, 1), MESSAGE, text]
        answer = final if calls is None else calls if self._tools.required else Either([final, calls])
        return [Repeat([f"{CHANNEL}analysis{MESSAGE}", Until(END), f"{START}assistant"], 0, 1), answer]

    def push(self, text: str, last: bool = False) -> ReplyParts:
        parts = ReplyParts()
        self._held += text
        while self._held and not self.finished:
            step = self._in_header if not self._body else self._in_call if self._body == "call" else self._in_body
            if not step(parts, last):
                break
        return parts

    def _in_header(self, parts: ReplyParts, last: bool) -> bool:
        header, found, rest = self._held.partition(MESSAGE)
        may_begin = any(first.startswith(header.lstrip()) for first in (START, CHANNEL, "to="))
        if not found:
            if (may_begin or _HEADER.match(header)) and len(header) < MAX_HEADER:
                return False
            self._begin("text")
        elif "to=" in header:
            self._begin("call")
        else:
            self._begin("thinking" if f"{CHANNEL}analysis" in header else "text")
            self._held = rest
        return True

    def _begin(self, body: Literal["text", "thinking", "call"]) -> None:
        self._body, self._gap = body, "\n\n" if body in self._written else ""

    def _in_body(self, parts: ReplyParts, last: bool) -> bool:
        text, found, rest = self._held.partition(END)
        if not (found or last):
            cut = min(_ENDS.unfinished(text), default=len(text))
            text, rest = text[:cut], text[cut:]
        if text:
            setattr(parts, self._body, getattr(parts, self._body) + self._gap + text)
            self._written.add(self._body)
            self._gap = ""
        self._held, self._body = rest, "" if found else self._body
        return bool(found)

    def _in_call(self, parts: ReplyParts, last: bool) -> bool:
        message, found, _ = self._held.partition(END)
        if not (found or last):
            return False
        calls, end = self._tools.read(message, 0)
        if calls and not message[end:].strip():
            parts.tool_calls, self.called = calls, True
        else:
            self._held = self._held[self._held.index("to=") :]
            self._begin("text")
        return True

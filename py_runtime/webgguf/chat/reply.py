"""Sorts an answer's text, as it arrives, into thinking, text and tool calls."""

from collections.abc import Callable
from dataclasses import dataclass, field

from webgguf.chat.styles import thinking_style
from webgguf.chat.tools import ToolCall, Tools
from webgguf.grammar import Either, Part, Repeat, Until
from webgguf.tokenizer.spellings import Spellings


@dataclass
class ReplyParts:
    text: str = ""
    thinking: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.text or self.thinking or self.tool_calls)


class ReplyParser:
    """Holds back a call until it is whole, and what may yet be a marker or the white space before one."""

    def __init__(self, tools: Tools, prompt_end: str, begun: str = "") -> None:
        """`begun` is the text of a message that the answer continues."""
        self._thinking = thinking_style(tools.template)
        opener, closer = self._thinking.opener, self._thinking.closer
        if begun:
            prompt_end = opener if begun.rfind(opener) > begun.rfind(closer) else closer
        self._prompt_end = prompt_end.rstrip()
        is_thinking = self._prompt_end.endswith(opener)  # some templates open it themselves
        self._tools = tools
        self._style = tools.style if tools.schemas else None
        self._call_opener = self._style.opener if self._style else ""
        self._call_in_thinking = False
        # A state takes what it can from the held text, and says whether the next state should look at the rest.
        self._state: Callable[[ReplyParts, bool], bool]
        self._state = self._in_thinking if is_thinking else self._in_text if begun else self._at_start
        self._held = ""
        self._after_marker = is_thinking and not begun
        self._tried = 0  # how much of a held call has been looked at
        self.called = False

    @property
    def markers(self) -> list[str]:
        style = self._style
        calling = [style.opener, style.closer, *style.inner] if style else []
        return [self._thinking.opener, self._thinking.closer, *calling]

    @property
    def finished(self) -> bool:
        return self.called and not self._tools.several

    def form(self, content: Part | None) -> Part | None:
        """The grammar of the whole answer, if it has one. It leaves the model free to think first."""
        calls, opener, closer = self._tools.calls(content is not None), self._thinking.opener, self._thinking.closer
        form = self._tools.form(content, calls)
        if form is None or self._prompt_end.endswith(closer):
            return form
        call_opener = self._call_opener if calls else ""
        thought: Part = [Until(closer, unless=call_opener), Repeat("\n", 0, 2), form]
        if calls and call_opener:  # a call ends the thinking
            thought = Either([thought, [Until(call_opener, unless=closer), calls]])
        if self._prompt_end.endswith(opener):
            return thought
        return Either([[opener, thought], form]) if closer in self._tools.template else form

    def push(self, text: str, last: bool = False) -> ReplyParts:
        parts = ReplyParts()
        self._held += text
        while not self.finished:
            if self._after_marker:
                self._held = self._held.lstrip()
                self._after_marker = not self._held
            if not self._state(parts, last):
                break
        return parts

    def _at_start(self, parts: ReplyParts, last: bool) -> bool:
        text, opener = self._held.lstrip(), self._thinking.opener
        if text.startswith(opener):
            self._held, self._after_marker, self._state = text[len(opener) :], True, self._in_thinking
        elif opener.startswith(text) and not last:
            return False
        else:
            self._begin_answer()
        return True

    def _in_thinking(self, parts: ReplyParts, last: bool) -> bool:
        text, found = self._take_until([self._thinking.closer, self._call_opener], last)
        parts.thinking += text
        if found == self._thinking.closer:
            self._held, self._after_marker = self._held.lstrip().removeprefix(found), True
            self._begin_answer()
        elif found:
            self._state, self._tried, self._call_in_thinking = self._in_call, 0, True
        return bool(found)

    def _begin_answer(self) -> None:
        self._state = self._in_call if self._style and not self._style.opener else self._in_text

    def _in_text(self, parts: ReplyParts, last: bool) -> bool:
        if last and self.called:
            self._held = self._held.rstrip()
        text, found = self._take_until([self._call_opener], last)
        parts.text += text
        if found:
            self._state, self._tried = self._in_call, 0
        return bool(found)

    def _in_call(self, parts: ReplyParts, last: bool) -> bool:
        assert self._style
        held, closer = self._held, self._style.closer
        start = held.index(self._style.opener) + len(self._style.opener)
        body = held[start:].lstrip()
        if any(body.startswith(first) or first.startswith(body) for first in self._style.starts):
            closing = closer and closer in held[max(0, self._tried - len(closer) + 1) :]
            self._tried = len(held)
            calls, end = self._tools.read(held, start) if closing or last else ([], 0)
            rest = held[end:].lstrip() if closer else held[end:]
            if calls and (rest.startswith(closer) or (last and closer.startswith(rest))):
                parts.tool_calls += calls if self._tools.several else calls[:1]
                self._held, self._state, self.called = rest[len(closer) :], self._in_text, True
                self._call_in_thinking = False
                return True
            if not last:  # a closer may be part of a string, so the call can still come right
                return False
        if self._call_in_thinking:
            parts.thinking += held[:start]
            self._state, self._call_in_thinking = self._in_thinking, False
        else:
            parts.text += held[:start]
            self._state = self._in_text
        self._held = held[start:]
        return True

    def _take_until(self, markers: list[str], last: bool) -> tuple[str, str]:
        """The text that is surely before any of the markers, and the one that is next, if one is."""
        held = self._held
        at, found = min(((held.index(each), each) for each in markers if each and each in held), default=(0, ""))
        if found:
            text = held[:at].rstrip()
        elif last or not any(markers):
            text = held
        else:
            text = held[: min(Spellings(markers).unfinished(held), default=len(held))].rstrip()
        self._held = held[len(text) :]
        return text, found

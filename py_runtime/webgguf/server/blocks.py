"""What the Responses and Messages APIs share: a request in the chat API's form, and an answer as a row of blocks."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal

from webgguf.api import runner
from webgguf.api.model import Model, Piece
from webgguf.api.options import Options
from webgguf.chat.tools import ToolCall
from webgguf.errors import Error
from webgguf.server.chat.parsing import chat_answers
from webgguf.server.fields import flag
from webgguf.server.jobs import Document

# These go to the chat API as they are.
PASSED_ON = (
    *("model", "stream", "chat_template_kwargs"),
    *(Options.__annotations__.keys() - {"max_tokens", "stop", "logprobs", "json_schema"}),
)


def add_turn(messages: list[Document], role: object, content: list[Document], **more: Any) -> None:
    """The assistant's thinking, text and calls may come apart, and are one message to a template."""
    if not (messages and role in ("user", "assistant") and messages[-1]["role"] == role):
        messages.append({"role": role, "content": content, **more})
        return
    last = messages[-1]
    last["content"] += [text_part("\n\n"), *content] if last["content"] and content else content
    for key, value in more.items():
        if key in last:
            last[key] += value
        else:
            last[key] = value


def text_part(text: str) -> Document:
    return {"type": "text", "text": text}


def image_part(url: str) -> Document:
    return {"type": "image_url", "image_url": {"url": url}}


def function_tool(tool: Document, parameters: object) -> Document:
    function = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
    return {
        "type": "function",
        "function": function | {"parameters": parameters or {"type": "object", "properties": {}}},
    }


@dataclass
class Block:
    index: int
    kind: Literal["thinking", "text", "call"]
    text: str = ""  # of a call, its arguments
    call: ToolCall | None = None


class BlockAnswer(ABC):
    """A subclass gives the events for each thing that happens, and the whole response."""

    RESPELLED: Mapping[str, str]  # what the chat API's errors say, in this API's words

    def __init__(self, model: Model, request: object) -> None:
        self._model = model
        self._blocks: list[Block] = []
        self._made: list[int] = []
        self._thinking_tokens = 0
        self.begun = False
        self.tokens = 0, 0
        try:
            body, (self._answer,) = chat_answers(model, request, self._hear_prompt)
        except Error as error:
            message = str(error)
            for theirs, ours in self.RESPELLED.items():
                message = message.replace(theirs, ours)
            raise type(error)(message) from error
        self.stream = flag(body, "stream")

    async def documents(self) -> AsyncGenerator[Document, None]:
        async with aclosing(runner.aiterate(self._answer)) as pieces:
            async for piece in pieces:
                for event in self._events(piece):
                    if self.stream:
                        yield event
        if not self.stream:
            yield self._whole(piece)

    def _hear_prompt(self, tokens: int, notice: str | None) -> None:
        self.tokens = tokens, 0

    def _events(self, piece: Piece) -> Iterator[Document]:
        if not self.begun:
            self.begun = True
            yield from self._started()
        self._made += piece.tokens
        self._thinking_tokens += len(piece.tokens) if piece.thinking else 0
        self.tokens = self.tokens[0], len(self._made)
        if piece.thinking:
            yield from self._added("thinking", piece.thinking)
        if piece.text:
            yield from self._added("text", piece.text)
        for call in piece.tool_calls:
            yield from self._added("call", json.dumps(call["function"]["arguments"], ensure_ascii=False), call)
        if piece.finish_reason:
            if self._blocks:
                yield from self._closed(self._blocks[-1], piece.finish_reason == "length")
            yield from self._ended(piece)

    def _added(
        self, kind: Literal["thinking", "text", "call"], text: str, call: ToolCall | None = None
    ) -> Iterator[Document]:
        if call or not self._blocks or self._blocks[-1].kind != kind:
            if self._blocks:
                yield from self._closed(self._blocks[-1], False)
            self._blocks.append(Block(len(self._blocks), kind, call=call))
            yield from self._opened(self._blocks[-1])
        self._blocks[-1].text += text
        yield self._grown(self._blocks[-1], text)

    @abstractmethod
    def _started(self) -> Iterator[Document]: ...

    @abstractmethod
    def _opened(self, block: Block) -> Iterator[Document]: ...

    @abstractmethod
    def _grown(self, block: Block, text: str) -> Document: ...

    @abstractmethod
    def _closed(self, block: Block, cut_short: bool) -> Iterator[Document]: ...

    @abstractmethod
    def _ended(self, last: Piece) -> Iterator[Document]: ...

    @abstractmethod
    def _whole(self, last: Piece) -> Document: ...

"""Turns pieces into OpenAI's chunks, or into one whole response."""

import codecs
import json
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from webgguf.api import runner
from webgguf.api.model import Model, Piece, Usage
from webgguf.engine import Logprob

Document = dict[str, Any]
LEAST_LOGPROB = -9999.0  # OpenAI's; JSON has no infinity


def error_document(message: str, kind: str, code: str | None = None) -> Document:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Completion(ABC):
    """A checked request. Its answers are made one after another, so it never takes more than one of a model's slots."""

    ID: str
    WHOLE: str
    CHUNK: str

    def __init__(
        self,
        model: Model,
        answers: list[AsyncGenerator[Piece, None]],
        each_prompt: int,
        logprobs: bool,
        stream: bool,
        stream_usage: bool,
    ) -> None:
        self._model = model
        self._answers = answers
        self._each_prompt = each_prompt
        self._with_logprobs = logprobs
        self._stream_usage = stream_usage
        self.stream = stream
        self.begun = False  # once it has, a failure is not the request's fault
        self.tokens = 0, 0  # read and written

    async def documents(self) -> AsyncGenerator[Document, None]:
        """The chunks of a stream, or else the one response."""
        head = {
            "id": f"{self.ID}-{secrets.token_hex(12)}",
            "object": self.CHUNK if self.stream else self.WHOLE,
            "created": int(time.time()),
            "model": self._model._name,
        }
        choices, usages = [], []
        for index, answer in enumerate(self._answers):
            so_far = Piece("", [])
            async with aclosing(runner.aiterate(answer)) as pieces:
                async for piece in pieces:
                    self.begun = True
                    self._note(piece, so_far)
                    self.tokens = self.tokens[0], self.tokens[1] + len(piece.tokens)
                    if self.stream:
                        choice = self._choice(index, piece, so_far)
                        yield head | {"choices": [choice]} | ({"usage": None} if self._stream_usage else {})
                    so_far = _joined(so_far, piece)
            assert so_far.usage
            usages.append(so_far.usage)
            usage = self._usage(usages)
            self.tokens = usage["prompt_tokens"], usage["completion_tokens"]
            choices += [] if self.stream else [self._choice(index, so_far, Piece("", []))]
        if not self.stream or self._stream_usage:
            yield head | {"choices": choices, "usage": self._usage(usages)}

    def _choice(self, index: int, piece: Piece, before: Piece) -> Document:
        return {
            "index": index,
            **self._content(piece, before),
            "logprobs": self._logprobs(piece.logprobs, before) if self._with_logprobs else None,
            "finish_reason": piece.finish_reason,
        }

    @abstractmethod
    def _note(self, piece: Piece, before: Piece) -> None:
        """Sees each piece in turn, whether or not it is streamed."""

    @abstractmethod
    def _content(self, piece: Piece, before: Piece) -> Document: ...

    @abstractmethod
    def _logprobs(self, logprobs: list[Logprob], before: Piece) -> Document: ...

    def _usage(self, usages: list[Usage]) -> Document:
        prompts = usages[:: self._each_prompt]
        prompt, made = sum(usage.prompt_tokens for usage in prompts), sum(usage.completion_tokens for usage in usages)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": made,
            "total_tokens": prompt + made,
            "prompt_tokens_details": {"cached_tokens": sum(usage.cached_tokens for usage in prompts)},
        }

    def _scored(self, token: int, logprob: float) -> Document:
        tokenizer = self._model.tokenizer
        # A model may have more logits than its tokenizer has tokens.
        data = tokenizer._bytes(token, special=True) if token < len(tokenizer) else b""
        return {"token": data.decode("utf-8", "replace"), "logprob": max(logprob, LEAST_LOGPROB), "bytes": list(data)}


class ChatCompletion(Completion):
    ID, WHOLE, CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _note(self, piece: Piece, before: Piece) -> None:
        pass

    def _content(self, piece: Piece, before: Piece) -> Document:
        message: Document = {} if before.tokens else {"role": "assistant"}
        if piece.text or not before.tokens:
            message["content"] = piece.text or (None if piece.tool_calls else "")
        if piece.thinking:
            message["reasoning_content"] = piece.thinking
        for index, call in enumerate(piece.tool_calls, len(before.tool_calls)):
            function = {**call["function"], "arguments": json.dumps(call["function"]["arguments"], ensure_ascii=False)}
            position = {"index": index} if self.stream else {}
            message.setdefault("tool_calls", []).append({**position, **call, "function": function})
        return {"delta": message} if self.stream else {"message": message | {"refusal": None}}

    def _logprobs(self, logprobs: list[Logprob], before: Piece) -> Document:
        content = [
            self._scored(entry.token, entry.logprob) | {"top_logprobs": [self._scored(*other) for other in entry.top]}
            for entry in logprobs
        ]
        return {"content": content, "refusal": None}


class TextCompletion(Completion):
    ID, WHOLE, CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(self, *arguments: Any, echo: bool) -> None:
        """With `echo`, the first piece of each answer is its prompt."""
        super().__init__(*arguments)
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters = 0  # of the answer so far, with those that are held back
        self._offsets: list[int] = []  # of its tokens

    def _note(self, piece: Piece, before: Piece) -> None:
        is_prompt = self._echo and not before.tokens
        if not before.tokens:
            self._decoder.reset()
            self._characters, self._offsets = 0, []
        for token in piece.tokens:
            self._offsets.append(self._characters)
            self._characters += len(self._decoder.decode(self._model.tokenizer._bytes(token, special=is_prompt)))
        if is_prompt:  # whose text lacks what the tokenizer put before it
            added = self._characters - len(piece.text)
            self._characters, self._offsets = len(piece.text), [max(0, at - added) for at in self._offsets]

    def _content(self, piece: Piece, before: Piece) -> Document:
        return {"text": piece.text}

    def _logprobs(self, logprobs: list[Logprob], before: Piece) -> Document:
        chosen = [self._scored(entry.token, entry.logprob) for entry in logprobs]
        others = [[self._scored(*other) for other in reversed(entry.top)] for entry in logprobs]
        # Of tokens that print alike, the likeliest is kept.
        tops = [dict(reversed({one["token"]: one["logprob"] for one in top}.items())) for top in others]
        known = [not math.isnan(entry.logprob) for entry in logprobs]  # nothing predicts a prompt's first token
        return {
            "tokens": [entry["token"] for entry in chosen],
            "token_logprobs": [entry["logprob"] if has else None for entry, has in zip(chosen, known, strict=True)],
            "top_logprobs": [top if has else None for top, has in zip(tops, known, strict=True)],
            "text_offset": self._offsets[len(before.tokens) :],
        }


def _joined(before: Piece, piece: Piece) -> Piece:
    """Uses up `before`, whose lists are extended in place."""
    before.tokens.extend(piece.tokens)
    before.logprobs.extend(piece.logprobs)
    before.tool_calls.extend(piece.tool_calls)
    texts: dict[str, Any] = {"text": before.text + piece.text, "thinking": before.thinking + piece.thinking}
    return replace(before, finish_reason=piece.finish_reason, usage=piece.usage, **texts)

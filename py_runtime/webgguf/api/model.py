"""A loaded model: text in, and pieces of text, vectors or scores out."""

import os
import sys
import time
from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from webgguf.api import runner
from webgguf.api.display import card, count_progress
from webgguf.api.embedding import Embedder
from webgguf.api.options import Options, Request, answer_form, make_request
from webgguf.api.replies import Asker, AskOptions, Prompt, Reply, listed_prompts, warn_of_failures
from webgguf.api.vision import Vision, image_places
from webgguf.chat.harmony import HarmonyParser
from webgguf.chat.image_parts import marked
from webgguf.chat.prompt import ChatFormat, content_of
from webgguf.chat.reply import ReplyParser, ReplyParts
from webgguf.chat.styles import HARMONY, call_style
from webgguf.chat.tools import ToolCall, Tools
from webgguf.checks import checked
from webgguf.engine import EncoderLike, EngineLike, Logprob, Step
from webgguf.engine.images import Images
from webgguf.errors import ContextError, Error, UnsupportedError
from webgguf.progress import StageProgress
from webgguf.step import FIRST_IMAGE_ID
from webgguf.tokenizer.stream import TextStream
from webgguf.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Messages = Sequence[Mapping[str, Any]]
OnPrompt = Callable[[int, str | None], None]
ANSWER_SHARE = 4  # truncation keeps a quarter of the context for the answer
PROMPT_END = 32  # tokens, enough to show whether the template has opened the thinking
TASKS = {
    "generate": ("a chat model", "generate text"),
    "embed": ("an embedding model", "embed"),
    "rerank": ("a reranker", "rerank"),
}


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    prefill_s: float  # until the first token
    decode_s: float  # from the first token to the last
    drafted_tokens: int = 0  # that were guessed ahead, and checked
    accepted_tokens: int = 0  # of those, each of which saved a step


@dataclass(frozen=True)
class Piece:
    """Some whole text, and the tokens made since the last piece. Only the last piece has the three fields after."""

    text: str
    tokens: list[int]
    finish_reason: str | None = None  # "stop", "length" or "tool_calls"
    usage: Usage | None = None
    notice: str | None = None  # something to tell the user: the context filled, or old turns were left out
    logprobs: list[Logprob] = field(default_factory=list)  # one for each of `tokens`, if they were asked for
    thinking: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)  # each is whole


Start = Callable[[int], AsyncGenerator[Piece, None]]  # of an answer to a prepared prompt, given what to add to the seed


class Model:
    """Made by `load`. To cancel an answer, stop iterating."""

    def __init__(
        self,
        name: str,
        engine: EngineLike | EncoderLike,
        tokenizer: Tokenizer,
        chat_format: ChatFormat,
        recommended: Mapping[str, float] | None = None,
        embedder: Embedder | None = None,
        vision: Vision | None = None,
    ) -> None:
        self._name = name
        self._engine = engine
        self._chat_format = chat_format
        self._recommended = recommended or {}
        self._embedder = embedder
        self._vision = vision
        self._closed = False
        self._process = runner.claim(self)
        self.tokenizer = tokenizer
        self.info = engine.info

    def _start_chat(
        self,
        messages: Messages,
        *,
        truncate: bool = False,
        variables: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        split_thinking: bool = False,
        continue_final_message: bool = False,
        on_prompt: OnPrompt | None = None,
        on_progress: StageProgress | None = None,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Piece, None]:
        """`truncate` leaves out the oldest turns when they do not fit. `variables` go to the chat template.

        The tools' arguments are as OpenAI's. With any `tools`, or `split_thinking`, thinking is kept out of the text.
        `continue_final_message` goes on from the last message's text, where a new turn would otherwise begin.
        `on_prompt` hears the prompt's length in tokens, and any notice that turns were left out, at the start.
        `on_progress` hears of the work on images: fetching and loading the vision tower, and reading each.
        """
        offer = self._offer(tools, tool_choice, parallel_tool_calls, split_thinking)

        def start(messages: Messages) -> AsyncGenerator[Piece, None]:
            settings = truncate, variables or {}, options, offer, continue_final_message
            return self._chat(messages, *settings, on_prompt=on_prompt, on_progress=on_progress)(0)

        async def after_images() -> AsyncGenerator[Piece, None]:
            async with aclosing(start(await self._read_images(messages, on_progress))) as pieces:
                async for piece in pieces:
                    yield piece

        return after_images() if self._vision and image_places(messages) else start(messages)

    def _start_completion(self, prompt: str, **options: Unpack[Options]) -> AsyncGenerator[Piece, None]:
        """Continues raw text, in which the spellings of control tokens are parsed."""
        request = make_request(options)
        return self._answer(self._prompt(prompt), request)

    chat, achat = runner.blocking(_start_chat), runner.awaitable(_start_chat)
    complete, acomplete = runner.blocking(_start_completion), runner.awaitable(_start_completion)

    def ask(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        lenient: bool = False,
        on_progress: StageProgress | None = None,
        **options: Unpack[AskOptions],
    ) -> Reply:
        """The whole answer to a text or to messages. With `json_schema`, which may be a pydantic class, it is parsed.

        `lenient` passes over the schema's keywords that cannot be enforced, and checks the answer against them.
        """
        return runner.wait(Asker(self._start_chat, system, lenient, options).one(prompt, on_progress))

    async def aask(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        lenient: bool = False,
        on_progress: StageProgress | None = None,
        **options: Unpack[AskOptions],
    ) -> Reply:
        return await runner.await_(Asker(self._start_chat, system, lenient, options).one(prompt, on_progress))

    def ask_all(
        self,
        prompts: Iterable[Prompt],
        *,
        system: str | None = None,
        lenient: bool = False,
        on_progress: StageProgress | None = None,
        **options: Unpack[AskOptions],
    ) -> list[Reply]:
        """A reply to each, in order, made `parallel` at a time. One that is too long or does not parse has `error`."""
        asker, progress = Asker(self._start_chat, system, lenient, options), on_progress or count_progress()
        return warn_of_failures(runner.wait(asker.all(listed_prompts(prompts), self.info.parallel, progress)))

    async def aask_all(
        self,
        prompts: Iterable[Prompt],
        *,
        system: str | None = None,
        lenient: bool = False,
        on_progress: StageProgress | None = None,
        **options: Unpack[AskOptions],
    ) -> list[Reply]:
        asker, progress = Asker(self._start_chat, system, lenient, options), on_progress or count_progress()
        return warn_of_failures(await runner.await_(asker.all(listed_prompts(prompts), self.info.parallel, progress)))

    def logits(self, ids: Iterable[int]) -> "NDArray[np.float32]":
        """One row for each id, from an empty context."""
        return runner.wait(self._logits(ids))

    async def alogits(self, ids: Iterable[int]) -> "NDArray[np.float32]":
        return await runner.await_(self._logits(ids))

    def embed(
        self,
        texts: Iterable[str],
        kind: str | None = None,
        dimensions: int | None = None,
        normalize: bool = True,
        truncate: bool = False,
    ) -> "NDArray[np.float32]":
        """A row for each text, or one vector for a lone string. `dimensions` keeps only the first of each.

        `kind` is "query" or "document", and adds the prefix that the model was trained with, if it has one.
        """
        return runner.wait(self._embedder_for("embed").embed(texts, kind, dimensions, normalize, truncate))

    async def aembed(
        self,
        texts: Iterable[str],
        kind: str | None = None,
        dimensions: int | None = None,
        normalize: bool = True,
        truncate: bool = False,
    ) -> "NDArray[np.float32]":
        return await runner.await_(self._embedder_for("embed").embed(texts, kind, dimensions, normalize, truncate))

    def rerank(
        self, query: str, documents: Iterable[str], top_n: int | None = None, truncate: bool = False
    ) -> list[tuple[int, float]]:
        """Each document's index and score, best first. A score is the model's raw logit."""
        return runner.wait(self._embedder_for("rerank").rerank(query, documents, top_n, truncate))

    async def arerank(
        self, query: str, documents: Iterable[str], top_n: int | None = None, truncate: bool = False
    ) -> list[tuple[int, float]]:
        return await runner.await_(self._embedder_for("rerank").rerank(query, documents, top_n, truncate))

    def close(self) -> None:
        if not self._closed and self._process == os.getpid():
            self._closed = True
            runner.call(self._engine.close)
            if self._vision:
                runner.call(self._vision.close)

    def __del__(self) -> None:
        if runner.IN_BROWSER:  # where nothing else would end its workers or free its device
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        info = self.info
        rows = {
            "back end": f"{info.backend} on {info.adapter}",
            **({"dimensions": f"{info.dimensions:,}"} if self._embedder else {"cache precision": info.precision}),
            "context": f"{info.context:,} tokens",
            "vocabulary": f"{info.vocabulary:,} tokens",
            "memory": "none: the model is closed" if self._closed else f"{info.device_bytes / 1e6:,.0f} MB",
        }
        return card(self._name, rows)

    @property
    def _open_engine(self) -> EngineLike:
        self._require("generate")
        self._require_open()
        return cast(EngineLike, self._engine)

    def _embedder_for(self, task: str) -> Embedder:
        self._require(task)
        self._require_open()
        return cast(Embedder, self._embedder)

    def _require(self, task: str) -> None:
        if self.info.task != task:
            (is_a, _), (needs, action) = TASKS[self.info.task], TASKS[task]
            raise UnsupportedError(f"{self._name} is {is_a}, so it cannot {action}; that takes {needs}")

    def _require_open(self) -> None:
        runner.check_process(self._process)
        if self._closed:
            raise Error("the model is closed")

    def _offer(self, tools: object, choice: object, several: bool, split_thinking: bool) -> Tools | None:
        """None if the answer is to be left as the model writes it."""
        self._require("generate")
        always = call_style(self._chat_format.template) is HARMONY  # whose headers are not for reading
        if tools is None and choice is None and not (split_thinking or always):
            return None
        template = self._chat_format.template_for(with_tools=bool(tools) and choice != "none")
        if not call_style(template):  # the plain style needs no template of its own
            template = self._chat_format.template or template
        return Tools(template, [] if tools is None else tools, choice, several)

    async def _read_images(self, messages: Any, progress: StageProgress | None = None, files: bool = True) -> Any:
        """The messages as `_chat` takes them. Without `files`, an image must be a data: URL."""
        if not self._vision:
            return messages
        self._require_open()
        return await self._vision.read(messages, progress, files)

    def _chat(
        self,
        messages: Messages,
        truncate: bool,
        variables: Mapping[str, Any],
        options: Options,
        tools: Tools | None,
        continues: bool,
        most: int = sys.maxsize,
        on_prompt: OnPrompt | None = None,
        on_progress: StageProgress | None = None,
    ) -> Start:
        """`most` is how many tokens of a prompt that is too long are worth counting."""
        for index, _ in () if self._vision else image_places(messages):
            content_of(messages[index], index)  # which refuses an image by name, before its bytes are met
        request, notice = make_request(options, form=""), None  # a grammar is not worth making before the prompt fits
        variables = {**variables, "continue_final_message": continues}
        prompt = self._chat_format.encode(messages, tools, most, **variables)
        room = self.info.context - max(1, min(request.max_tokens, self.info.context // ANSWER_SHARE))
        # Cutting at a user's turn keeps the roles alternating. The leading system messages always stay.
        turns = [index for index, message in enumerate(messages) if message["role"] == "user"]

        def from_turn(turn: int) -> list[int]:
            return self._chat_format.encode([*messages[: turns[0]], *messages[turn:]], tools, most, **variables)

        if truncate and len(prompt) > room and len(turns) > 1:
            kept = turns[bisect_left(turns, True, 1, len(turns) - 1, key=lambda turn: len(from_turn(turn)) <= room)]
            prompt, dropped = from_turn(kept), kept - turns[0]
            notice = f"The oldest {dropped} messages were left out to fit the context of {self.info.context:,} tokens."
        prompt = self._fitting(prompt, most)
        if on_prompt:
            on_prompt(len(prompt), notice)
        prompt_end = self.tokenizer.decode(
            [each for each in prompt[-PROMPT_END:] if each < FIRST_IMAGE_ID], special=True
        )
        begun = content_of(marked(messages)[0][-1], len(messages) - 1) if continues else ""
        parser_class = HarmonyParser if tools and tools.style is HARMONY else ReplyParser
        new_parser = partial(parser_class, tools, prompt_end, begun) if tools else lambda: None
        parser, begins_text = new_parser(), not begun
        request = make_request(options, begins_text, parser.form(answer_form(options)) if parser else None)

        def start(offset: int) -> AsyncGenerator[Piece, None]:
            images = self._vision.images_in(prompt, messages, on_progress) if self._vision else None
            return self._answer(prompt, request.reseeded(offset), notice, begins_text, new_parser(), images)

        return start

    def _prompt(self, prompt: str, most: int = sys.maxsize) -> list[int]:
        return self._fitting(self.tokenizer._encode_up_to(prompt, most, special=True, bos=self.tokenizer.add_bos), most)

    def _fitting(self, prompt: list[int], most: int) -> list[int]:
        self._require("generate")
        if not prompt:
            raise Error("the prompt is empty")
        if len(prompt) >= self.info.context:
            length = f"more than {most:,}" if len(prompt) > most else f"{len(prompt):,}"
            raise ContextError(
                f"the prompt has {length} tokens, which leaves no room in a context of {self.info.context:,}; "
                "shorten it, or load the model with a larger context"
            )
        return prompt

    async def _answer(
        self,
        prompt: list[int],
        request: Request,
        notice: str | None = None,
        begins_text: bool = False,
        parser: ReplyParser | HarmonyParser | None = None,
        images: Images | None = None,
    ) -> AsyncGenerator[Piece, None]:
        stream = TextStream(self.tokenizer, request.stop, begins_text, parser.markers if parser else ())
        started = first = latest = time.perf_counter()
        made, stopped, step = 0, False, Step([], 0)
        text, unsent, scores = "", [], []
        settings = request.max_tokens, request.sampling, request.steering, images, request.lora
        steps = self._open_engine.generate(prompt, *settings)
        async with aclosing(steps):
            async for step in steps:
                latest = time.perf_counter()
                first = first if made else latest
                for index, token in enumerate(step.tokens):
                    if stopped := token in self.tokenizer.end_ids:
                        break
                    made += 1
                    unsent.append(token)
                    scores += step.logprobs[index : index + 1]
                    text = stream.push(token)
                    if stopped := stream.stopped:
                        break
                    parts, text = parser.push(text) if parser else ReplyParts(text), ""
                    if parts:
                        yield Piece(tokens=unsent, logprobs=scores, **vars(parts))
                        unsent, scores = [], []
                    if stopped := bool(parser and parser.finished):
                        break
                if stopped:
                    break
        if not stopped and made < request.max_tokens:
            full = f"The answer was cut off: the context of {self.info.context:,} tokens is full."
            notice = f"{notice} {full}" if notice else full
        usage = Usage(len(prompt), step.cached, made, first - started, latest - first, step.drafted, step.accepted)
        text += stream.flush()
        parts = parser.push(text, last=True) if parser else ReplyParts(text)
        reason = "length" if not stopped else "tool_calls" if parser and parser.called else "stop"
        yield Piece(parts.text, unsent, reason, usage, notice, scores, parts.thinking, parts.tool_calls)

    async def _logits(self, ids: Iterable[int], stepwise: bool = False) -> "NDArray[np.float32]":
        import numpy as np

        tokens = [checked("a token id", token, 0, self.info.vocabulary - 1, whole=True) for token in ids]
        if len(tokens) > self.info.context:
            raise ContextError(f"{len(tokens):,} tokens do not fit a context of {self.info.context:,}")
        result = np.empty((len(tokens), self.info.vocabulary), np.float32)
        done = 0
        async for data in self._open_engine.logits(tokens, stepwise):
            rows = np.frombuffer(data, np.float32).reshape(-1, self.info.vocabulary)
            result[done : done + len(rows)] = rows
            done += len(rows)
        return result

"""One request for tokens, between the loop that makes them and the caller that reads them."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from webgguf.engine.adapters import Adaptation
from webgguf.engine.images import Images
from webgguf.engine.masks import Masks
from webgguf.engine.protocol import Logprob, Step
from webgguf.step import Sampling, Steering

if TYPE_CHECKING:
    from webgguf.engine.speculation.drafters import Drafter

MOST_UNREAD = 8  # steps; an answer whose reader is this far behind rests, and may lose its slot


@dataclass(eq=False)
class Answer:
    tokens: list[int]  # the prompt, and then what was made
    prompt_length: int
    end: int  # the length at which it stops
    sampling: Sampling
    steering: Steering | None
    masks: Masks | None
    drafters: "list[Drafter]" = field(default_factory=list)
    images: Images | None = None
    adaptation: Adaptation | None = None
    drafted: int = 0  # tokens
    accepted: int = 0  # of those
    cached: int | None = None  # how many of the prompt's tokens its first slot had
    finished: bool = False
    unread: "asyncio.Queue[Step | Exception | None]" = field(default_factory=asyncio.Queue)

    @property
    def wanted(self) -> bool:
        return not self.finished and self.unread.qsize() < MOST_UNREAD

    @property
    def awaits_mask(self) -> bool:
        return bool(self.masks and not self.finished and not self.masks.upcoming.done())

    @property
    def awaits_images(self) -> bool:
        return bool(self.images and self.images.awaited)

    def extend(self, tokens: list[int], logprobs: list[Logprob]) -> None:
        self.tokens += tokens
        self.unread.put_nowait(Step(tokens, self.cached or 0, logprobs, self.drafted, self.accepted))

    def finish(self, error: Exception | None = None) -> None:
        if not self.finished:
            self.finished = True
            self.unread.put_nowait(error)
            if self.images:
                self.images.cancel()

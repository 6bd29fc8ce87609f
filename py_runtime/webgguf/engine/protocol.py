"""An engine as `Model` sees it: token ids in, token ids out. It may live in this process or in a browser."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from webgguf.engine.adapters import USUAL, Choice
from webgguf.engine.images import Images
from webgguf.step import Sampling, Steering


@dataclass(frozen=True)
class Info:
    backend: str
    adapter: str
    precision: str  # of the KV cache: "f32", "f16", "q8_0", or "packed-f16" where the adapter lacks shader-f16
    context: int
    vocabulary: int
    device_bytes: int
    dispatches_per_token: int
    reason: str = ""  # why `auto` chose this back end
    gpu_layers: int = 0
    parallel: int = 1  # how many answers share a step
    task: str = "generate"  # or, for an encoder, "embed" or "rerank"
    dimensions: int = 0  # of an encoder's vectors; a reranker's score is 1
    loras: list[str] = field(default_factory=list, hash=False)  # the names of its LoRA adapters


@dataclass(frozen=True)
class Logprob:
    """By the model's own logits, before any grammar, bias, penalty or temperature."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # the likeliest tokens, best first


@dataclass(frozen=True)
class Step:
    tokens: list[int]
    cached: int  # how many of the prompt's tokens were in the cache already
    logprobs: list[Logprob] = field(default_factory=list)  # one a token, if they were asked for
    drafted: int = 0  # tokens, in the answer so far
    accepted: int = 0  # of those


class EngineLike(Protocol):
    info: Info

    def generate(
        self,
        prompt: list[int],
        limit: int,
        sampling: Sampling,
        steering: Steering | None = None,
        images: Images | None = None,
        lora: Choice = USUAL,
    ) -> AsyncGenerator[Step, None]:
        """At most `limit` new tokens, ending after an end token or when the context is full."""

    def logits(self, ids: list[int], stepwise: bool = False, skip: int = 0) -> AsyncGenerator[bytes, None]:
        """Rows of f32, from an empty context. `stepwise` takes them from the decode kernels, a token at a time.

        The first `skip` tokens go in as a prompt does, and give no rows.
        """

    async def measure(
        self, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float = 0.0
    ) -> dict[str, Any]: ...

    async def profile(self, prompt_tokens: int, depth: int) -> dict[str, Any]: ...

    def close(self) -> None: ...


class Text(NamedTuple):
    """An encoder's input, of no more tokens than the context."""

    ids: list[int]
    second: int  # where the second of a pair starts, if the model tells them apart; or else the length


class EncoderLike(Protocol):
    info: Info

    def encode(self, texts: Iterable[Text]) -> AsyncGenerator[bytes, None]:
        """Rows of f32, one a text, some at a time. It takes texts only as it needs them."""

    def close(self) -> None: ...

"""State that forgets, through what a chat does to it. The right answer is transformers', from an empty context."""

import asyncio
import random
from contextlib import aclosing

import numpy as np
import pytest

from tests.support.gguf_bytes import header_of
from tests.support.oracles import transformers_logits, transformers_model
from tests.support.variants import CONTEXT, variant
from webgguf.backends.native import open_executor
from webgguf.engine import LoadOptions, Sampling, layout, start, start_engine
from webgguf.gguf.source import FileSource

GREEDY = Sampling(stop_at_end=False)


class Chat:
    def __init__(self, name, backend):
        self.file, self.backend = variant(name).file, backend
        self.header = header_of(self.file)
        self.oracle = transformers_model(self.file.parent, self.file)

    async def open(self):
        executor = open_executor(self.backend, None, None)
        self.engine = await start_engine(
            self.header, FileSource(self.file), executor, LoadOptions(context=CONTEXT, precision="f32")
        )

    async def answer(self, prompt, limit, cancel_after=None, sampling=GREEDY):
        """The tokens, each checked, and how many of the prompt's were reused."""
        tokens = []
        async with aclosing(self.engine.generate(prompt, limit, sampling)) as steps:
            async for step in steps:
                tokens += step.tokens
                if cancel_after and len(tokens) >= cancel_after:
                    break
        logits = transformers_logits(self.oracle, prompt + tokens[:-1])[len(prompt) - 1 :]
        np.testing.assert_allclose(logits[np.arange(len(tokens)), tokens], logits.max(axis=1), atol=1e-3)
        return tokens, step.cached


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "cpu") for name in ("qwen35", "lfm2", "gemma3", "deepseek4")]
    + [pytest.param("qwen35-grouped", "vulkan", marks=pytest.mark.heavy)],
)
def test_a_follow_up_a_regenerate_a_cancel_and_an_edit(name, backend, monkeypatch):
    monkeypatch.setattr(layout, "prefill_rows", lambda *_: 32)
    words = random.Random(0).choices(range(3, 384), k=200)

    async def talk():
        await chat.open()
        first, _ = await chat.answer(words[:60], 50)
        assert await chat.answer(words[:60], 50) == (first, 51)  # from the saved copy, 9 tokens before the end

        second = words[:60] + first + words[60:80]
        partial, reused = await chat.answer(second, 60, cancel_after=12)
        assert reused == 109
        third = second + partial[:5] + words[80:90]
        assert (await chat.answer(third, 5))[1] >= len(second) - 9
        assert (await chat.answer(words[:30] + words[100:140], 5))[1] == 0

        # Steps that are queued behind an end token must change nothing, so the next turn needs no checkpoint.
        end = max(set(first), key=first.index)
        chat.engine.close()
        monkeypatch.setattr(start.Vocabulary, "end_ids", property(lambda _: frozenset([end]), lambda *_: None), False)
        await chat.open()
        ended, _ = await chat.answer(words[:60], 200, sampling=Sampling())
        assert ended == first[: first.index(end) + 1]
        assert (await chat.answer(words[:60] + ended + words[60:70], 8))[1] == 59 + len(ended)
        chat.engine.close()

    chat = Chat(name, backend)
    asyncio.run(talk())

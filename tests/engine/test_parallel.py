"""Answers that share their steps. The right tokens are transformers', from each prompt alone."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing
from functools import cache

import numpy as np
import pytest

import webgguf
from tests.support.oracles import transformers_logits, transformers_model
from tests.support.posing import pose_as
from tests.support.variants import CONTEXT, variant
from webgguf.api import runner
from webgguf.engine import Sampling, Steering, layout

GREEDY = Sampling(stop_at_end=False)
heavy = pytest.mark.heavy


def prompts(count, longest=70):
    rng = random.Random(count)
    return [rng.choices(range(3, 384), k=rng.randint(1, longest)) for _ in range(count)]


async def answer(engine, prompt, limit, steering=None, sampling=GREEDY, leave_after=None, on_step=None):
    tokens, logprobs = [], []
    async with aclosing(engine.generate(prompt, limit, sampling, steering)) as steps:
        async for step in steps:
            tokens += step.tokens
            logprobs += step.logprobs
            if on_step:
                on_step(step)
            if leave_after and len(tokens) >= leave_after:
                break
    return tokens, logprobs


def together(*answers):
    async def gather():
        return await asyncio.gather(*answers)

    return runner.wait(gather())


@cache
def oracle(name):
    return transformers_model(variant(name).file.parent, variant(name).file)


def oracle_logits(name, prompt, tokens):
    return transformers_logits(oracle(name), prompt + tokens[:-1])[len(prompt) - 1 :]


def assert_greedy(logits, tokens, tolerance=1e-3):
    np.testing.assert_allclose(logits[np.arange(len(tokens)), tokens], logits.max(axis=1), atol=tolerance)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(layout, "prefill_rows", lambda *_: 32)


@pytest.mark.parametrize(
    ("name", "backend", "options"),
    [
        *((name, "cpu", {}) for name in ("llama", "qwen3moe", "gemma3", "gemma4", "qwen35", "lfm2", "deepseek4")),
        ("granitehybrid", "cpu", {}),
        pytest.param("mixtral", "vulkan", {"gpu_layers": "dense"}, marks=heavy),
        ("lfm2", "numpy", {}),
        ("llama", "vulkan", {}),
        pytest.param("qwen35", "vulkan", {"gpu_layers": 1}, marks=heavy),
        pytest.param("gemma3", "wasm", {}, marks=heavy),
        pytest.param("llama", "webgpu", {}, marks=heavy),
    ],
    ids=str,
)
def test_an_answer_is_the_same_among_seven_others_that_come_and_go(name, backend, options):
    asked = prompts(13)
    with webgguf.load(variant(name).file, backend, CONTEXT, "f32", parallel=8, **options) as model:
        leaving = [None, 3, None] * 5
        made = together(*(answer(model._engine, p, 10 + 2 * i, leave_after=leaving[i]) for i, p in enumerate(asked)))
        # Each goes on from its own state, or its checkpoint, in a slot that others may have used since.
        later = [prompt + tokens[:4] + prompt[:12] for prompt, (tokens, _) in zip(asked, made, strict=True)][-6:]
        made += together(*(answer(model._engine, prompt, 6) for prompt in later))
    assert [len(tokens) for tokens, _ in made[:13:3]] == [10, 16, 22, 28, 34]
    for prompt, (tokens, _) in zip(asked + later, made, strict=True):
        assert_greedy(oracle_logits(name, prompt, tokens), tokens)


@heavy
def test_the_kernels_for_hardware_step_shallow_and_deep_sequences_together(monkeypatch):
    pose_as(monkeypatch, software=False, max_shared_bytes=16384)
    asked = [*prompts(5, 20), random.Random(0).choices(range(3, 384), k=250)]
    with webgguf.load(variant("qwen3moe").file, "vulkan", CONTEXT, "f32", parallel=6) as model:
        made = together(*(answer(model._engine, prompt, 24) for prompt in asked))
    for prompt, (tokens, _) in zip(asked, made, strict=True):
        assert_greedy(oracle_logits("qwen3moe", prompt, tokens), tokens)


@pytest.fixture
def model():
    with webgguf.load(variant("llama").file, "cpu", CONTEXT, "f32", parallel=4) as model:
        yield model


def test_steps_are_shared_and_go_on_between_the_chunks_of_a_long_prompt(model, monkeypatch):
    engine, device, submits = model._engine, model._engine._slots.device, []
    submit = device.submit
    monkeypatch.setattr(device, "submit", lambda *entry: (submits.append(entry[:2]), submit(*entry)))
    together(*(answer(engine, [5 + i], 20) for i in range(3)), answer(engine, [9] * 161, 2))
    work = [each for each in submits if each[0] in ("prefill", "forward_many", "decode")]
    assert work[:10] == [("prefill", 32), ("forward_many", 3)] * 4 + [("prefill", 32), ("forward_many", 4)]
    assert len(work) == 5 + 20


def test_each_conversation_finds_its_own_slot_again(model):
    first = [[7, 8, *prompt] for prompt in prompts(3, 30)]
    for prompt in first:  # one at a time, so that nothing but the choice of slot keeps them apart
        together(answer(model._engine, prompt, 3))
    for prompt in first:
        cached = set()
        together(answer(model._engine, [*prompt, 9], 1, on_step=lambda step, seen=cached: seen.add(step.cached)))
        assert cached == {len(prompt)}


def test_logits_between_the_steps_of_full_slots_disturb_nothing(model):
    asked, ids = prompts(4), prompts(1, 200)[0]

    async def score_later():
        await answer(model._engine, [4], 2)
        return await model._logits(ids)

    logits, *made = together(score_later(), *(answer(model._engine, prompt, 60) for prompt in asked))
    np.testing.assert_allclose(logits, oracle_logits("llama", ids[:1], [*ids[1:], 0]), atol=1e-3)
    for prompt, (tokens, _) in zip(asked, made, strict=True):
        assert_greedy(oracle_logits("llama", prompt, tokens), tokens)


def test_a_seed_draws_the_same_alone_and_in_company(model):
    samplings = [Sampling(1.0, seed=seed, repetition_penalty=1.2, stop_at_end=False) for seed in range(4)]
    alone = [together(answer(model._engine, [5, 6], 20, sampling=sampling))[0] for sampling in samplings]
    assert together(*(answer(model._engine, [5, 6], 20, sampling=sampling) for sampling in samplings)) == alone


@pytest.mark.parametrize(
    ("backend", "parallel"), [("cpu", 3), ("numpy", 1), ("vulkan", 1), pytest.param("wasm", 2, marks=heavy)]
)
def test_bias_penalties_and_logprobs_are_as_openai_defines_them(backend, parallel):
    import torch

    bias = ((11, 3.0), (12, 2.5), (13, -100.0))
    steerings = [Steering(bias=bias, presence_penalty=0.7, frequency_penalty=0.4, logprobs=5), None]
    steerings += [Steering(frequency_penalty=-0.3), None, Steering(logprobs=0)]
    asked = [[*prompt, 11] for prompt in prompts(5, 20)]
    with webgguf.load(variant("llama").file, backend, CONTEXT, "f32", parallel=parallel) as model:
        made = together(*(answer(model._engine, p, 25, s) for p, s in zip(asked, steerings, strict=True)))
    for prompt, steering, (tokens, logprobs) in zip(asked, steerings, made, strict=True):
        steering, logits = steering or Steering(), oracle_logits("llama", prompt, tokens)
        expected = torch.tensor(logits).log_softmax(1)
        assert len(logprobs) == 25 * (steering.logprobs is not None)
        for row, token, given in zip(expected, tokens, logprobs, strict=False):
            values, ids = row.topk(steering.logprobs)
            assert (given.token, [token for token, _ in given.top]) == (token, ids.tolist())
            np.testing.assert_allclose([given.logprob, *dict(given.top).values()], [row[token], *values], atol=1e-3)
        for token, amount in steering.bias:
            logits[:, token] += amount
        for step, row in enumerate(logits):
            for token, count in Counter(tokens[:step]).items():
                row[token] -= steering.presence_penalty + steering.frequency_penalty * count
        assert_greedy(logits, tokens)


def test_penalties_survive_the_loss_of_a_slot(tiny_llama):
    options = {"temperature": 0, "max_tokens": 40, "frequency_penalty": 1, "logit_bias": {"70": 9}, "logprobs": 1}
    with webgguf.load(tiny_llama, "cpu", precision="f32") as model:
        expected = list(model.complete("the dog", **options))
        paused = model.complete("the dog", **options)
        pieces = [next(paused)]
        list(model.complete("another", max_tokens=3))
        pieces += paused
        with pytest.raises(webgguf.Error, match="token id 384; the last is 383"):
            list(model.complete("hi", logit_bias={384: 1}))
    assert [piece.tokens for piece in pieces] == [piece.tokens for piece in expected]
    assert all([each.token for each in piece.logprobs] == piece.tokens for piece in pieces)


@pytest.mark.parametrize("name", ["qwen35", "gemma3"])
def test_masked_answers_come_and_go_among_free_ones(name, monkeypatch):
    """Logits are queued ahead of their mask, and state that forgets must take in each token just once."""

    class Alternating:
        """Allows even ids after an odd one, and odd ids otherwise."""

        odd = False

        def mask(self):
            return (b"\x55" if self.odd else b"\xaa") * 48

        def accept(self, token):
            self.odd = bool(token % 2)

        def forced_tokens(self):
            return []

    asked, masked = prompts(7), Steering(grammar="alternating")
    with webgguf.load(variant(name).file, "cpu", CONTEXT, "f32", parallel=3) as model:
        monkeypatch.setattr(model._engine, "_matcher", lambda _: asyncio.sleep(0, Alternating()))
        made = together(
            *(
                answer(model._engine, prompt, 9 + 3 * i, None if i % 2 else masked, leave_after=4 * (i == 2))
                for i, prompt in enumerate(asked)
            )
        )
        asked.append(asked[6] + made[6][0])
        made += together(answer(model._engine, asked[7], 5))
    for i, (prompt, (tokens, _)) in enumerate(zip(asked, made, strict=True)):
        logits = oracle_logits(name, prompt, tokens)
        if i % 2 == 0:
            logits[0::2, 0::2] = logits[1::2, 1::2] = -np.inf
        assert_greedy(logits, tokens)

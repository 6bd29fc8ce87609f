"""The Python API, on a tiny random model."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu
from wgpu.backends.wgpu_native._ffi import ffi, lib

import webgguf
from tests.support.edit_gguf import edited, tensor_of
from webgguf.api import runner
from webgguf.backends.reference.sampling import gumbel_noise, survivors

CONTEXT = 256
GREEDY = {"temperature": 0, "max_tokens": 20}


@pytest.fixture(scope="module", params=["numpy", "vulkan"])
def model(request, tiny_llama):
    with webgguf.load(tiny_llama, request.param, CONTEXT, "f32") as model:
        yield model


def tokens(pieces):
    return [token for piece in pieces for token in piece.tokens]


def text(pieces):
    return "".join(piece.text for piece in pieces)


def user(content):
    return {"role": "user", "content": content}


def test_greedy_tokens_follow_the_logits(model):
    prompt = model.tokenizer.encode("Once upon a time")
    pieces = list(model.complete("Once upon a time", **GREEDY))
    assert tokens(pieces) == model.logits(prompt + tokens(pieces))[len(prompt) - 1 : -1].argmax(axis=1).tolist()
    *early, last = pieces
    assert all(piece.text and piece.finish_reason is None for piece in early)
    assert (last.finish_reason, last.notice) == ("length", None)
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (len(prompt), 20)


def test_a_seed_repeats_on_every_back_end_and_others_differ(model, tiny_llama):
    options = {"temperature": 1.0, "max_tokens": 20, "repetition_penalty": 1.3}
    with webgguf.load(tiny_llama, "numpy") as oracle:
        assert tokens(model.complete("hello", seed=7, **options)) == tokens(oracle.complete("hello", seed=7, **options))
    assert len({tuple(tokens(model.complete("hello", seed=seed, **options))) for seed in (7, 8, None, None)}) == 4


def test_the_filters_keep_what_transformers_keeps():
    import torch
    from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    rng = np.random.default_rng(0)
    for top_k, top_p, min_p in (40, 0.95, 0.05), (500, 0.5, 0.0), (5, 1.0, 0.0), (500, 1.0, 0.1), (100, 0.9, 0.001):
        logits = rng.standard_normal(500).astype(np.float32) * 2
        scores = torch.tensor(logits[None])
        for warper in TopKLogitsWarper(top_k), TopPLogitsWarper(top_p), MinPLogitsWarper(min_p):
            scores = warper(None, scores)
        assert survivors(logits, top_k, top_p, min_p).tolist() == np.flatnonzero(scores[0].isfinite()).tolist()


def test_draws_follow_the_softmax():
    chances, draws = np.array([0.5, 0.3, 0.15, 0.05]), 4000
    for keys in (lambda n: (n, 0, 3)), (lambda n: (3, 0, n)):  # across seeds, and across positions
        counts = Counter((np.log(chances) + gumbel_noise(np.arange(4), *keys(n))).argmax() for n in range(draws))
        np.testing.assert_allclose([counts[token] / draws for token in range(4)], chances, atol=0.025)


def test_a_follow_up_reuses_the_cache_and_matches_a_fresh_run(model):
    first = [user("the quick brown fox")]
    answer = list(model.chat(first, **GREEDY))
    both = [*first, {"role": "assistant", "content": text(answer)}, user("and then?")]
    follow_up = list(model.chat(both, **GREEDY))
    assert follow_up[-1].usage.cached_tokens >= answer[-1].usage.prompt_tokens
    list(model.complete("something else", max_tokens=1))
    fresh = list(model.chat(both, **GREEDY))
    assert fresh[-1].usage.cached_tokens == 0
    assert tokens(follow_up) == tokens(fresh)


def test_a_stop_string_across_tokens_is_never_streamed(model):
    pieces = list(model.complete("the lazy dog", **GREEDY))
    stop = pieces[4].text[-1] + pieces[5].text[0]
    stopped = list(model.complete("the lazy dog", stop=[stop], **GREEDY))
    assert text(stopped) == text(pieces).partition(stop)[0]
    assert stopped[-1].finish_reason == "stop"
    assert tokens(model.complete("the lazy dog", **GREEDY)) == tokens(pieces)


def test_an_end_token_ends_the_answer(model, tiny_llama, tmp_path):
    made = tokens(model.complete("the lazy dog", **GREEDY))
    file = edited(tiny_llama, tmp_path / "ends.gguf", {"tokenizer.ggml.eos_token_id": made[6]})
    with webgguf.load(file, model.info.backend, CONTEXT, "f32") as ending:
        for _ in range(2):
            pieces = list(ending.complete("the lazy dog", **GREEDY))
            assert (tokens(pieces), pieces[-1].finish_reason) == (made[: made.index(made[6])], "stop")


def test_answers_may_be_abandoned_interleaved_or_on_threads(model):
    prompts = ["hello world", "hello there", "the fox"]
    expected = [tokens(model.complete(prompt, **GREEDY)) for prompt in prompts]
    abandoned = model.complete("the morning", **GREEDY)
    next(abandoned)
    answers, got = [model.complete(prompt, **GREEDY) for prompt in prompts], [[], [], []]
    for turn in range(21 * 3):
        got[turn % 3] += tokens(filter(None, [next(answers[turn % 3], None)]))
    assert got == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: tokens(model.complete(prompt, **GREEDY)), prompts)) == expected


def test_the_async_api_and_cancelling_a_task(model):
    expected = tokens(model.chat([user("hi")], **GREEDY))

    async def main():
        begun = asyncio.Event()

        async def endless():
            async for _ in model.acomplete("the dog", temperature=0):
                begun.set()

        task = asyncio.create_task(endless())
        await begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert tokens([piece async for piece in model.achat([user("hi")], **GREEDY)]) == expected
        assert tokens(model.chat([user("hi")], **GREEDY)) == expected  # as in a notebook, whose loop is running
        assert (await model.alogits([1, 2])).shape == (2, 384)

    asyncio.run(main())


def test_a_full_context_is_said(model):
    last = list(model.complete("1" * (CONTEXT - 5), temperature=0))[-1]
    assert (last.finish_reason, last.usage.completion_tokens) == ("length", 5)
    assert "context of 256 tokens is full" in last.notice
    with pytest.raises(webgguf.ContextError, match=r"256 tokens.*context of 256"):
        model.complete("1" * CONTEXT)
    assert model.logits([5] * CONTEXT).shape == (CONTEXT, 384)
    with pytest.raises(webgguf.ContextError):
        model.logits([5] * (CONTEXT + 1))


def test_truncation_drops_the_fewest_old_turns_and_says_so(model):
    system = {"role": "system", "content": "the system"}
    turns = [turn for n in range(9) for turn in (user(str(n) * 30), {"role": "assistant", "content": "1" * 30})]
    with pytest.raises(webgguf.ContextError):
        model.chat([system, *turns, user("hi")])
    pieces = list(model.chat([system, *turns, user("hi")], truncate=True, **GREEDY))
    assert "oldest 14 messages were left out" in pieces[-1].notice
    assert tokens(pieces) == tokens(model.chat([system, *turns[14:], user("hi")], **GREEDY))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 2},
        {"top_k": 1.5},
        {"max_tokens": "9"},
        {"temp": 1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(model, options):
    with pytest.raises(webgguf.Error, match=next(iter(options))):
        model.complete("hi", **options)


def test_empty_input_bad_ids_and_no_tokens(model):
    with pytest.raises(webgguf.Error, match="empty"):
        model.complete("")
    with pytest.raises(webgguf.Error, match="token id"):
        model.logits([384])
    assert model.logits([]).shape == (0, 384)
    assert [(piece.text, piece.finish_reason) for piece in model.complete("hi", max_tokens=0)] == [("", "length")]


def test_nan_weights_are_an_error_and_not_a_token(model, tiny_llama, tmp_path):
    weights = tensor_of(tiny_llama, "blk.1.ffn_down.weight")
    weights[3, 3] = np.nan
    file = edited(tiny_llama, tmp_path / "nan.gguf", tensors={"blk.1.ffn_down.weight": weights})
    with webgguf.load(file, model.info.backend, CONTEXT, "f32") as damaged, pytest.raises(webgguf.Error, match="NaN"):
        list(damaged.complete("hi"))


def test_a_closed_model_says_so_even_in_mid_answer(model, tiny_llama):
    closing = webgguf.load(tiny_llama, model.info.backend, CONTEXT, "f32")
    answer = closing.complete("hi", temperature=0)
    next(answer)
    closing.close()
    closing.close()
    for unfinished in answer, closing.complete("hi"):
        with pytest.raises(webgguf.Error, match="closed"):
            list(unfinished)


def test_generating_allocates_nothing_on_the_device(tiny_llama, monkeypatch):
    with webgguf.load(tiny_llama, "vulkan", CONTEXT, "f32") as model:
        device = type(model._engine._slots.device.device)
        assert issubclass(device, wgpu.GPUDevice)
        for name in dir(device):
            if name.startswith(("create_", "_create_")):
                monkeypatch.setattr(device, name, None)
        assert len(tokens(model.complete("1" * 100, temperature=0, max_tokens=100))) == 100


def test_a_read_that_ends_as_the_device_is_lost_is_an_error(tiny_llama):
    """wgpu reports such a read as mapped, frees its buffer, and aborts the process if asked for its bytes."""

    async def read_and_lose(executor):
        read = executor.read(0, 0, 4)
        lib.wgpuDevicePoll(executor.device._internal, True, ffi.NULL)
        lib.wgpuDeviceDestroy(executor.device._internal)
        await read

    with webgguf.load(tiny_llama, "vulkan", CONTEXT, "f32") as model, pytest.raises(webgguf.DeviceError, match="lost"):
        runner.wait(read_and_lose(model._engine._slots.device))


def test_a_lost_device_is_said_and_the_model_loads_again(tiny_llama):
    with webgguf.load(tiny_llama, "vulkan", CONTEXT, "f32") as model:
        answer = model.complete("hi", temperature=0)
        next(answer)
        runner.call(lambda: lib.wgpuDeviceDestroy(model._engine._slots.device.device._internal))
        with pytest.raises(webgguf.DeviceError, match="lost"):
            list(answer)
    with webgguf.load(tiny_llama, "vulkan", CONTEXT, "f32") as model:
        assert len(tokens(model.complete("hi", **GREEDY))) == 20

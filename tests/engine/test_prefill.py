"""The kernels that hardware takes prompts with, through a whole model. The right answers are transformers'."""

import asyncio

import numpy as np
import pytest

import webgguf
from tests.support.oracles import transformers_logits, transformers_model
from tests.support.posing import pose_as
from tests.support.tiny import tiny_gguf
from webgguf.api import runner
from webgguf.conformance.models import agreement
from webgguf.engine import Sampling
from webgguf.engine.tuning import Speed

IDS = np.random.default_rng(0).integers(3, 384, 400).tolist()
CONTEXT, ANSWER = 320, 24
GREEDY = Sampling(stop_at_end=False)
# Many cores make small tiles, which a software adapter compiles much sooner.
DEVICES = {
    "floats": {"speed": Speed(6e13)},
    "bytes": {"speed": Speed(6e13, fast_bytes=True, cores=2)},
    "matrices": {"library": "dawn", "speed": Speed(6e13, fast_matrices=True, cores=1024)},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefill")
    file = tiny_gguf(folder, "qwen3", "Q4_0")
    return file, transformers_model(folder, file)


def spy_on(model, monkeypatch):
    """The rows and kernels of each chunk of prefill."""
    device, program, chunks = model._engine._slots.device, model._engine._slots.program, []
    submit = device.submit

    def spy(entry, rows=1, repeat=1):
        if entry.startswith("prefill"):
            chunks.append((rows, {program.kernels[step.kernel].name for step in program.entries[entry]}))
        submit(entry, rows, repeat)

    monkeypatch.setattr(device, "submit", spy)
    return chunks


@pytest.mark.parametrize(
    ("device", "short", "long", "most_kl"),
    [
        ("floats", {"matvec_few", "attention"}, {"matmul_tiled", "attention_tiled"}, 2e-6),
        ("bytes", {"matmul_int8", "attention"}, {"matmul_int8", "attention_tiled"}, 6e-4),
        pytest.param(
            "matrices",
            {"matmul_matrix", "attention"},
            {"matmul_matrix", "attention_matrix"},
            3e-6,
            marks=pytest.mark.heavy,
        ),
    ],
    ids=DEVICES,
)
def test_an_answer_after_a_short_prompt_and_after_a_long_one(tiny, monkeypatch, device, short, long, most_kl):
    async def answer_logits(ids, length):
        chunks = [chunk async for chunk in model._engine.logits(ids, stepwise=True, skip=length)]
        return np.frombuffer(b"".join(chunks), np.float32).reshape(ANSWER, -1)

    pose_as(monkeypatch, software=False, **DEVICES[device])
    file, oracle = tiny
    with webgguf.load(file, "vulkan", CONTEXT) as model:
        chunks = spy_on(model, monkeypatch)
        for first, length, kernels in (0, 19, short), (50, 150, long):
            ids = IDS[first : first + length + ANSWER]
            found = agreement(transformers_logits(oracle, ids)[length:], runner.wait(answer_logits(ids, length)))
            assert found["kl"] < most_kl
            rows, used = chunks.pop()
            assert (rows, {name for name in used if name.startswith(("mat", "att"))}) == (length, kernels)


@pytest.mark.parametrize("device", ["floats", pytest.param("matrices", marks=pytest.mark.heavy)])
def test_prompts_that_arrive_together_share_a_chunk(tiny, monkeypatch, device):
    async def answer(prompt):
        return [token async for step in model._engine.generate(prompt, 4, GREEDY) for token in step.tokens]

    async def together(prompts):
        return await asyncio.gather(*map(answer, prompts))

    def check(prompts):
        chunks.clear()
        answers = runner.wait(together(prompts))
        for prompt, tokens in zip(prompts, answers, strict=True):
            logits = transformers_logits(oracle, prompt + tokens[:-1])[len(prompt) - 1 :]
            np.testing.assert_allclose(logits[np.arange(4), tokens], logits.max(axis=1), atol=0.02)
        return answers

    pose_as(monkeypatch, software=False, **DEVICES[device])
    file, oracle = tiny
    with webgguf.load(file, "vulkan", 310, parallel=3) as model:
        chunks = spy_on(model, monkeypatch)
        prompts = [IDS[:6], IDS[10:75], IDS[100:200]]
        answers = check(prompts)
        assert [rows for rows, _ in chunks] == [64 + 64 + 128]
        # Each goes on from the middle of a tile, over cells that padding wrote. The last has no room to be padded.
        more = [IDS[200:209], IDS[210:280], IDS[200:393]]
        check([prompt + tokens + rest for prompt, tokens, rest in zip(prompts, answers, more, strict=True)])
        assert [rows for rows, _ in chunks] == [64 + 128, 193]


def test_a_short_prompt_is_answered_in_one_pass_and_again_in_the_same_way(tiny, monkeypatch):
    async def answer(prompt):
        chunks.clear()
        return [token async for step in model._engine.generate(prompt, 5, GREEDY) for token in step.tokens]

    pose_as(monkeypatch, software=False, **DEVICES["floats"])
    file, oracle = tiny
    with webgguf.load(file, "vulkan", CONTEXT) as model:
        chunks, prompt = spy_on(model, monkeypatch), []
        # The rows of a pass that makes logits are all the prompt's new tokens. Any other leaves the last to `decode`.
        for new, rows, rows_again in (20, [20], [1]), (31, [32], [1]), (32, [32], []):
            prompt += IDS[len(prompt) : len(prompt) + new]
            tokens = runner.wait(answer(prompt))
            assert [count for count, _ in chunks] == rows
            logits = transformers_logits(oracle, prompt + tokens[:-1])[len(prompt) - 1 :]
            np.testing.assert_allclose(logits[np.arange(5), tokens], logits.max(axis=1), atol=0.02)
            assert runner.wait(answer(prompt)) == tokens
            assert [count for count, _ in chunks] == rows_again
            prompt += tokens

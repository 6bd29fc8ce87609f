"""Drafts change no token. The right ones are transformers', or those of the same seed with no drafts."""

import asyncio
import json
import random
from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pytest

import webgguf
from tests.engine.test_parallel import assert_greedy, oracle_logits, prompts, together
from tests.support.drafts import WithDraftBlock, draft_from, fix_costs
from tests.support.edit_gguf import edited, tensor_of
from tests.support.posing import pose_as
from tests.support.scripted import scripted_gguf
from tests.support.tiny import tiny_gguf
from tests.support.variants import CONTEXT, variant
from webgguf.api import runner
from webgguf.engine import Sampling, Steering, layout
from webgguf.engine.speculation import drafters
from webgguf.grammar import Gbnf, compose

GREEDY = Sampling(stop_at_end=False)
WARM = Sampling(0.9, top_k=40, top_p=0.95, repetition_penalty=1.3, seed=7, stop_at_end=False)
FAMILIES = ("llama", "qwen3moe", "gemma3", "gemma4-shared", "qwen35", "lfm2", "granitehybrid", "deepseek4")
heavy = pytest.mark.heavy


@pytest.fixture(autouse=True)
def drafts_always_pay(monkeypatch):
    fix_costs(monkeypatch)
    monkeypatch.setattr(layout, "prefill_rows", lambda *_: 32)  # so that windows are rings


async def answer(engine, prompt, limit, sampling=GREEDY, steering=None, leave_after=None):
    """Its steps, as one."""
    tokens, logprobs = [], []
    async with aclosing(engine.generate(prompt, limit, sampling, steering)) as steps:
        async for step in steps:
            tokens += step.tokens
            logprobs += step.logprobs
            if leave_after and len(tokens) >= leave_after:
                break
    return replace(step, tokens=tokens, logprobs=logprobs)


def plain(file, *requests, precision="f32"):
    with webgguf.load(file, "cpu", CONTEXT, precision, draft="off") as model:
        return [runner.wait(answer(model._engine, *request)) for request in requests]


def drafted(file, *requests, backend="cpu", precision="f32", **options):
    """All at once, each with drafts that are mostly right; and the same with none."""
    expected = plain(file, *requests, precision=precision)
    with webgguf.load(file, backend, CONTEXT, precision, **options) as model:
        draft_from(model._engine, [request[0] + each.tokens for request, each in zip(requests, expected, strict=True)])
        found = together(*(answer(model._engine, *request) for request in requests))
    assert 0 < sum(each.accepted for each in found) < sum(each.drafted for each in found)
    assert [each.tokens for each in found] == [each.tokens for each in expected]
    return found, expected


@pytest.mark.parametrize(
    ("name", "backend", "options"),
    [
        *((name, "cpu", {}) for name in FAMILIES),
        ("lfm2", "numpy", {}),
        ("gemma3", "vulkan", {}),
        pytest.param("qwen35", "vulkan", {"gpu_layers": 1}, marks=heavy),
    ],
    ids=str,
)
def test_a_seed_gives_the_same_tokens_with_drafts(name, backend, options):
    prompt = variant(name).ids[:50]
    (greedy, _), _ = drafted(variant(name).file, (prompt, 90), (prompt[:7], 90, WARM), backend=backend, **options)
    assert_greedy(oracle_logits(name, prompt, greedy.tokens), greedy.tokens)


@heavy
def test_so_do_the_kernels_for_hardware_on_both_sides_of_the_split_in_attention(monkeypatch):
    pose_as(monkeypatch, software=False, max_shared_bytes=16384)
    drafted(variant("qwen3").file, (random.Random(0).choices(range(3, 384), k=230), 60, WARM), backend="vulkan")


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_answers_that_share_steps_keep_their_own_drafts_settings_and_steering(name):
    steerings = [
        None,
        Steering(presence_penalty=0.7, frequency_penalty=0.4, bias=[(9, 2.0)], logprobs=3),
        None,
        Steering(grammar=compose(Gbnf('root ::= ([a-z]{1,5} " and then ")+'))),
        None,
    ]
    requests = [
        (prompt, 20 + 15 * index, replace(WARM, seed=index, stop_at_end=True), steering)
        for index, (prompt, steering) in enumerate(zip(prompts(5), steerings, strict=True))
    ]
    for parallel in 1, 3:
        found, expected = drafted(variant(name).file, *requests, parallel=parallel)
        ours, theirs = (
            [[each.logprob, *np.ravel(each.top)] for each in some[1].logprobs] for some in (found, expected)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_on_the_c_core_no_bit_changes_though_activations_are_rounded(tmp_path):
    request = prompts(1)[0], 120, WARM, Steering(logprobs=5)
    (found,), (expected,) = drafted(tiny_gguf(tmp_path, "qwen3", "Q4_0"), request, precision="auto")
    assert found.logprobs == expected.logprobs


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35", "deepseek4"])
@pytest.mark.parametrize(("leave_after", "kept"), [(None, 45), (None, 14), (21, 21), (30, 25)])
def test_the_next_turn_meets_no_rejected_token(name, leave_after, kept):
    prompt = variant(name).ids[:60]
    (whole,) = plain(variant(name).file, (prompt, 45))
    with webgguf.load(variant(name).file, "cpu", CONTEXT, "f32") as model:
        draft_from(model._engine, [prompt + whole.tokens])
        first = runner.wait(answer(model._engine, prompt, 45, leave_after=leave_after))
        later = prompt + first.tokens[:kept] + prompt[:9]
        second = runner.wait(answer(model._engine, later, 5))
    assert first.accepted and second.cached >= len(prompt) - 9
    assert_greedy(oracle_logits(name, later, second.tokens), second.tokens)


def test_drafts_stay_inside_the_context_and_the_limit():
    found, _ = drafted(variant("llama").file, (variant("deepseek4").ids[:290], 100), ([5], 17))
    assert [len(each.tokens) for each in found] == [CONTEXT - 290, 17]


def test_an_answer_that_nobody_reads_gives_up_its_slot_and_comes_back_the_same():
    name, (first, second) = "qwen35", prompts(2)
    expected = plain(variant(name).file, (first, 150), (second, 20))

    async def run(engine):
        resting = engine.generate(first, 150, GREEDY)
        tokens = (await anext(resting)).tokens
        await asyncio.sleep(0)
        other = await answer(engine, second, 20)
        return [tokens + [token async for step in resting for token in step.tokens], other.tokens]

    with webgguf.load(variant(name).file, "cpu", CONTEXT, "f32") as model:
        draft_from(model._engine, [first + expected[0].tokens, second + expected[1].tokens])
        assert runner.wait(run(model._engine)) == [each.tokens for each in expected]


WORDS = [f" w{number}" for number in range(12)]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=heavy)])
def test_lookup_drafts_a_repeat_and_a_stop_string_still_ends_it(tmp_path, backend):
    file = scripted_gguf(tmp_path / "loop.gguf", WORDS, endless=True)
    with webgguf.load(file, backend, 512) as model:
        *pieces, last = model.complete("go", max_tokens=400, temperature=0)
        assert "".join(piece.text for piece in [*pieces, last]) == "".join((WORDS * 40)[:400])
        # A browser goes by its own clock, but only once it has tried.
        assert (300 if backend == "cpu" else 0) < last.usage.accepted_tokens <= last.usage.drafted_tokens
        pieces = list(model.complete("go", temperature=0, stop=" w11 w0 w1 w2 w3"))
        assert "".join(piece.text for piece in pieces) == "".join(WORDS[:11])


def test_text_that_a_grammar_forces_is_drafted(smollm):
    keys = "name_of_the_capital_city", "number_of_people_who_live_there"
    schema = {"type": "object", "properties": dict(zip(keys, [{"type": "string"}, {"type": "integer"}], strict=True))}
    schema |= {"required": keys, "additionalProperties": False}
    made = {}
    for draft in "off", "auto":
        with webgguf.load(smollm("Q8_0"), "cpu", 256, draft=draft) as model:
            asked = [{"role": "user", "content": "Describe France."}]
            pieces = list(model.chat(asked, json_schema=schema, seed=1, max_tokens=60))
        made[draft] = "".join(piece.text for piece in pieces)
    assert made["auto"] == made["off"] and tuple(json.loads(made["auto"])) == keys
    assert pieces[-1].usage.accepted_tokens >= 14


@pytest.fixture
def smaller(tmp_path):
    """The same model with some noise, so that it is often right."""
    file, name = variant("llama").file, "blk.1.ffn_down.weight"
    return edited(file, tmp_path / "smaller.gguf", tensors={name: tensor_of(file, name) * 0.8})


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=heavy)])
def test_a_smaller_model_drafts_with_the_answers_own_noise(smaller, backend):
    length, sizes = 270 if backend == "cpu" else 20, []
    file, request = variant("llama").file, (variant("deepseek4").ids[:length], 45, WARM)
    with webgguf.load(file, backend, CONTEXT, "f32", draft=smaller, progress=lambda *told: sizes.append(told)) as model:
        found = runner.wait(answer(model._engine, *request))
    assert found.tokens == plain(file, request)[0].tokens
    assert sum(stage == "Loading weights" and done == total for stage, done, total in sizes) >= 2
    if backend == "cpu":  # a browser drafts by its own clock
        assert 20 < found.accepted <= found.drafted


def test_a_smaller_model_that_fails_loses_no_answer(tmp_path):
    file, name = variant("llama").file, "output_norm.weight"
    broken = edited(file, tmp_path / "broken.gguf", tensors={name: tensor_of(file, name) * np.nan})
    with webgguf.load(file, "cpu", CONTEXT, "f32", draft=broken) as model:
        assert runner.wait(answer(model._engine, [5, 6], 30)).tokens == plain(file, ([5, 6], 30))[0].tokens


def test_what_cannot_draft_is_refused_by_name(tmp_path):
    file = variant("llama").file
    with pytest.raises(webgguf.Error, match=r"other.gguf cannot draft for tiny-llama-F32.gguf: \d+ tokens of their"):
        webgguf.load(file, "cpu", draft=scripted_gguf(tmp_path / "other.gguf", WORDS))
    with pytest.raises(webgguf.Error, match="draft must be auto, lookup, off or a smaller model's source, not True"):
        webgguf.load(file, "cpu", draft=True)
    with pytest.raises(webgguf.Error, match="lokup"):
        webgguf.load(file, "cpu", draft="lokup")


@pytest.fixture(scope="module")
def with_block(tmp_path_factory):
    return WithDraftBlock(tmp_path_factory.mktemp("draft-block"))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("vulkan", marks=heavy)])
def test_the_draft_block_of_qwen35_guesses_as_transformers_layer_does(with_block, monkeypatch, backend):
    seen, draft = [], drafters.DraftBlock.draft

    async def watched(self, member, count):
        seen.append((list(member.answer.tokens), await draft(self, member, min(count, 3))))
        return seen[-1][1]

    monkeypatch.setattr(drafters.DraftBlock, "draft", watched)
    monkeypatch.setattr(drafters.DraftBlock, "chances", lambda _, __, ___, most: [0.99] * most)
    prompt = variant("qwen35").ids[:45]
    with webgguf.load(with_block.file, backend, CONTEXT, "f32") as model:
        found = runner.wait(answer(model._engine, prompt, 24))
        later = runner.wait(answer(model._engine, [*prompt[:40], 7, 8, 9], 6))  # from the saved copy of its state
    assert_greedy(oracle_logits("qwen35", prompt, found.tokens), found.tokens)
    guesses = [(tokens, guess) for tokens, guess in seen if guess]
    assert len(guesses) > 12 and later.cached > 30 and later.drafted
    for tokens, guess in guesses:
        assert guess == with_block.draft(tokens, len(guess))


def test_the_draft_block_is_loaded_only_for_auto(with_block):
    def size(file, draft):
        with webgguf.load(file, "cpu", CONTEXT, draft=draft) as model:
            return model.info.device_bytes

    assert size(variant("qwen35").file, "auto") == size(with_block.file, "lookup") < size(with_block.file, "auto")

"""Every family, from pictures to log-probabilities, against transformers on a tiny random checkpoint."""

import numpy as np
import pytest

import webgguf
from tests.support.pictures import asking, shapes
from tests.support.posing import pose_as
from tests.support.towers import FAMILIES, oracle_logprobs, prompt_of, tower_files
from webgguf.engine import layout

heavy = pytest.mark.heavy
WORDS = "The quick brown fox jumps over the lazy dog; it doesn't stop there. "


def load(name, backend="cpu", **options):
    files = tower_files(name)
    return webgguf.load(
        files.model, backend, 1400, "f32", mmproj=files.mmproj, max_image_tokens=FAMILIES[name].max_tokens, **options
    )


def assert_answer_agrees(model, name, messages, pictures, tolerance=2e-3):
    pieces = list(model.chat(messages, max_tokens=6, temperature=0, logprobs=20, logit_bias={2: -100}))
    scores = [score for piece in pieces for score in piece.logprobs]
    expected = oracle_logprobs(name, *prompt_of(model, messages), pictures, [score.token for score in scores])
    for score, row in zip(scores, expected, strict=True):
        ids, found = zip(*score.top, strict=True)
        np.testing.assert_allclose(found, row[list(ids)], atol=tolerance)
    return pieces[-1].usage


def assert_chat_agrees(model, name, tolerance=2e-3):
    """A picture, a follow-up, and then two more pictures after a long text."""
    pictures = [shapes(150, 100), shapes(41, 90, seed=1), shapes(*(900, 700) if name == "lfm2" else (60, 60), seed=2)]
    messages = [asking(WORDS, pictures[0])]
    first = assert_answer_agrees(model, name, messages, pictures[:1], tolerance)
    messages += [{"role": "assistant", "content": "A fox."}, {"role": "user", "content": "Why?"}]
    second = assert_answer_agrees(model, name, messages, pictures[:1], tolerance)
    assert second.cached_tokens >= first.prompt_tokens - 9
    messages += [{"role": "assistant", "content": 3 * WORDS}, asking("And these?", *pictures[1:])]
    assert_answer_agrees(model, name, messages, pictures, tolerance)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_through_follow_ups(name):
    with load(name) as model:
        assert_chat_agrees(model, name)


@pytest.mark.parametrize(
    ("name", "backend", "options"),
    [
        ("gemma3", "numpy", {}),
        pytest.param("gemma3", "vulkan", {}, marks=heavy),
        pytest.param("qwen35", "vulkan", {"gpu_layers": 1}, marks=heavy),
        pytest.param("gemma4-small", "wasm", {}, marks=heavy),
        pytest.param("idefics3", "webgpu", {}, marks=heavy),
    ],
    ids=str,
)
def test_so_do_other_back_ends(name, backend, options):
    with load(name, backend, **options) as model:
        assert_chat_agrees(model, name, tolerance=0.02 if backend in ("wasm", "webgpu") else 2e-3)


@heavy
def test_and_the_kernels_for_hardware(monkeypatch):
    pose_as(monkeypatch, software=False, max_shared_bytes=16384)
    monkeypatch.setattr(layout, "prefill_rows", lambda *_: 64)
    with load("gemma4", "vulkan") as model:
        picture = shapes(150, 100)
        assert_answer_agrees(model, "gemma4", [asking(WORDS, picture)], [picture])

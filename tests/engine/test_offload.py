"""A model that is split between a GPU and the C core, and the Q8_0 cache. Right answers are transformers'."""

from math import prod

import numpy as np
import pytest

import webgguf
from tests.support.gguf_bytes import header_of
from tests.support.oracles import mean_kl, stepwise_logits, transformers_logits, transformers_model
from tests.support.posing import pose_as
from tests.support.variants import CONTEXT, variant
from webgguf.engine.layout import Machine, lay_out
from webgguf.engine.options import LoadOptions
from webgguf.gguf.formats import FORMATS
from webgguf.program import CORE_CAPS, Caps

heavy = pytest.mark.heavy


@pytest.mark.parametrize(
    ("name", "backend", "layers"),
    [
        ("qwen3", "vulkan", 1),
        ("qwen3", "vulkan", 0),
        pytest.param("qwen3", "webgpu", 1, marks=heavy),
        pytest.param("qwen35-grouped", "vulkan", 2, marks=heavy),
        pytest.param("gemma4-shared", "vulkan", 5, marks=heavy),
        pytest.param("deepseek4", "vulkan", 2, marks=heavy),
    ],
)
def test_a_split_model_gives_the_same_answers(name, backend, layers):
    file, ids, expected = variant(name)
    with webgguf.load(file, "cpu", CONTEXT, "f32") as whole:
        prompt = whole.tokenizer.decode(ids[:50])
        answer = [token for piece in whole.complete(prompt, max_tokens=12, temperature=0) for token in piece.tokens]
    with webgguf.load(file, backend, CONTEXT, "f32", gpu_layers=layers) as model:
        assert (model.info.backend, model.info.gpu_layers) == (backend if layers else "cpu", layers)
        assert (model.info.device_bytes < whole.info.device_bytes) == bool(layers)
        np.testing.assert_allclose(model.logits(ids[:70]), expected[:70], atol=1e-3)
        next(iter(model.complete(prompt, temperature=0)))  # and dropped, with steps still queued
        for _ in range(2):
            pieces = model.complete(prompt, max_tokens=12, temperature=0)
            assert [token for piece in pieces for token in piece.tokens] == answer


@pytest.mark.parametrize(
    ("name", "backend", "software"),
    [
        ("mixtral", "vulkan", True),
        pytest.param("gpt-oss", "vulkan", False, marks=heavy),  # whose stages have variants
        pytest.param("gemma4-experts", "vulkan", True, marks=heavy),
        pytest.param("lfm2moe", "webgpu", True, marks=heavy),
    ],
)
def test_experts_on_the_cpu_give_the_same_answers(name, backend, software, monkeypatch):
    file, ids, expected = variant(name)
    with webgguf.load(file, "cpu", CONTEXT, "f32") as whole:
        prompt = whole.tokenizer.decode(ids[:50])
        answer = [token for piece in whole.complete(prompt, max_tokens=12, temperature=0) for token in piece.tokens]
    pose_as(monkeypatch, software=software)
    with webgguf.load(file, backend, CONTEXT, "f32", gpu_layers="dense") as model:
        assert model.info.backend == backend
        np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)
        next(iter(model.complete(prompt, temperature=0)))  # and dropped, with steps still queued
        assert [
            token for piece in model.complete(prompt, max_tokens=12, temperature=0) for token in piece.tokens
        ] == answer


@pytest.mark.parametrize("name", ["qwen35moe", "granitehybrid-experts", "deepseek4"])
def test_each_weight_is_on_one_device_and_only_experts_are_on_the_cpu(name):
    header = header_of(variant(name).file)
    layout = lay_out(header, Machine(Caps("gpu"), host=CORE_CAPS), LoadOptions(context=CONTEXT, gpu_layers="dense"))
    experts = sum(FORMATS[t.type_name].bytes_for(prod(t.shape)) for key, t in header.tensors.items() if "_exps." in key)
    whole = lay_out(header, Machine(Caps("gpu")), LoadOptions(context=CONTEXT, draft="lookup")).program
    on_cpu, on_gpu, at_most = (
        sum(upload.blocks * upload.block_bytes for upload in program.uploads)
        for program in (layout.front, layout.program, whole)
    )
    assert on_cpu == experts and on_gpu <= at_most - experts


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("gemma4-shared", {"backend": "vulkan", "gpu_layers": 2}, "both sides use the cache"),
        ("qwen3", {"backend": "cpu", "gpu_layers": 1}, "needs a GPU back end"),
        ("qwen3", {"gpu_layers": -1}, "gpu_layers must be"),
        ("qwen3", {"kv_type": "q4_0"}, "unknown cache type"),
        ("llama", {"kv_type": "q8_0"}, "multiple of 32 wide, not 16"),
    ],
)
def test_a_layout_that_cannot_be_is_named(name, settings, cause):
    with pytest.raises(webgguf.Error, match=cause):
        webgguf.load(variant(name).file, context=CONTEXT, **settings)


@pytest.mark.parametrize(
    ("name", "backend"),
    [("gemma3", "cpu"), ("deepseek4", "cpu"), ("qwen3", "numpy"), pytest.param("qwen3", "vulkan", marks=heavy)],
)
def test_a_q8_0_cache_stays_close(name, backend):
    file, ids, expected = variant(name)
    with webgguf.load(file, backend, CONTEXT, kv_type="q8_0") as model:
        assert model.info.precision == "q8_0"
        assert 1e-7 < mean_kl(expected[:16], model.logits(ids[:16])) < 0.005
        assert mean_kl(expected[:16], stepwise_logits(model, ids[:16])) < 0.005


def test_a_q8_0_cache_on_a_real_model(smollm, smollm_folder):
    text = "Air scatters short waves of sunlight more than long ones, as Rayleigh showed in 1871. " * 3
    with webgguf.load(smollm("F16"), "cpu", 128, kv_type="q8_0") as model:
        ids = model.tokenizer.encode(text)
        expected = transformers_logits(transformers_model(smollm_folder, smollm("F16")), ids)
        assert mean_kl(expected, model.logits(ids)) < 0.005

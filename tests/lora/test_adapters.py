"""Adapters against peft, and what several of them do to one engine."""

import asyncio
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import webgguf
from tests.support.adapters import peft_adapter
from tests.support.oracles import mean_kl, stepwise_logits
from tests.support.posing import pose_as
from tests.support.variants import CONTEXT, variant
from webgguf.engine import slots

heavy = pytest.mark.heavy
PROMPT = "Once upon a time the user asked the assistant a question, and the system said hello to the world. " * 8


def load(file, lora, backend="cpu", context=CONTEXT, **options):
    return webgguf.load(file, backend, context, "f32", threads=1, lora=lora, **options)


def assert_agrees(model, ids, expected):
    np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)
    np.testing.assert_allclose(stepwise_logits(model, ids[:5]), expected[:5], atol=1e-3)


def answer(model, prompt=PROMPT, **options):
    pieces = list(model.complete(prompt, max_tokens=8, temperature=0, **options))
    return [token for piece in pieces for token in piece.tokens], pieces[-1].usage.cached_tokens


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("llama-biases", {"use_rslora": True, "half": torch.float16}),
        ("llama", {"rank_pattern": {"k_proj": 9}, "alpha_pattern": {r"layers\.1\.mlp\.up_proj": 30}}),
        ("llama-llama3", {"target_modules": ["lm_head", "k_proj"]}),  # its head is the embedding table
        ("qwen3", {"half": torch.bfloat16}),
        ("phi3", {}),  # whose matrices are fused in the file
        ("gemma3", {}),
        ("granitehybrid", {"target_modules": ["q_proj", "k_proj", "input_linear", "output_linear"]}),
        ("lfm2", {}),
        ("qwen35", {"target_modules": ["q_proj", "v_proj", "down_proj"]}),  # Q's rows alternate with a gate's
        ("qwen3moe", {"target_modules": ["q_proj", "o_proj"]}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_architecture_agrees_with_peft(name, config, tmp_path):
    file, ids, plain = variant(name)
    expected = peft_adapter(file.parent, tmp_path, ids, **config)
    assert mean_kl(expected, plain) > 0.01
    with load(file, tmp_path) as model:
        assert_agrees(model, ids, expected)


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("numpy", {}),
        ("vulkan", {}),
        pytest.param("vulkan", {"gpu_layers": 1}, marks=heavy),
        pytest.param("wasm", {}, marks=heavy),
        pytest.param("webgpu", {}, marks=heavy),
    ],
    ids=str,
)
def test_a_back_end_agrees_with_peft(tuned, backend, options):
    with load(
        tuned.model, {"clerk": tuned.folders["clerk"], "default": tuned.folders["poet"]}, backend, **options
    ) as model:
        assert_agrees(model, tuned.ids, tuned.logits["poet"])
        tokens = answer(model, lora="clerk")[0]
    with load(tuned.model, tuned.folders["clerk"]) as alone:
        assert tokens == answer(alone)[0]


@heavy
def test_an_adapter_works_with_the_experts_on_the_cpu(tmp_path):
    file, ids, _ = variant("qwen3moe")
    expected = peft_adapter(file.parent, tmp_path, ids, target_modules=["q_proj", "o_proj"])
    with load(file, tmp_path, "vulkan", gpu_layers="dense") as model:
        np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)


@heavy
def test_a_real_gpus_kernels_agree_with_peft(tuned, monkeypatch):
    pose_as(monkeypatch, software=False)
    with load(tuned.model, tuned.folders["poet"], "vulkan", 128, draft="off") as model:
        assert_agrees(model, tuned.ids, tuned.logits["poet"])


@heavy
def test_smollm2_with_an_adapter_on_every_matrix_agrees_with_peft(tmp_path):
    from huggingface_hub import snapshot_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    with webgguf.load(name, "cpu") as model:
        ids = model.tokenizer.encode("The quick brown fox jumps over the lazy dog, and then it runs into the forest.")
        plain = model.logits(ids)
    checkpoint = snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    expected = peft_adapter(checkpoint, tmp_path, ids, size=0.03, r=16, lora_alpha=32)
    assert mean_kl(expected, plain) > 0.05
    with webgguf.load(f"{name}:F16", "cpu", lora=tmp_path) as model:
        assert mean_kl(expected, model.logits(ids)) < 0.005


def test_a_request_picks_an_adapter_and_its_scale(tuned, tmp_path):
    halved = shutil.copytree(tuned.folders["poet"], tmp_path / "halved")
    config = json.loads((halved / "adapter_config.json").read_text())
    (halved / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": 4.5}), "utf-8-sig")
    expected = []
    for lora in None, tuned.folders["poet"], tuned.folders["clerk"], halved:
        with load(tuned.model, lora, context=1024) as model:
            expected.append(answer(model)[0])
            assert answer(model, lora_scale=0)[0] == expected[0]
    assert len({*map(tuple, expected)}) == 4
    with load(tuned.model, tuned.folders, context=1024) as model:
        assert model.info.loras == ["poet", "clerk"]
        requests = {}, {"lora": "poet"}, {"lora": "clerk"}, {"lora": "poet", "lora_scale": 0.5}
        assert [answer(model, **each) for each in requests] == [(tokens, 0) for tokens in expected]
        for request, tokens in zip(requests, expected, strict=True):  # from memory, each its own
            again, cached = answer(model, **request)
            assert (again, cached > 100) == (tokens, True)
        with pytest.raises(webgguf.Error, match="unknown adapter 'bard'; the model has poet, clerk"):
            answer(model, lora="bard")


def test_a_saved_prompt_follows_the_adapters_numbers_and_not_its_name(tuned, tmp_path):
    cached = []
    for name in "poet", "clerk", None, "poet":
        with load(tuned.model, tuned.folders.get(name), prompt_cache=tmp_path) as model:
            cached.append(answer(model)[1] > 0)
    assert cached == [False, False, False, True]


def test_answers_with_different_adapters_share_steps(tuned, monkeypatch):
    async def tokens_of(model, lora):
        return [
            t async for piece in model.acomplete(PROMPT, max_tokens=8, temperature=0, lora=lora) for t in piece.tokens
        ]

    async def together(model):
        return await asyncio.gather(*(tokens_of(model, lora) for lora in ("poet", None, "clerk")))

    with load(tuned.model, tuned.folders, parallel=3, draft="off") as model:
        alone = [answer(model, lora=lora)[0] for lora in ("poet", None, "clerk")]
        submit, submits = slots.Slots.submit, []
        monkeypatch.setattr(slots.Slots, "submit", lambda *given: submits.append(given[1:3]) or submit(*given))
        assert asyncio.run(together(model)) == alone
    assert ("forward_many", 3) in submits


def test_with_its_adapter_off_a_model_runs_just_what_it_would_without(tuned, monkeypatch):
    def run(lora):
        with load(tuned.model, lora, draft="off") as model:
            engine, ran = model._engine._slots, []
            submit = engine.device.submit
            monkeypatch.setattr(engine.device, "submit", lambda name, *rest: ran.append(name) or submit(name, *rest))
            answer(model)
            return [(step.op, len(step.words)) for name in ran for step in engine.program.entries[name]]

    assert run(tuned.folders) == run(None)


def gguf_adapter(path, tensors, architecture="llama", **keys):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for key, value in keys.items():
        writer.add_array(key, value)
    for name, shape in tensors.items():
        writer.add_tensor(name, np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def pair(name, down=(4, 64), up=(64, 4)):
    return {f"{name}.weight.lora_a": down, f"{name}.weight.lora_b": up}


@pytest.mark.parametrize(
    ("tensors", "keys", "cause"),
    [
        (pair("blk.0.attn_q"), {"architecture": "qwen2"}, "another base: it is for a qwen2 model"),
        (pair("blk.2.attn_q"), {}, "another base: tiny-llama-F32.gguf has no blk.2.attn_q.weight"),
        (pair("blk.0.attn_q", (4, 96)), {}, r"another base: its blk.0.attn_q.weight is \(64, 96\)"),
        (pair("blk.0.attn_q", (8, 64)), {}, "have the shapes"),
        (pair("blk.0.attn_q", (1028, 64), (64, 1028)), {}, "a rank of 1,028"),
        (pair("token_embd", (384, 4)), {}, "adapts the embedding table"),
        (pair("blk.0.ffn_up_exps", (2, 4, 64), (2, 64, 4)), {}, "adapted experts are not supported"),
        ({"blk.0.attn_q.weight.lora_a": (4, 64)}, {}, "only one of the two matrices"),
        ({"blk.0.attn_norm.weight": (64,)}, {}, "holds the tensor blk.0.attn_norm.weight"),
        (pair("blk.0.attn_q"), {"adapter.alora.invocation_tokens": [1]}, "aLoRA"),
        ({}, {}, "adapts nothing"),
    ],
)
def test_a_gguf_adapter_that_cannot_apply_is_refused_by_name(tuned, tmp_path, tensors, keys, cause):
    with pytest.raises(webgguf.Error, match=cause):
        load(tuned.model, gguf_adapter(tmp_path / "adapter.gguf", tensors, **keys))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "biases"),
        ({"peft_type": "IA3"}, "'IA3'"),
        ({"init_lora_weights": "pissa_niter_4"}, "needs a changed base"),
        ({"lora_alpha": None}, "lora_alpha"),
    ],
)
def test_a_peft_feature_that_we_lack_is_refused_by_name(tuned, tmp_path, changes, cause):
    config = shutil.copytree(tuned.folders["poet"], tmp_path / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(webgguf.Error, match=cause):
        load(tuned.model, config.parent)


def test_a_wrong_or_damaged_file_is_refused_by_name(tuned, tmp_path):
    weights = shutil.copytree(tuned.folders["poet"], tmp_path / "adapter") / "adapter_model.safetensors"
    whole, tensors = weights.read_bytes(), {name: each.copy() for name, each in load_file(weights).items()}
    next(iter(tensors.values()))[0, 0] = np.nan
    save_file(tensors, weights)
    contents = {
        weights.read_bytes(): "not finite",
        whole[:-9]: "cut short",
        b"version https://git-lfs": "Git LFS",
        b"": "damaged",
    }
    for data, cause in contents.items():
        weights.write_bytes(data)
        with pytest.raises(webgguf.Error, match=cause):
            load(tuned.model, weights)
    sources = {
        tuned.model: "is a llama model, and no LoRA",
        tmp_path: "lacks adapter_config",
        tmp_path / "a.gguf": "no such file",
        3: "lora must be",
    }
    for source, cause in sources.items():
        with pytest.raises(webgguf.Error, match=cause):
            load(tuned.model, source)

"""Tiny models with every parameter randomised, against transformers."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited, tensor_of
from tests.support.gguf_bytes import header_of
from tests.support.oracles import stepwise_logits, transformers_logits, transformers_model
from tests.support.tiny import tiny_gguf
from webgguf.backends import adapters

IDS = np.random.default_rng(0).integers(0, 384, 70).tolist()
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 5000.0}
MODELS = {
    "llama3": ("llama", "BF16", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "biases-and-ragged": ("llama", "F32", {"attention_bias": True, "mlp_bias": True, "hidden_size": 80}),
    "qwen3": ("qwen3", "Q8_0", {}),
}


def assert_agrees(file, checkpoint, backend, ids=IDS, precision="f32", tolerance=2e-3):
    """Logits have a spread of about 1.5, and a wrong graph is off by about as much."""
    expected = transformers_logits(transformers_model(checkpoint, file), ids)
    with webgguf.load(file, backend, 320, precision) as model:
        np.testing.assert_allclose(model.logits(ids), expected, atol=tolerance)
        np.testing.assert_allclose(stepwise_logits(model, ids), expected, atol=tolerance)
        return model.info


def pose_as(monkeypatch, **caps):
    adapter = adapters.choose_adapter("vulkan", None)
    monkeypatch.setattr(adapters, "list_adapters", lambda: [replace(adapter, caps=replace(adapter.caps, **caps))])


@pytest.mark.parametrize("backend", ["numpy", "vulkan"])
@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_transformers(tmp_path, name, backend):
    architecture, type_name, config = MODELS[name]
    assert_agrees(tiny_gguf(tmp_path, architecture, type_name, **config), tmp_path, backend)


def test_the_kernels_for_hardware_agree_too_and_take_six_dispatches_a_layer(tmp_path, monkeypatch):
    pose_as(monkeypatch, software=False)
    past_the_split = IDS * 4
    file = tiny_gguf(tmp_path, "qwen3", "Q4_0")
    info = assert_agrees(file, tmp_path, "vulkan", past_the_split, precision="auto", tolerance=0.03)
    assert (info.precision, info.dispatches_per_token) == ("f16", 2 * 6 + 4)


def test_an_adapter_with_no_features_and_small_buffers(tmp_path, monkeypatch):
    """The embedding, the head and each cache are all larger than a buffer may be."""
    pose_as(monkeypatch, f16=False, subgroup_min=0, max_binding_bytes=60_000, max_shared_bytes=16384)
    file = tiny_gguf(tmp_path, "qwen3", num_key_value_heads=4)
    assert assert_agrees(file, tmp_path, "vulkan", precision="auto", tolerance=0.03).precision == "packed-f16"
    with pytest.raises(webgguf.DeviceError, match="shader-f16"):
        webgguf.load(file, "vulkan", precision="f16")


@pytest.mark.parametrize(
    ("recipe", "overrides", "types"),
    [
        ("Q4_0", ["ffn_down=q4_1"], {"q4_0", "q4_1", "q6_k"}),  # as published files have
        ("Q4_K_M", ["attn_k=q5_k", "ffn_gate=q3_k", "ffn_up=q2_k"], {"q2_k", "q3_k", "q4_k", "q5_k", "q6_k"}),
    ],
)
def test_a_mix_from_llama_quantize_agrees_and_stays_fused(tmp_path, llama_tool, recipe, overrides, types):
    source, file = tiny_gguf(tmp_path, "llama", "F16", hidden_size=256, intermediate_size=512), tmp_path / "mix.gguf"
    flags = [word for override in overrides for word in ("--tensor-type", override)]
    subprocess.run([llama_tool("llama-quantize"), *flags, source, file, recipe], check=True, capture_output=True)
    assert {tensor.type_name for tensor in header_of(file).tensors.values()} == types | {"f32"}
    assert assert_agrees(file, tmp_path, "vulkan").dispatches_per_token == 2 * 6 + 4


def test_a_fused_qkv_tensor_and_linear_rope_scaling(tmp_path):
    file = tiny_gguf(tmp_path, "llama")
    parts = [f"blk.0.attn_{part}.weight" for part in "qkv"]
    tensors = dict.fromkeys(parts) | {"blk.0.attn_qkv.weight": np.concatenate([tensor_of(file, p) for p in parts])}
    keys = {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}
    oracle = transformers_model(tmp_path, file)
    oracle.model.rotary_emb.inv_freq /= 4
    with webgguf.load(edited(file, tmp_path / "fused.gguf", keys, tensors), "numpy") as model:
        np.testing.assert_allclose(model.logits(IDS), transformers_logits(oracle, IDS), atol=2e-3)


def test_activations_past_the_range_of_f16(tmp_path):
    file = tiny_gguf(tmp_path, "llama")
    names = ("token_embd.weight", "blk.0.ffn_up.weight", "blk.1.attn_output.weight")
    huge = edited(file, tmp_path / "huge.gguf", tensors={name: tensor_of(file, name) * 1e6 for name in names})
    assert_agrees(huge, tmp_path, "vulkan", precision="auto", tolerance=0.03)

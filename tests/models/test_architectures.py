"""Tiny models with every parameter randomised, against transformers."""

import subprocess
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited, tensor_of
from tests.support.gguf_bytes import header_of
from tests.support.oracles import stepwise_logits, transformers_logits, transformers_model
from tests.support.posing import pose_as
from tests.support.tiny import tiny_gguf
from tests.support.variants import CONTEXT, VARIANTS, variant
from webgguf.compiler import compile_program
from webgguf.engine import layout
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.models import ARCHITECTURES
from webgguf.models.entries import build_decoder
from webgguf.program import CORE_CAPS, Caps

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


@pytest.mark.parametrize("backend", ["numpy", "vulkan"])
@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_transformers(tmp_path, name, backend):
    architecture, type_name, config = MODELS[name]
    assert_agrees(tiny_gguf(tmp_path, architecture, type_name, **config), tmp_path, backend)


def test_every_architecture_has_a_tiny_model():
    assert {architecture for architecture, _ in VARIANTS.values()} == ARCHITECTURES.keys()


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_agrees_whole_in_uneven_chunks_and_token_by_token(name, backend, monkeypatch):
    """Small chunks make small rings, which the prompt then laps."""
    file, ids, expected = variant(name)
    for rows in len(ids), 13:
        monkeypatch.setattr(layout, "SCORE_ROWS", rows)
        monkeypatch.setattr(layout, "prefill_rows", lambda *_: 13)
        with webgguf.load(file, backend, CONTEXT, "f32") as model:
            np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)
            if rows == 13:
                np.testing.assert_allclose(stepwise_logits(model, ids), expected, atol=1e-3)


# Compiling takes software adapters up to a minute a model, so the browser gets those that between them use every op.
EVERY_OP = ["qwen35-grouped", "gemma4-experts", "granitehybrid", "deepseek4"]
THE_REST = ["qwen2-yarn", "qwen3moe", "gemma3-linear-softcap", "gemma4-shared", "lfm2", "phi3-long", "smollm3"]
THE_REST += ["gpt-oss-untruncated"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("backend", "name"),
    [*product(["vulkan", "wasm"], EVERY_OP + THE_REST), *product(["webgpu"], EVERY_OP)],
)
def test_each_architecture_agrees_on_gpus_and_in_the_browser(name, backend):
    file, ids, expected = variant(name)
    with webgguf.load(file, backend, CONTEXT, "f32") as model:
        np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)
        np.testing.assert_allclose(stepwise_logits(model, ids[:30]), expected[:30], atol=1e-3)


def program_of(header, caps, context=CONTEXT):
    return compile_program(build_decoder(header, context, "f16", 32, 32).entries, caps)


@pytest.mark.parametrize(
    "name", ["llama", "qwen2", "qwen3", "phi3-window", "smollm3", "gemma3-linear-softcap", "granite"]
)
def test_a_dense_model_takes_five_dispatches_a_layer(name):
    header = header_of(variant(name).file)
    layers, entries = header.get(f"{header.architecture}.block_count", int), program_of(header, Caps("gpu")).entries
    assert len(entries["decode"]) <= 5 * layers + 8
    assert len(entries["decode_deep"]) == len(entries["decode"]) + layers


@pytest.mark.parametrize("language", ["wgsl", "core"])
@pytest.mark.parametrize("form", WEIGHT_FORMATS, ids=lambda form: form.name)
def test_every_format_stays_quantised_reordered_and_fused(form, language):
    """The ops table checks the values. This checks the path, on a model's header with every matrix retyped."""
    header = header_of(variant("llama").file)
    wider = {64: 256, 160: 512, 32: 128, 384: 384}
    tensors, sizes = {}, {"embedding_length": 256, "feed_forward_length": 512}
    for name, info in header.tensors.items():
        dtype = form.name if len(info.shape) > 1 else "f32"
        tensors[name] = replace(info, shape=tuple(wider[size] for size in info.shape), type_name=dtype)
    sizes |= {"attention.key_length": 64, "attention.value_length": 64}
    metadata = header.metadata | {f"llama.{key}": value for key, value in sizes.items()}
    program = program_of(
        replace(header, metadata=metadata, tensors=tensors), {"wgsl": Caps("any"), "core": CORE_CAPS}[language]
    )

    # A GPU has rope within attention, and samples in two.
    assert len(program.entries["decode"]) == {"wgsl": 2 * 5 + 5, "core": 2 * 6 + 4}[language]
    matrices = [info for info in tensors.values() if len(info.shape) > 1]
    uploads = [upload for upload in program.uploads if upload.file_offset in {info.offset for info in matrices}]
    assert sum(u.blocks * u.block_bytes for u in uploads) == sum(form.bytes_for(prod(m.shape)) for m in matrices)
    if language == "wgsl":
        assert {tuple(plane.size for plane in u.planes) for u in uploads} == {tuple(size for _, size in form.fields)}
    else:
        assert {step.words[2] for step in program.prepare} == {upload.buffer for upload in uploads}


def test_window_layers_do_not_grow_with_the_context():
    header = header_of(variant("gemma3").file)
    short, long = ({b.name: b.size for b in program_of(header, Caps("gpu"), n).buffers} for n in (1000, 4000))
    assert {name for name in short if short[name] != long[name]} == {"k.5", "v.5", "history"}


def test_the_fused_tensors_and_draft_blocks_of_qwen35(tmp_path):
    file, ids, expected = variant("qwen35-grouped")
    tensors = {"blk.4.nextn.eh_proj.weight": np.zeros((64, 128), "f4")}
    for fused, parts in ("attn_qkv_gate", ("attn_qkv", "attn_gate")), ("ssm_beta_alpha", ("ssm_beta", "ssm_alpha")):
        names = [f"blk.1.{part}.weight" for part in parts]
        tensors |= dict.fromkeys(names) | {f"blk.1.{fused}.weight": np.concatenate([tensor_of(file, n) for n in names])}
    keys = {"qwen35.block_count": 5, "qwen35.nextn_predict_layers": 1, "qwen35.attention.recurrent_layers": None}
    with webgguf.load(edited(file, tmp_path / "fused.gguf", keys, tensors), "cpu", CONTEXT, "f32") as model:
        np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)


def test_the_kernels_for_hardware_agree_too_and_take_five_dispatches_a_layer(tmp_path, monkeypatch):
    pose_as(monkeypatch, software=False)
    past_the_split = IDS * 4
    file = tiny_gguf(tmp_path, "qwen3", "Q4_0")
    info = assert_agrees(file, tmp_path, "vulkan", past_the_split, precision="auto", tolerance=0.03)
    assert (info.precision, info.dispatches_per_token) == ("f16", 2 * 5 + 5)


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
    assert assert_agrees(file, tmp_path, "vulkan").dispatches_per_token == 2 * 5 + 5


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

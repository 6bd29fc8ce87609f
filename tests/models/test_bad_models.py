"""A file that cannot run gets one error that names the cause, before any back end is opened."""

import struct
from contextlib import suppress
from dataclasses import replace

import gguf
import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited
from tests.support.gguf_bytes import header_of
from tests.support.variants import variant
from webgguf.backends import native
from webgguf.engine.layout import Machine
from webgguf.engine.options import LoadOptions
from webgguf.engine.plan import Memory, Planner
from webgguf.models.entries import check_model
from webgguf.program import CORE_CAPS

Q8_K = np.zeros((64, 292), np.uint8), gguf.GGMLQuantizationType.Q8_K
WIDE_FFN = {"llama.feed_forward_length": 256}
FAULTS = {
    "architecture 'mamba'": ({"general.architecture": "mamba"}, {}),
    "rope scaling 'longrope'": ({"llama.rope.scaling.type": "longrope"}, {}),
    "lacks the tensor blk.1.ffn_up.weight": ({}, {"blk.1.ffn_up.weight": None}),
    "lacks the tensor token_embd.weight": ({}, {"token_embd.weight": None}),
    "lacks the tensor blk.2.attn_norm.weight": ({"llama.block_count": 2**31 - 1}, {}),
    r"attn_k.weight has shape \(64, 32\), not \(32, 64\)": ({}, {"blk.0.attn_k.weight": np.zeros((64, 32), "f4")}),
    "ffn_down.weight has weight type Q8_K": (
        WIDE_FFN,
        {f"blk.0.ffn_{name}.weight": np.zeros((256, 64), "f4") for name in ("gate", "up")}
        | {"blk.0.ffn_down.weight": Q8_K},
    ),
    "holds the tensor blk.0.attn_sinks.weight": ({}, {"blk.0.attn_sinks.weight": np.zeros(4, "f4")}),
    "lacks the key llama.embedding_length": ({"llama.embedding_length": None}, {}),
    "head_count must be a positive whole number, not 0": ({"llama.attention.head_count": 0}, {}),
    "does not divide": ({"llama.attention.head_count_kv": 3}, {}),
    "dimension_count is 2000000000": ({"llama.rope.dimension_count": 2_000_000_000}, {}),
    "freq_base must be positive": ({"llama.rope.freq_base": float("nan")}, {}),
    "freq_base is 1.4013e-45": ({"llama.rope.freq_base": 1e-45}, {}),
    r"rms_epsilon is 1e\+38": ({"llama.attention.layer_norm_rms_epsilon": 1e38}, {}),
    "put the table turns": ({"llama.rope.freq_base": 1e-29, "llama.rope.scaling.factor": 1e-29}, {}),
    "holds mm.mm_soft_emb_norm.weight, so it is in Ollama's": ({}, {"mm.mm_soft_emb_norm.weight": np.zeros(4, "f4")}),
    "holds llama.rope.global.freq_base, so it is in Ollama's": ({"llama.rope.global.freq_base": 1e6}, {}),
    "lacks the key llama.expert_used_count": ({"llama.expert_count": 8}, {}),
    "tokenizer model 'rwkv'": ({"tokenizer.ggml.model": "rwkv"}, {}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_cause_is_named(tiny_llama, tmp_path, monkeypatch, cause):
    monkeypatch.setattr(native, "open_executor", None)
    with pytest.raises(webgguf.Error, match=cause):
        webgguf.load(edited(tiny_llama, tmp_path / "bad.gguf", *FAULTS[cause]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backend": "cuda"}, "unknown back end 'cuda'"),
        ({"backend": "d3d12"}, "no d3d12 adapter"),
        ({"backend": "vulkan", "device": 99}, "no device 99"),
        ({"precision": "f8"}, "unknown precision"),
        ({"context": 0}, "context must be"),
        ({"context": 10**12}, "context must be"),
    ],
)
def test_a_bad_setting_is_named(tiny_llama, settings, cause):
    with pytest.raises(webgguf.Error, match=cause):
        webgguf.load(tiny_llama, **settings)


def test_the_context_follows_what_the_model_was_trained_on(tiny_llama, tmp_path):
    short = edited(tiny_llama, tmp_path / "short.gguf", {"llama.context_length": 100})
    with webgguf.load(short, "numpy") as model:
        assert model.info.context == 100
    with pytest.warns(UserWarning, match="trained on 100 tokens"):
        webgguf.load(short, "numpy", 200).close()


def test_tensors_past_4_gib_out_of_order_and_with_gaps(tiny_llama, tmp_path):
    data, tensors = bytearray(tiny_llama.read_bytes()), list(header_of(tiny_llama).tensors.values())
    start = min(tensor.offset for tensor in tensors)
    with (tmp_path / "sparse.gguf").open("wb") as file:
        for index, tensor in enumerate(reversed(tensors)):
            offset = index * (300 << 20)
            name = struct.pack("<Q", len(tensor.name)) + tensor.name.encode()
            struct.pack_into("<Q", data, data.index(name) + len(name) + 8 + 8 * len(tensor.shape), offset)
            file.seek(start + offset)
            file.write(data[tensor.offset : tensor.offset + tensor.nbytes])
        assert file.tell() > 2**32
        file.seek(0)
        file.write(data[:start])
    with webgguf.load(file.name, "vulkan", 256, "f32") as moved, webgguf.load(tiny_llama, "numpy") as plain:
        np.testing.assert_allclose(moved.logits([1, 2, 3]), plain.logits([1, 2, 3]), atol=2e-3)


@pytest.mark.parametrize("name", ["gemma3", "phi3", "qwen3moe"])
def test_no_number_in_a_key_overflows(name):
    header = header_of(variant(name).file)
    keys = {key: value for key, value in header.metadata.items() if key.startswith(f"{header.architecture}.")}
    extremes = {int: [2**31 - 1, 2**32, 2**64 - 1], float: [1e-45, 1e-30, 1e30, 1e39]}
    for key, value in ((key, each) for key, usual in keys.items() for each in extremes.get(type(usual), [])):
        changed = replace(header, metadata=header.metadata | {key: value})
        with suppress(webgguf.Error):
            check_model(changed)
            Planner(changed, Machine(CORE_CAPS), Memory(1 << 30, unified=True)).needs(LoadOptions())

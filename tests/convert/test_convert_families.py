"""Checkpoints that transformers reads as one model must give one file, and what GGUF cannot hold must be refused."""

import json
import re
import shutil
import tracemalloc
from functools import cache

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.support.gguf_bytes import header_of
from tests.support.oracles import transformers_logits
from tests.support.published import edit_json, published_deepseek4
from tests.support.tiny import FULL, LINEAR, SLIDING, VARIANTS, YARN, tiny_checkpoint
from webgguf.convert.architectures import ARCHITECTURES
from webgguf.convert.writer import convert, read_settings
from webgguf.errors import Error

IDS = list(range(40, 80))
ENCODER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
VISION = ENCODER | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 8}
LONGROPE = VARIANTS["phi3-long"][1]["rope_parameters"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    @cache
    def saved(variant):
        arch, overrides = VARIANTS[variant]
        return tiny_checkpoint(tmp_path_factory.mktemp("original"), arch, **overrides)

    return saved


@pytest.fixture
def folder(original, variant, tmp_path):
    return shutil.copytree(original(variant), tmp_path / "checkpoint")


def converted(folder, type_name="F32"):
    convert(folder, folder.parent / "out.gguf", type_name)
    return folder.parent / "out.gguf"


def edit_weights(folder, changes):
    """A change to None removes the tensor."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors") | changes
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.torch.save_file(kept, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("variant", "without", "changes"),
    [
        ("qwen2-yarn", ["rope_parameters"], {"rope_theta": 1000, "rope_scaling": YARN | {"rope_theta": 1000}}),
        ("qwen2-yarn", [], {"rope_parameters": YARN | {"factor": None}}),
        ("qwen3moe", ["num_local_experts"], {"num_experts": 8}),
        ("qwen35", ["layer_types"], {"full_attention_interval": 4}),
        ("smollm3", ["no_rope_layers", "rope_parameters"], {}),
        (
            "gemma3-linear-softcap",
            ["rope_parameters", "layer_types", "tie_word_embeddings", "hidden_activation"],
            {"rope_theta": 1000, "rope_local_base_freq": 200, "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        ),
        (
            "gemma4-experts",
            ["per_layer_config", "rope_parameters"],
            {"global_head_dim": 64, "num_global_key_value_heads": 1},
        ),
        ("gemma4-shared", ["per_layer_config"], {"global_head_dim": 64, "num_global_key_value_heads": 1}),
        ("lfm2", ["layer_types", "intermediate_size"], {"full_attn_idxs": [2], "block_ff_dim": 160}),
        (
            "phi3-long",
            ["rope_parameters"],
            {
                "rope_theta": 1000,
                "partial_rotary_factor": 0.75,
                "rope_scaling": {"type": "su"} | {key: LONGROPE[key] for key in ("long_factor", "short_factor")},
            },
        ),
        (
            "deepseek4",
            ["layer_types", "mlp_layer_types", "rope_parameters", "partial_rotary_factor"],
            {
                "compress_ratios": [0, 4, 128, 4, 0],
                "num_hash_layers": 1,
                "rope_scaling": {"type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256},
            },
        ),
    ],
)
def test_an_older_form_of_the_config_gives_the_same_file(folder, without, changes):
    def logits():
        return transformers_logits(AutoModelForCausalLM.from_pretrained(folder), IDS)

    expected_logits, expected = logits(), converted(folder).read_bytes()
    edit_json(folder / "config.json", without, **changes)
    np.testing.assert_array_equal(logits(), expected_logits)
    assert converted(folder).read_bytes() == expected


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name.endswith("ForCausalLM")])
def test_our_defaults_are_those_of_transformers(name):
    theirs = getattr(transformers, name).config_class().to_dict()
    theirs = (theirs.get("rope_parameters") or {}) | theirs
    shared = {key: value for key, value in ARCHITECTURES[name].defaults.items() if key in theirs}
    assert shared
    assert shared == {key: theirs[key] for key in shared}


@pytest.mark.parametrize(
    ("variant", "wrapper", "encoders"),
    [
        (
            "gemma3",
            "gemma3",
            {"vision_config": VISION | {"image_size": 28, "patch_size": 14}, "mm_tokens_per_image": 4},
        ),
        ("gemma4-shared", "gemma4", {"vision_config": VISION, "audio_config": ENCODER | {"output_proj_dims": 32}}),
        ("qwen35", "qwen3_5", {"vision_config": ENCODER | {"depth": 1, "num_heads": 2, "out_hidden_size": 64}}),
    ],
)
def test_a_multimodal_checkpoint_gives_the_file_of_its_language_model(folder, wrapper, encoders):
    expected, text = converted(folder).read_bytes(), AutoModelForCausalLM.from_pretrained(folder)
    config = AutoConfig.for_model(wrapper, text_config=text.config.to_dict(), **encoders)
    model = AutoModelForImageTextToText.from_config(config)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    for original_format in True, False:
        model.save_pretrained(folder, save_original_format=original_format)
        edit_weights(folder, {"mtp.fc.weight": torch.ones(4, 4)})
        assert "text_config" in json.loads((folder / "config.json").read_text())
        assert converted(folder).read_bytes() == expected


@pytest.mark.parametrize("variant", ["qwen3moe", "deepseek4"])
def test_experts_stored_fused_give_the_same_file(folder):
    expected = converted(folder, "Q8_0").read_bytes()
    AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder, save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in safetensors.torch.load_file(folder / "model.safetensors")
    assert converted(folder, "Q8_0").read_bytes() == expected


@pytest.mark.parametrize("variant", ["gemma4-shared"])
def test_the_unused_keys_and_values_of_a_layer_that_shares_a_cache_are_left_out(folder):
    expected = converted(folder).read_bytes()
    edit_weights(folder, {f"model.layers.4.self_attn.{part}.weight": torch.ones(4) for part in ("k_proj", "k_norm")})
    assert converted(folder).read_bytes() == expected


def test_deepseek_in_fp8_and_fp4_keeps_every_value(tmp_path):
    meant = published_deepseek4(tmp_path / "published")
    plain = tiny_checkpoint(tmp_path / "plain" / "published", "deepseek4", hidden_size=160)
    edit_weights(plain, meant)
    ours, expected = (gguf.GGUFReader(converted(folder)).tensors for folder in (tmp_path / "published", plain))
    for tensor, twin in zip(ours, expected, strict=True):
        is_fp4 = tensor.name.endswith("_exps.weight")
        assert (tensor.name, tensor.tensor_type.name) == (twin.name, "MXFP4" if is_fp4 else twin.tensor_type.name)
        np.testing.assert_array_equal(
            gguf.dequantize(tensor.data, tensor.tensor_type) if is_fp4 else tensor.data, twin.data
        )

    edit_weights(tmp_path / "published", {"layers.0.attn.wq_b.scale": torch.ones(1, 1)})
    with pytest.raises(Error, match=r"wq_b.scale .* cannot scale"):
        converted(tmp_path / "published")
    edit_weights(tmp_path / "published", {"layers.0.attn.wq_b.scale": None})
    with pytest.raises(Error, match=r"wq_b\.weight is stored as F8_E4M3"):
        converted(tmp_path / "published")


@pytest.mark.parametrize("variant", ["gemma4-shared"])
def test_a_large_table_is_never_in_memory_as_f32(folder):
    table = torch.randn(384, 1 << 17, generator=torch.Generator().manual_seed(0)).bfloat16()
    edit_weights(folder, {"model.embed_tokens_per_layer.weight": table})
    tracemalloc.start()
    file = converted(folder, "BF16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * table.numel()
    stored = next(tensor for tensor in gguf.GGUFReader(file).tensors if tensor.name == "per_layer_token_embd.weight")
    assert np.array_equal(stored.data, table.view(torch.uint8).numpy())


@pytest.mark.parametrize(
    ("variant", "changes", "key", "value"),
    [
        ("mistral-window", {}, "llama.attention.sliding_window", 20),
        ("mistral-window", {"sliding_window": None}, "llama.attention.sliding_window", None),
        ("gemma3", {"layer_types": [FULL] * 6}, "gemma3.attention.sliding_window", None),
    ],
)
def test_a_window_is_recorded_only_if_a_layer_slides(folder, changes, key, value):
    edit_json(folder / "config.json", **changes)
    assert header_of(converted(folder)).get(key, int, None) == value


@pytest.mark.parametrize(
    ("variant", "changes", "cause"),
    [
        ("qwen2", {"rope_parameters": YARN | {"beta_fast": 16}}, "beta_fast 16"),
        ("qwen2", {"rope_parameters": YARN | {"truncate": False}}, "truncate False"),
        ("qwen2", {"rope_parameters": LINEAR | {"factor": 0}}, "rope.scaling.factor would be 0"),
        ("qwen2", {"rope_parameters": LONGROPE}, "rope scaling 'longrope'"),
        ("qwen2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor 0.5"),
        ("qwen3moe", {"norm_topk_prob": False}, "norm_topk_prob False"),
        ("qwen3moe", {"norm_topk_prob": None}, "norm_topk_prob None"),
        ("qwen3moe", {"mlp_only_layers": [0]}, "mlp_only_layers [0]"),
        ("qwen3moe", {"quantization_config": {"quant_method": "fp8"}}, "quantised with fp8"),
        ("qwen35", {"linear_value_head_dim": 64}, "linear_value_head_dim 64"),
        ("qwen35", {"linear_num_value_heads": 3}, "linear_num_value_heads is 3"),
        ("qwen35", {"layer_types": [FULL]}, "1 entries for 4 layers"),
        ("qwen35", {"layer_types": [SLIDING] * 4}, "layer_types with 'sliding_attention'"),
        ("smollm3", {"mlp_bias": True}, "mlp_bias True"),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0, 1]}, "no_rope_layers [1, 0, 1, 0, 1]"),
        ("gemma3", {"query_pre_attn_scalar": 24}, "query_pre_attn_scalar 24"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping 50.0"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention True"),
        ("gemma3", {"hidden_activation": "gelu"}, "activation 'gelu'"),
        ("gemma3", {"rope_parameters": {SLIDING: LINEAR}}, "rope scaling in sliding layers 'linear'"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention 'all'"),
        ("gemma4", {"per_layer_config": {"0": {"head_dim": 64}}}, "per_layer_config of layer 0"),
        ("gemma4-shared", {"num_kv_shared_layers": 2}, "num_kv_shared_layers 2"),
        ("gemma4-shared", {"vocab_size_per_layer_input": 256}, "vocab_size_per_layer_input 256"),
        ("lfm2", {"conv_bias": True}, "conv_bias True"),
        ("phi3-long", {"rope_parameters": LONGROPE | {"long_factor": [1.0]}}, "each hold 6 numbers"),
        ("deepseek4", {"hc_mult": 2}, "hc_mult 2"),
        ("deepseek4", {"scoring_func": "softmax"}, "scoring_func 'softmax'"),
        ("deepseek4", {"compress_rates": {"compressed_sparse_attention": 8}}, "compress_rates"),
        ("deepseek4", {"layer_types": None, "compress_ratios": [0, 4, 64, 4]}, "compress_ratios with 64"),
        ("deepseek4", {"mlp_layer_types": ["moe", "hash_moe", "moe", "moe"]}, "mlp_layer_types"),
        ("deepseek4", {"rope_parameters": YARN | {"attention_factor": 1.2}}, "attention_factor 1.2"),
        ("deepseek4", {"quantization_config": {"quant_method": "awq"}}, "quant_method 'awq'"),
    ],
)
def test_a_setting_that_gguf_cannot_express_is_named_before_any_weights_are_needed(folder, changes, cause):
    (folder / "model.safetensors").unlink()
    read_settings(folder)
    edit_json(folder / "config.json", **changes)
    with pytest.raises(Error, match=re.escape(cause)):
        read_settings(folder)


@pytest.mark.parametrize(
    ("variant", "name", "tensor", "cause"),
    [
        ("qwen3moe", "mlp.experts.3.up_proj.weight", None, "lacks the tensor model.layers.0.mlp.experts.3.up_proj"),
        ("qwen3moe", "mlp.experts.3.up_proj.weight", torch.ones(32, 64), "differ in shape"),
        ("qwen3moe", "mlp.gate.weight", torch.ones(8, 64).double(), "stored as F64"),
        ("gemma4-experts", "experts.gate_up_proj", torch.ones(8, 96, 64), "not gate and up for 8 experts"),
        ("qwen35", "linear_attn.A_log", torch.ones(5), "A_log has shape (5,)"),
        ("lfm2", "conv.conv.weight", torch.ones(64, 3), "no depthwise convolution"),
        ("lfm2", "ffn_norm.weight", torch.ones(0), "has the shape (0,)"),
        ("deepseek4", "ffn.gate.tid2eid", torch.ones(384, 2), "stored as F32, not I32 or I64"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(folder, name, tensor, cause):
    edit_weights(folder, {f"model.layers.0.{name}": tensor})
    with pytest.raises(Error, match=re.escape(cause)):
        converted(folder)

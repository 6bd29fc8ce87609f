"""Our files against a llama.cpp built from source, and against its converter's. `make test-llama-cpp` runs this."""

import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited
from tests.support.encoders import encoder_variant, results_of
from tests.support.gguf_bytes import header_of
from tests.support.llama_cpp import CASES, assert_llama_cpp_agrees, build_reader
from tests.support.published import published_deepseek4
from tests.support.tiny import FULL, SLIDING, VARIANTS, tiny_checkpoint
from tests.support.tool_calls import (
    assert_calls_can_be_forced,
    assert_reads_what_it_writes,
    assert_writes_what_it_reads,
)
from webgguf.convert.writer import convert

ROOT = Path(__file__).parents[2]
SOURCE, LIBRARIES = ROOT / ".tools/llama/source", ROOT / ".tools/llama/build/bin"
NEWER_CASES = {
    "qwen35-irregular": ("qwen35", {"layer_types": ["linear_attention", FULL, FULL, "linear_attention"]}),
    "gemma3-irregular": ("gemma3", {"layer_types": [SLIDING, FULL, FULL, SLIDING, SLIDING, FULL]}),
    "gemma3-27b": ("gemma3", {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
    "deepseek4-plain": ("deepseek4", {"rope_parameters": None, "num_hash_layers": 0}),
}
# Its converter fails on a Gemma 4 whose heads all have one width.
CONVERTIBLE = [name for name in VARIANTS if name != "gemma4"]
THEIR_ENCODERS = ("xlm-roberta-cls", "xlm-roberta-rank", "modern-bert", "modern-bert-rank-cls", "qwen3-last")
# It writes these keys but never reads them.
UNREAD = ("yarn_attn_factor", "yarn_beta_fast")
# It fuses these pairs, in a form that older readers lack.
FUSED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return build_reader([SOURCE / "include", SOURCE / "ggml/include"], LIBRARIES, tmp_path_factory.mktemp("reader"))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder for each variant, with ours.gguf and theirs.gguf."""
    folders = {name: tmp_path_factory.mktemp("both") for name in CONVERTIBLE}
    for name, folder in folders.items():
        arch, overrides = VARIANTS[name]
        if arch == "deepseek4":
            published_deepseek4(folder, **overrides)  # It takes no other form.
        else:
            tiny_checkpoint(folder, arch, **overrides)
        convert(folder, folder / "ours.gguf", "Q8_0")
    subprocess.run([sys.executable, ROOT / "tests/support/their_converter.py", SOURCE, *folders.values()], check=True)
    return {
        name: [gguf.GGUFReader(folder / f"{whose}.gguf") for whose in ("ours", "theirs")]
        for name, folder in folders.items()
    }


@pytest.mark.parametrize("case", CASES | NEWER_CASES)
def test_llama_cpp_gets_the_logits_of_transformers_from_our_file(reader, tmp_path, case):
    assert_llama_cpp_agrees(reader, tmp_path, *(CASES | NEWER_CASES)[case])


@pytest.mark.parametrize("variant", CONVERTIBLE)
def test_we_write_the_keys_of_its_converter(converted, variant):
    ours, theirs = converted[variant]
    keys = [key for key in theirs.fields if key.startswith(VARIANTS[variant][0]) and not key.endswith(UNREAD)]
    assert len(keys) > 6
    for key in [*keys, "general.architecture", "general.file_type"]:
        expected = theirs.fields[key].contents()
        if key.endswith("compress_ratios"):
            expected = expected[:-1]  # The last is the draft layer's.
        assert (ours.fields[key].types, ours.fields[key].contents()) == (theirs.fields[key].types, expected), key


@pytest.mark.parametrize("variant", CONVERTIBLE)
def test_we_write_the_tensors_of_its_converter(converted, variant):
    ours, theirs = ({tensor.name: tensor for tensor in file.tensors} for file in converted[variant])
    arch = VARIANTS[variant][0]
    for name, tensor in theirs.items():
        kind = name.split(".")[-2]
        parts = [ours.pop(name.replace(kind, part)) for part in FUSED.get(kind, [kind])]
        data, stored, expected = np.concatenate([part.data for part in parts]), parts[0].tensor_type, tensor.data
        if arch.startswith("gemma") and kind == "token_embd":
            data = data[: len(expected)]  # It drops the rows that no token has.
        if arch == "deepseek4" and kind.endswith(("token_embd", "output", "compressor_kv", "compressor_gate")):
            expected = gguf.quantize(expected, stored)  # It keeps their type, whatever was asked for.
        else:
            assert stored == tensor.tensor_type, name
        # NumPy's exp and torch's may differ in the last place.
        np.testing.assert_allclose(data, expected, rtol=1e-6 if name.endswith("ssm_a") else 0, err_msg=name)
    assert not ours


def test_encoders_from_its_converter_agree_with_transformers(tmp_path):
    """It is not given the tiny tokenizers, so each file gets ours."""
    variants = {name: encoder_variant(name) for name in THEIR_ENCODERS}
    folders = [shutil.copytree(variant.file.parent, tmp_path / name) for name, variant in variants.items()]
    subprocess.run([sys.executable, ROOT / "tests/support/their_converter.py", SOURCE, *folders], check=True)
    for folder, (ours, expected) in zip(folders, variants.values(), strict=True):
        keys = {key: value for key, value in header_of(ours).metadata.items() if key.startswith("tokenizer.")}
        with webgguf.load(edited(folder / "theirs.gguf", folder / "whole.gguf", keys), "numpy") as model:
            np.testing.assert_allclose(results_of(model), expected, atol=0.1, err_msg=folder.name)  # it is Q8_0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("google-gemma-4-31B-it", {"thinking": "Hm.", "enable_thinking": True}),
        ("mistralai-Mistral-Nemo-Instruct-2407", {}),
        ("Mistral-Small-3.2-24B-Instruct-2506", {}),
        ("mistralai-Ministral-3-14B-Reasoning-2512", {"text": "Let me look."}),
        ("meta-llama-Llama-3.1-8B-Instruct", {"several": False}),
        ("Qwen3-Coder", {"text": "Let me look."}),
        ("LFM2-8B-A1B", None),
        ("LFM2.5-Instruct", None),
    ],
)
def test_tool_calls_of_the_templates_that_it_carries(name, settings):
    template = (SOURCE / f"models/templates/{name}.jinja").read_text("utf-8")
    assert_calls_can_be_forced(template)
    assert_writes_what_it_reads(template) if settings is None else assert_reads_what_it_writes(template, **settings)

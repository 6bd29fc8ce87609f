"""Our files against a llama.cpp built from source, and against its converter's. `make test-llama-cpp` runs this."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import webgguf
from tests.support.edit_gguf import edited
from tests.support.encoders import encoder_variant, results_of
from tests.support.gguf_bytes import header_of
from tests.support.harmony import ARGUMENTS, CONTROL, assert_takes_what_other_models_said
from tests.support.llama_cpp import CASES, assert_agrees_on_quantised, assert_llama_cpp_agrees, build_reader
from tests.support.published import published_deepseek4
from tests.support.puppet import END, Puppet
from tests.support.tiny import FULL, SLIDING, VARIANTS, tiny_checkpoint, tiny_gguf
from tests.support.tool_calls import (
    QUESTION,
    TOOLS,
    assert_calls_can_be_forced,
    assert_reads_what_it_writes,
    assert_writes_what_it_reads,
    call,
    heard,
)
from webgguf.backends.reference.formats import dequantize
from webgguf.conformance.harness import Case, Setup
from webgguf.convert.writer import convert
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.gguf.ggml_types import GGML_TYPES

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
ALL_F32, MOSTLY_Q2_0 = 0, 41  # file types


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
        if arch == "granitehybrid":  # It knows only the names that were published.
            config = (folder / "config.json").read_text()
            (folder / "config.json").write_text(config.replace("linear_attention", "mamba").replace(FULL, "attention"))
        convert(folder, folder / "ours.gguf", "Q8_0")
    subprocess.run([sys.executable, ROOT / "tests/support/their_converter.py", SOURCE, *folders.values()], check=True)
    return {
        name: [gguf.GGUFReader(folder / f"{whose}.gguf") for whose in ("ours", "theirs")]
        for name, folder in folders.items()
    }


@pytest.mark.parametrize("case", CASES | NEWER_CASES)
def test_llama_cpp_gets_the_logits_of_transformers_from_our_file(reader, tmp_path, case):
    assert_llama_cpp_agrees(reader, tmp_path, *(CASES | NEWER_CASES)[case])


@pytest.fixture(scope="module")
def ggml():
    return ctypes.CDLL(next(LIBRARIES.glob("libggml-base.*")))


def test_each_of_its_types_has_a_name_here(ggml):
    ggml.ggml_type_name.restype = ctypes.c_char_p
    count = int(re.search(r"GGML_TYPE_COUNT += (\d+)", (SOURCE / "ggml/include/ggml.h").read_text("utf-8"))[1])
    for kind in filter(ggml.ggml_blck_size, range(count)):  # a withdrawn type has no size
        name = ggml.ggml_type_name(kind).decode().lower()
        assert GGML_TYPES[kind] == (name, ggml.ggml_blck_size(kind), ggml.ggml_type_size(kind))


@pytest.mark.parametrize("scale", [1, 1e-3], ids=["normal", "subnormal"])
@pytest.mark.parametrize("form", [form for form in WEIGHT_FORMATS if form.block > 1], ids=lambda form: form.name)
def test_the_reference_dequantises_as_it_does(ggml, form, scale):
    setup = Setup(Case("get_rows", form.name, "", lambda s: s.weight(form.name, 64, 256, scale=scale)))
    blocks, theirs = np.frombuffer(setup.file, np.uint8), np.empty(64 * 256, np.float32)
    function = getattr(ggml, f"dequantize_row_{form.name.replace('_k', '_K')}")
    function(blocks.ctypes, theirs.ctypes, ctypes.c_int64(theirs.size))
    np.testing.assert_allclose(dequantize(blocks, form), theirs, rtol=1e-6)


def test_a_model_in_q2_0_agrees_with_it(reader, tmp_path):
    requantize = build_reader([SOURCE / "include", SOURCE / "ggml/include"], LIBRARIES, tmp_path, "llama_requantize")
    source = tiny_gguf(tmp_path, "llama", intermediate_size=128)
    file, widened = tmp_path / "q2_0.gguf", tmp_path / "widened.gguf"
    for before, after, file_type in (source, file, MOSTLY_Q2_0), (file, widened, ALL_F32):
        subprocess.run([requantize, before, after, str(file_type)], check=True, capture_output=True)
    assert {tensor.type_name for tensor in header_of(file).tensors.values()} == {"q2_0", "f32"}
    assert_agrees_on_quantised(reader, file, widened, ["numpy", "cpu"])


@pytest.mark.parametrize("variant", CONVERTIBLE)
def test_we_write_the_keys_of_its_converter(converted, variant):
    ours, theirs = converted[variant]
    keys = [key for key in theirs.fields if key.startswith(VARIANTS[variant][0]) and not key.endswith(UNREAD)]
    if variant == "granitehybrid":  # It also says that a dense one has no experts.
        keys = [key for key in keys if ".expert_" not in key]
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
        ("ibm-granite-granite-4.0", {}),
        ("ibm-granite-granite-3.3-2B-Instruct", None),
        ("LFM2-8B-A1B", None),
        ("LFM2.5-Instruct", None),
    ],
)
def test_tool_calls_of_the_templates_that_it_carries(name, settings):
    template = (SOURCE / f"models/templates/{name}.jinja").read_text("utf-8")
    template = template.replace("<|end_of_text|>", END)  # Granite's, which the puppet lacks
    assert_calls_can_be_forced(template)
    assert_writes_what_it_reads(template) if settings is None else assert_reads_what_it_writes(template, **settings)


def test_tool_calls_of_the_template_of_gpt_oss():
    template = (SOURCE / "models/templates/openai-gpt-oss-120b.jinja").read_text("utf-8")
    turn = {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call("weather", ARGUMENTS)]}
    ((whole,), _), puppet = (
        render_jinja_template([[*QUESTION, turn]], TOOLS, chat_template=template),
        Puppet(template, CONTROL),
    )
    puppet.script = lambda prompt: [whole.removeprefix(prompt)]
    for choice in "auto", "required":
        pieces = puppet.model.chat(QUESTION, tools=TOOLS, tool_choice=choice)
        assert heard(pieces) == ("Hm.", "", [("weather", ARGUMENTS)], "tool_calls")
    assert_takes_what_other_models_said(template)

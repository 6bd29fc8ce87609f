import json
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.gguf_bytes import header_of
from tests.support.tiny import CHATML, LLAMA3, tiny_checkpoint
from webgguf.convert.writer import convert
from webgguf.errors import Error
from webgguf.tokenizer.tokenizer import Tokenizer

PROMPT = "Once upon a time the user asked 12 foxes: the quick brown dog doesn't stop there, and the world said"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("original"), "llama", intermediate_size=72)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "checkpoint")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def converted(folder, type_name="F32"):
    convert(folder, folder.parent / "out.gguf", type_name)
    return folder.parent / "out.gguf"


def output_of(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout


@pytest.mark.parametrize(
    ("arch", "config"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3 | {"rope_theta": 500.0}}),
        ("qwen3", {}),
    ],
)
def test_llama_cpp_gets_the_logits_of_transformers(tmp_path, llama_tool, arch, config):
    folder = tiny_checkpoint(tmp_path / "checkpoint", arch, **config)
    options = ["-p", PROMPT, "--device", "none", "-t", 1, "--save-logits", "--logits-output-dir", tmp_path]
    output_of(llama_tool("llama-debug"), "-m", converted(folder), *options)
    ids = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(folder)(ids).logits[0, -1]
    np.testing.assert_allclose(np.fromfile(tmp_path / "llamacpp-out.bin", np.float32), expected, atol=0.02)


def test_llama_cpp_continues_a_sentence_with_smollm(smollm, llama_tool):
    text = output_of(llama_tool("llama-simple"), "-m", smollm("Q8_0"), "-ngl", 0, "-n", 2, "The capital of France is")
    assert b"is Paris" in text


@pytest.mark.parametrize(("type_name", "error"), [("F16", 1e-3), ("BF16", 5e-3), ("Q8_0", 5e-3), ("q4_0", 0.13)])
def test_each_type_holds_the_weights(folder, type_name, error):
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(converted(folder, type_name)).tensors}
    up, down, norm = (stored[f"blk.1.{name}.weight"] for name in ("ffn_up", "ffn_down", "ffn_norm"))
    assert (up.tensor_type.name, norm.tensor_type.name) == (type_name.upper(), "F32")
    assert down.tensor_type.name == ("BF16" if type_name == "BF16" else "F16")  # Its rows are 72 wide.
    expected = safetensors.numpy.load_file(folder / "model.safetensors")["model.layers.1.mlp.up_proj.weight"]
    np.testing.assert_allclose(gguf.dequantize(up.data, up.tensor_type), expected, atol=error * abs(expected).max())


def test_shards_and_the_old_config_form_give_the_same_file(folder):
    edit(folder / "config.json", rope_parameters=LLAMA3 | {"rope_theta": 500.0})
    expected = converted(folder).read_bytes()

    model = AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    edit(folder / "config.json", rope_parameters=None, rope_scaling=LLAMA3, rope_theta=500)
    (folder / "chat_template.jinja").unlink()
    edit(folder / "tokenizer_config.json", chat_template=[{"name": "default", "template": CHATML}])
    assert converted(folder).read_bytes() == expected


def test_a_token_added_only_in_the_tokenizer_config_is_kept(folder):
    edit(folder / "tokenizer_config.json", added_tokens_decoder={"383": {"content": "<think>", "special": False}})
    assert Tokenizer.from_header(header_of(converted(folder))).encode("<think>") == [383]


def test_every_end_token_of_the_generation_config_is_kept(folder):
    edit(folder / "generation_config.json", eos_token_id=[2, 40])
    assert header_of(converted(folder)).get("tokenizer.ggml.eot_token_id", int) == 40


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"architectures": ["MambaForCausalLM"]}, "architecture 'MambaForCausalLM'"),
        ("config.json", {"rope_scaling": {"type": "dynamic", "factor": 4}}, "rope scaling 'dynamic'"),
        ("config.json", {"rope_scaling": {"type": "llama3"}}, "lacks the setting"),
        ("config.json", {"hidden_act": "gelu"}, "activation 'gelu'"),
        ("config.json", {"use_sliding_window": True}, "use_sliding_window"),
        ("config.json", {"quantization_config": {"quant_method": "awq"}}, "quantised with awq"),
        ("config.json", {"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ("config.json", {"num_hidden_layers": 1}, "that llama does not: model.layers.1"),
        ("config.json", {"num_hidden_layers": "two"}, "malformed setting"),
        ("config.json", {"head_dim": 24}, "not whole heads"),
        ("config.json", {"hidden_size": None}, "lacks the setting 'hidden_size'"),
        ("config.json", {"vocab_size": 100}, "vocabulary has only 100"),
        ("tokenizer.json", {"model": {"type": "WordLevel"}}, "WordLevel tokenizer"),
        ("tokenizer.json", {"pre_tokenizer": None}, "neither byte-level nor has byte fallback"),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}, "normalizer Lowercase"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "pre-tokenizer"),
    ],
)
def test_what_cannot_be_converted_is_named_and_leaves_nothing(folder, file, changes, cause):
    edit(folder / file, **changes)
    with pytest.raises(Error, match=cause):
        converted(folder)
    assert list(folder.parent.iterdir()) == [folder]


def test_damaged_weights_are_named(folder):
    weights = folder / "model.safetensors"
    for data, cause in (weights.read_bytes()[:-9], "cut short"), (b"version https://git-lfs.github.com/", "LFS"):
        weights.write_bytes(data)
        with pytest.raises(Error, match=cause):
            converted(folder)


def test_conversion_does_not_import_torch(folder):
    script = "import sys, pathlib, webgguf.convert.writer as c; c.convert(*map(pathlib.Path, sys.argv[1:]), 'F16')"
    assert (
        output_of(sys.executable, "-c", script + "; print('torch' in sys.modules)", folder, folder / "out")[:1] == b"F"
    )

"""Embedding and reranking checkpoints: llama.cpp gets from our files what transformers gets from theirs."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

from tests.support.encoder_checkpoints import ENCODERS, encoder_checkpoint, reference
from tests.support.gguf_bytes import header_of
from tests.support.llama_cpp import build_reader, llama_cpp_vectors
from webgguf.convert.writer import convert
from webgguf.errors import Error

TEXTS = ["Is the river rising?", "Ten tall herons were standing on the far bank, waiting for 12 fish to pass.", "a"]
CASES = {name: (name, {}) for name in ENCODERS} | {
    "XLMRobertaModel": ("XLMRobertaModel", {"pooling": "cls"}),
    "Gemma3TextModel": ("Gemma3TextModel", {"dense": ((96, "Identity"), (64, "Identity"))}),
    "Qwen3Model": ("Qwen3Model", {"pooling": "lasttoken"}),
}


@pytest.fixture(scope="module")
def reader(llama_tool, tmp_path_factory):
    prefix = Path(llama_tool("llama-quantize")).resolve().parent.parent
    return build_reader([prefix / "include"], prefix / "lib", tmp_path_factory.mktemp("reader"), "llama_vectors")


@pytest.fixture(scope="module")
def with_dense(tmp_path_factory):
    return encoder_checkpoint(tmp_path_factory.mktemp("bert"), "BertModel", dense=((32, "Tanh"), (96, "Identity")))


@pytest.fixture
def folder(with_dense, tmp_path):
    return shutil.copytree(with_dense, tmp_path / "checkpoint")


def converted(folder: Path, type_name: str = "F32") -> Path:
    convert(folder, out := folder.parent / f"{folder.name}.gguf", type_name)
    return out


def edit(path: Path, changes) -> None:
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes if isinstance(old, dict) and isinstance(changes, dict) else changes))


def modules(*kinds: str, path: str = "1_Pooling") -> list[dict[str, str]]:
    return [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind in kinds]


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_gets_the_vectors_of_transformers(reader, tmp_path, case):
    name, settings = CASES[case]
    folder = encoder_checkpoint(tmp_path / "checkpoint", name, **settings)
    expected = reference(folder, TEXTS)
    found = llama_cpp_vectors(reader, converted(folder), TEXTS)
    # llama.cpp's GELU is a table of f16.
    np.testing.assert_allclose(found, expected, atol=0.005)


@pytest.mark.heavy
def test_llama_cpp_gets_the_vectors_of_all_minilm(reader, tmp_path):
    for file in "config.json", "tokenizer.json", "modules.json", "1_Pooling/config.json", "model.safetensors":
        (link := tmp_path / "checkpoint" / file).parent.mkdir(exist_ok=True)
        link.symlink_to(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", file))
    expected = reference(tmp_path / "checkpoint", TEXTS)
    for type_name, least in ("F16", 0.9999), ("Q8_0", 0.998):
        found = llama_cpp_vectors(reader, converted(tmp_path / "checkpoint", type_name), TEXTS)
        cosines = (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
        assert cosines.min() >= least


def test_the_modules_of_sentence_transformers_are_kept(folder):
    edit(folder / "sentence_bert_config.json", {"max_seq_length": 40})
    edit(folder / "config_sentence_transformers.json", {"prompts": {"query": "q: ", "document": "", "passage": "p: "}})
    metadata = header_of(out := converted(folder)).metadata
    assert {key.removeprefix("bert.webgguf."): value for key, value in metadata.items() if "bert.webgguf" in key} == {
        "max_tokens": 40,
        "query_prefix": "q: ",
        "document_prefix": "p: ",
        "dense_2_activation": "tanh",
    }
    written = {tensor.name: tensor.data for tensor in gguf.GGUFReader(out).tensors if tensor.name.startswith("dense")}
    expected = {
        name.replace("linear", f"dense_{index}"): values
        for index in (2, 3)
        for name, values in load_file(folder / f"{index}_Dense/model.safetensors").items()
    }
    assert len(expected) == 3
    np.testing.assert_equal(written, expected)


def test_newer_files_of_sentence_transformers(folder):
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    edit(folder / "tokenizer_config.json", {"model_max_length": 48})
    metadata = header_of(converted(folder)).metadata
    assert (metadata["bert.pooling_type"], metadata["bert.webgguf.max_tokens"]) == (gguf.PoolingType.CLS, 48)


def test_tables_of_positions_and_types_stay_exact(folder):
    tensors = header_of(converted(folder, "Q8_0")).tensors
    types = [tensors[f"{name}.weight"].type_name for name in ("token_embd", "position_embd", "token_types")]
    assert types == ["q8_0", "f32", "f32"]


def test_the_names_of_an_old_checkpoint(folder):
    expected = converted(folder).read_bytes()
    weights = load_file(folder / "model.safetensors") | {"embeddings.position_ids": np.arange(256)[None]}
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in weights.items()
    }
    save_file(old, folder / "model.safetensors")
    assert converted(folder).read_bytes() == expected


def test_the_published_config_of_nomic_bert(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 500.0}
    settings = {"max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "rope_parameters": rope}
    folder = encoder_checkpoint(tmp_path / "checkpoint", "NomicBertModel", **settings)
    expected = converted(folder).read_bytes()
    sizes = {"n_embd": 64, "n_head": 2, "n_layer": 3, "n_inner": 96, "n_positions": 8192, "vocab_size": 320}
    published = {"architectures": ["NomicBertModel"], "layer_norm_epsilon": 1e-5, "rotary_emb_base": 500, **sizes}
    (folder / "config.json").write_text(json.dumps(published | {"activation_function": "swiglu", "pad_token_id": 0}))
    assert converted(folder).read_bytes() == expected
    edit(folder / "config.json", {"moe_every_n_layers": 2})
    with pytest.raises(Error, match="moe_every_n_layers 2"):
        converted(folder)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type 'relative_key'"),
        ("config.json", {"hidden_act": "relu"}, "activation 'relu'"),
        ("config.json", {"num_hidden_layers": 2}, "that bert does not: encoder.layer.2"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "pooling 'weightedmean'"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling 'mean and max_tokens'"),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt False"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.ReLU"}, "activation 'ReLU'"),
        ("2_Dense/config.json", {"in_features": 7}, "in_features 7"),
        ("3_Dense/config.json", {"out_features": 7}, r"has shape \(96, 32\)"),
        ("modules.json", modules("Transformer", "Pooling", "LayerNorm"), "module 'LayerNorm'"),
        ("modules.json", modules("Transformer", "Pooling", "Normalize", "Dense"), "in that order"),
        ("modules.json", modules("Pooling", path="../other"), "no folder beside it"),
        ("modules.json", [1], "does not list modules"),
    ],
)
def test_what_cannot_be_converted_is_named(folder, file, changes, cause):
    edit(folder / "config_sentence_transformers.json", {"prompts": {"query": "q: "}})
    edit(folder / file, changes)
    with pytest.raises(Error, match=cause):
        converted(folder)
    assert list(folder.parent.iterdir()) == [folder]

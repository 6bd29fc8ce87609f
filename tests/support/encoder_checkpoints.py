"""Tiny embedding and reranking checkpoints with every parameter random, and what transformers makes of them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.support.tiny import _scaled, _tokenizer

CONFIG = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
}
_DECODER = {"num_key_value_heads": 1, "head_dim": 32}
_MODERN = {"local_attention": 8, "global_attn_every_n_layers": 2, "pad_token_id": 0}
_MODERN |= {"bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
_MODERN |= {"layer_norm_eps": 1e-5}  # published configs have it beside norm_eps, and llama.cpp needs it
_GEMMA = {"use_bidirectional_attention": True, "sliding_window": 8, "query_pre_attn_scalar": 32, "num_hidden_layers": 6}
# By the class of transformers: its kind of tokenizer, and its own settings.
ENCODERS = {
    "BertModel": ("wordpiece", {}),
    "BertForMaskedLM": ("wordpiece", {}),
    "BertForSequenceClassification": ("wordpiece", {"num_labels": 1}),
    "XLMRobertaModel": ("unigram", {"type_vocab_size": 1}),
    "XLMRobertaForSequenceClassification": ("unigram", {"type_vocab_size": 1, "num_labels": 1}),
    "ModernBertModel": ("bpe", _MODERN),
    "ModernBertForMaskedLM": ("bpe", _MODERN),
    "ModernBertForSequenceClassification": ("bpe", _MODERN | {"num_labels": 1, "classifier_pooling": "mean"}),
    "NomicBertModel": ("wordpiece", {}),
    "Gemma3TextModel": ("bpe", _DECODER | _GEMMA),
    "Qwen3Model": ("bpe", _DECODER),
}
_PIECES = [*"abcdefghijklmnopqrstuvwxyz0123456789.,?", "the", "ing", "er", "on"]


def encoder_checkpoint(
    folder: Path, name: str, pooling: str | None = "mean", dense: tuple[tuple[int, str], ...] = (), **overrides: Any
) -> Path:
    """`name` is one of ENCODERS. `dense` has the width and the activation ("Identity" or "Tanh") of each layer."""
    import torch
    import transformers

    kind, settings = ENCODERS[name]
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**CONFIG | settings | overrides))
    generator = torch.Generator().manual_seed(0)
    for key, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        tensor.copy_(_scaled("gemma3" if "Gemma" in name else name, key.lower(), noise))
    model.save_pretrained(folder)
    _encoder_tokenizer(kind).save(str(folder / "tokenizer.json"))
    if pooling and "Classification" not in name:
        _save_modules(folder, pooling, dense)
    return folder


def reference(folder: Path, texts: list[str] | list[tuple[str, str]]) -> np.ndarray:
    """Each text's vector before it is normalised or, from a classifier, each text's or pair's logits."""
    import torch
    import transformers

    name = _read(folder / "config.json")["architectures"][0]
    model = getattr(transformers, name).from_pretrained(folder, attn_implementation="eager").eval()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    rows = []
    for encoded in tokenizer.encode_batch(texts):
        inputs = {"input_ids": torch.tensor([encoded.ids])}
        if name.startswith("Bert"):
            inputs["token_type_ids"] = torch.tensor([encoded.type_ids])
        with torch.no_grad():
            if "Classification" in name:
                rows.append(model(**inputs).logits[0].numpy())
            else:
                rows.append(_through_modules(folder, model.base_model(**inputs).last_hidden_state[0].numpy()))
    return np.array(rows)


def _read(path: Path) -> Any:
    return json.loads(path.read_text())


def _through_modules(folder: Path, hidden: np.ndarray) -> np.ndarray:
    flags = _read(folder / "1_Pooling/config.json")
    poolings = {"mean_tokens": hidden.mean(0), "cls_token": hidden[0], "lasttoken": hidden[-1]}
    (vector,) = (pooled for mode, pooled in poolings.items() if flags.get(f"pooling_mode_{mode}"))
    for path in sorted(folder.glob("*_Dense")):
        weights = load_file(path / "model.safetensors")
        vector = weights["linear.weight"] @ vector + weights.get("linear.bias", 0)
        vector = np.tanh(vector) if _read(path / "config.json")["activation_function"].endswith("Tanh") else vector
    return vector


def _save_modules(folder: Path, pooling: str, dense: tuple[tuple[int, str], ...]) -> None:
    """As sentence-transformers saves them. A layer with tanh has a bias, as LaBSE's has."""
    mode = {"mean": "mean_tokens", "cls": "cls_token"}.get(pooling, pooling)
    configs = {"1_Pooling": {"pooling_mode_mean_tokens": False} | {f"pooling_mode_{mode}": True}}
    (folder / "1_Pooling").mkdir()
    generator, width = np.random.default_rng(0), CONFIG["hidden_size"]
    for index, (out, activation) in enumerate(dense, 2):
        weights = {"linear.weight": generator.standard_normal((out, width), np.float32) / np.float32(width**0.5)}
        if activation == "Tanh":
            weights["linear.bias"] = generator.standard_normal(out, np.float32)
        (path := folder / f"{index}_Dense").mkdir()
        save_file(weights, path / "model.safetensors")
        function = f"torch.nn.modules.{'linear' if activation == 'Identity' else 'activation'}.{activation}"
        configs[path.name] = {"in_features": width, "out_features": out, "activation_function": function}
        width = out
    for name, config in configs.items():
        (folder / name / "config.json").write_text(json.dumps(config))
    paths = ["", *configs, f"{len(configs) + 1}_Normalize"]
    modules = [{"path": path, "type": f"sentence_transformers.models.{path[2:] or 'Transformer'}"} for path in paths]
    (folder / "modules.json").write_text(json.dumps(modules))


def _encoder_tokenizer(kind: str) -> Tokenizer:
    if kind == "wordpiece":
        special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
        tokens = [*special, *_PIECES, *(f"##{piece}" for piece in _PIECES)]
        tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    elif kind == "unigram":
        special = ["<s>", "<pad>", "</s>", "<unk>"]
        tokens = [*special, "▁", *_PIECES, *(f"▁{piece}" for piece in _PIECES)]
        tokenizer = Tokenizer(models.Unigram([(token, -2 - index / 64) for index, token in enumerate(tokens)], 3))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    else:
        special, tokenizer = [], _tokenizer("qwen3", CONFIG["vocab_size"])
        ends = [("opening", 1), ("closing", 2)]
        tokenizer.post_processor = processors.TemplateProcessing(
            "opening $A closing", "opening $A closing $B closing", ends
        )
    tokenizer.add_special_tokens(special)
    return tokenizer

"""Tiny random checkpoints. transformers writes them and is their oracle."""

from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from webgguf.tools.convert import convert

CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONFIG = {
    "vocab_size": 384,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
# As in published Qwen3 models, the heads together are wider than the residual stream.
_ARCH_CONFIG = {"llama": {}, "qwen3": {"head_dim": 32}}
_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CORPUS = (
    "Once upon a time the user asked the assistant a question, and the system said hello to the world.\n\n"
    "The quick brown fox jumps over the lazy dog; it doesn't stop there, and then they're off again in the morning."
)


def tiny_checkpoint(folder: Path, arch: str, **config_overrides: Any) -> Path:
    """Saves a seeded `llama` or `qwen3` model and its tokenizer in `folder`, and returns `folder`."""
    # These take seconds to import, and most tests need neither.
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    config = AutoConfig.for_model(arch, **(CONFIG | _ARCH_CONFIG[arch] | config_overrides))
    model = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.ndim == 2:
                parameter.copy_(noise * 1.5 / parameter.shape[1] ** 0.5)
            else:
                parameter.copy_(0.3 * noise + ("norm" in name))
    model.save_pretrained(folder)
    PreTrainedTokenizerFast(
        tokenizer_object=_tokenizer(arch, config.vocab_size),
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        chat_template=CHATML,
    ).save_pretrained(folder)
    return folder


def tiny_gguf(folder: Path, arch: str, type_name: str = "F32", **config_overrides: Any) -> Path:
    """Converts a tiny checkpoint. Both are left in `folder`."""
    out = folder / f"tiny-{arch}-{type_name}.gguf"
    convert(tiny_checkpoint(folder, arch, **config_overrides), out, type_name)
    return out


def _tokenizer(arch: str, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    if arch == "qwen3":
        tokenizer.normalizer = normalizers.NFC()
        first = pre_tokenizers.Split(Regex(_QWEN_PATTERN), "isolated")
    else:
        first = pre_tokenizers.Digits(individual_digits=True)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=arch != "qwen3")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=CONTROL_TOKENS, initial_alphabet=to_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([_CORPUS], trainer)
    return tokenizer

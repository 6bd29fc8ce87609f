"""Tiny random checkpoints. transformers writes them and is their oracle."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from webgguf.convert.writer import convert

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
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 16.0, "original_max_position_embeddings": 256}
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [1.2, 2.0, 3.5, 6.0, 11.0, 20.0],
}
_GEMMA = {"head_dim": 32, "sliding_window": 12, "tie_word_embeddings": True, "pad_token_id": None}
_QWEN35 = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "rope_parameters": {"rope_theta": 1000.0, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}
_LFM2 = {"num_hidden_layers": 4, "layer_types": ["conv", "conv", FULL, "conv"]}
_LFM2 |= {"tie_word_embeddings": True, "pad_token_id": None}
_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 3, "intermediate_size": 96}
# Its epsilon is large enough to show, since the residual's scale changes it.
_GRANITE = {"embedding_multiplier": 6.0, "residual_multiplier": 0.4, "attention_multiplier": 0.2, "logits_scaling": 1.3}
_GRANITE |= {"rms_norm_eps": 0.05}
# Each has every kind of layer. As in published models, some have heads that together are wider than the residual.
_ARCH_CONFIG = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "qwen3moe": {
        "model_type": "qwen3_moe",
        "head_dim": 32,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 96,
        "norm_topk_prob": True,
    },
    "qwen35": _QWEN35 | {"model_type": "qwen3_5_text"},
    "qwen35moe": _QWEN35
    | {
        "model_type": "qwen3_5_moe_text",
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 96,
    },
    "gemma3": _GEMMA | {"model_type": "gemma3_text", "num_hidden_layers": 6, "query_pre_attn_scalar": 32},
    "gemma4": _GEMMA
    | {
        "model_type": "gemma4_text",
        "num_hidden_layers": 3,
        "layer_types": [SLIDING, SLIDING, FULL],
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
    },
    "lfm2": _LFM2 | {"block_multiple_of": 32},
    "lfm2moe": _LFM2
    | {
        "model_type": "lfm2_moe",
        "num_dense_layers": 1,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
    },
    "granite": _GRANITE,
    "granitemoe": _GRANITE | _EXPERTS,
    "granitehybrid": _GRANITE
    | {
        "model_type": "granitemoehybrid",
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 160,
        "mamba_n_heads": 4,
        "mamba_d_state": 16,
        "mamba_chunk_size": 32,
    },
    "gpt-oss": _EXPERTS
    | {"model_type": "gpt_oss", "head_dim": 32, "sliding_window": 12, "rope_parameters": YARN | {"truncate": True}},
    "mistral3": {
        "model_type": "ministral3",
        "head_dim": 32,
        "pad_token_id": None,
        "rope_parameters": YARN
        | {"original_max_position_embeddings": 16, "mscale": 1.0, "mscale_all_dim": 0.7, "llama_4_scaling_beta": 0.3},
    },
    "phi3": {"pad_token_id": None},
    "smollm3": {"num_hidden_layers": 5, "pad_token_id": None},
    "deepseek4": {
        "model_type": "deepseek_v4",
        "num_hidden_layers": 4,
        "compress_ratios": [0, 4, 128, 4],
        "num_hash_layers": 1,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "qk_rope_head_dim": 16,
        "q_lora_rank": 32,
        "o_groups": 2,
        "o_lora_rank": 32,
        "sliding_window": 8,
        "index_n_heads": 16,
        "index_head_dim": 128,  # llama.cpp divides by zero if this is head_dim.
        "index_topk": 4,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "intermediate_size": 32,
        "swiglu_limit": 1.5,
        "rope_parameters": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256},
    },
}
# Name -> (architecture, overrides). A prompt of 70 tokens reaches every path, and one of 300 for deepseek4.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {arch: (arch, {}) for arch in _ARCH_CONFIG} | {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-llama3": ("llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3 | {"rope_theta": 500.0}}),
    "llama-linear": ("llama", {"rope_parameters": LINEAR}),
    "mistral-window": ("llama", {"model_type": "mistral", "sliding_window": 20}),
    "mixtral": ("llama", _EXPERTS | {"model_type": "mixtral"}),
    "granitehybrid-experts": ("granitehybrid", _EXPERTS | {"mamba_n_groups": 2}),
    "gpt-oss-untruncated": ("gpt-oss", {"rope_parameters": YARN | {"truncate": False}}),  # as it was published
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3-yarn": ("qwen3", {"rope_parameters": YARN | {"attention_factor": 1.1}}),
    "qwen35-grouped": ("qwen35", {"linear_num_value_heads": 6}),
    "gemma3-linear-softcap": (
        "gemma3",
        {
            "num_hidden_layers": 7,
            "final_logit_softcapping": 4.0,
            "rope_parameters": {FULL: LINEAR, SLIDING: {"rope_type": "default", "rope_theta": 200.0}},
        },
    ),
    "gemma4-shared": (
        "gemma4",
        {
            "num_hidden_layers": 6,
            "layer_types": [SLIDING, SLIDING, FULL] * 2,
            "num_kv_shared_layers": 3,
            "use_double_wide_mlp": True,
            "global_head_dim": 64,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": 384,
        },
    ),
    "gemma4-experts": (
        "gemma4",
        {
            "enable_moe_block": True,
            "num_experts": 8,
            "top_k_experts": 2,
            "moe_intermediate_size": 96,
            "attention_k_eq_v": True,
            "global_head_dim": 64,
            "num_global_key_value_heads": 1,
            "final_logit_softcapping": 4.0,
        },
    ),
    # transformers picks the factors by the prompt's length, and GGUF runtimes by the context's. They agree on the
    # long ones past 32 tokens, and on the short ones in a context of up to 2,048.
    "phi3-long": ("phi3", {"original_max_position_embeddings": 32, "rope_parameters": _LONGROPE}),
    "phi3-short": ("phi3", {"original_max_position_embeddings": 2048, "rope_parameters": _LONGROPE}),
    "phi3-window": ("phi3", {"sliding_window": 20}),
}
_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CORPUS = (
    "Once upon a time the user asked the assistant a question, and the system said hello to the world.\n\n"
    "The quick brown fox jumps over the lazy dog; it doesn't stop there, and then they're off again in the morning."
)


def tiny_checkpoint(folder: Path, arch: str, **config_overrides: Any) -> Path:
    """Saves a seeded model and its tokenizer in `folder`, and returns `folder`. `arch` is GGUF's name."""
    # These take seconds to import, and most tests need neither.
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    # transformers fills in the dictionaries that it is given.
    settings = deepcopy({"model_type": arch} | CONFIG | _ARCH_CONFIG[arch] | config_overrides)
    config = AutoConfig.for_model(**settings)
    model = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith("tid2eid"):
            tensor.copy_(torch.rand(len(tensor), config.n_routed_experts, generator=generator).topk(tensor.shape[1])[1])
        elif name != "lm_head.weight" or not config.tie_word_embeddings:
            tensor.copy_(_scaled(arch, name, torch.randn(tensor.shape, generator=generator)))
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


def _scaled(arch: str, name: str, noise):
    """A tensor's values, from unit noise. None is left at a default, which would hide a mistake in its use."""
    if name.endswith("position_bias"):
        return noise
    if name.endswith("gate_up_proj_bias"):
        return 4 * noise  # Some then pass gpt-oss's limit.
    if noise.ndim > 1:
        return noise * 1.5 / noise.shape[-1] ** 0.5
    if name.endswith(("sinks", "base")):
        return noise
    if name.endswith("A_log"):
        return 0.5 * noise - 2  # The state lasts for tens of tokens.
    if name.endswith(("scale", "layer_scalar")):
        return 0.2 * noise + 0.8
    if arch == "gemma4" and name.endswith("q_norm.weight"):
        return 0.06 * noise + 0.2  # Nothing else scales its scores down.
    centred_on_zero = arch in ("gemma3", "qwen35", "qwen35moe") and "linear_attn" not in name
    return 0.3 * noise + ("norm" in name and not centred_on_zero)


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

"""What each transformers architecture is called in GGUF: its name, its keys and its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webgguf.errors import UnsupportedError
from webgguf.tools.checkpoint import Json


@dataclass(frozen=True)
class Architecture:
    name: str
    # A layer's modules, from the checkpoint's name to GGUF's.
    layer_modules: Mapping[str, str]
    # What transformers assumes for a setting that config.json leaves out.
    defaults: Mapping[str, Any]
    # GGUF turns neighbouring rows of Q and K together, where the checkpoint pairs the two halves of a head.
    adjacent_rope: bool = False
    rope_types: tuple[str, ...] = ("default",)


OUTER_MODULES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_LLAMA_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_QK_NORMS = {"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
_DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000.0, "tie_word_embeddings": False}

ARCHITECTURES = {
    "LlamaForCausalLM": Architecture(
        "llama", _LLAMA_LAYER, _DEFAULTS, adjacent_rope=True, rope_types=("default", "llama3")
    ),
    "Qwen3ForCausalLM": Architecture(
        "qwen3", _LLAMA_LAYER | _QK_NORMS, _DEFAULTS | {"head_dim": 128, "num_key_value_heads": 32}
    ),
}


class ModelConfig:
    """A config.json that is known to be convertible."""

    def __init__(self, config: Json) -> None:
        name = (config.get("architectures") or [config.get("model_type")])[0]
        _require("architecture", name, tuple(ARCHITECTURES))
        self.architecture = ARCHITECTURES[name]
        self.settings = settings = {**self.architecture.defaults, **{k: v for k, v in config.items() if v is not None}}
        self.head_width: int = settings.get("head_dim") or settings["hidden_size"] // settings["num_attention_heads"]
        # transformers 5 gathers under rope_parameters what older versions kept in rope_scaling and beside it.
        self._rope: Json = settings | (settings.get("rope_scaling") or settings.get("rope_parameters") or {})
        self._rope_type = self._rope.get("rope_type", self._rope.get("type", "default"))

        _require("rope scaling", self._rope_type, self.architecture.rope_types)
        _require("partial_rotary_factor", self._rope.get("partial_rotary_factor", 1), (1,))
        _require("activation", settings["hidden_act"], (self.architecture.defaults["hidden_act"],))
        _require("use_sliding_window", settings.get("use_sliding_window", False), (False,))
        if "quantization_config" in settings:
            method = settings["quantization_config"].get("quant_method", "an unnamed method")
            raise UnsupportedError(f"the checkpoint is already quantised with {method}; convert the original instead")

        # Worked out now, so that a bad setting is found before any weights are read.
        self.keys = self._keys()
        for key, value in self.keys.items():
            if type(value) not in (int, float) or not 0 < value < 1 << 32:
                raise ValueError(f"{key} would be {value!r}")
        self.modules = self._modules()
        self.rope_freqs = self._rope_freqs()

    def _keys(self) -> dict[str, int | float]:
        """GGUF's keys, less the architecture's prefix."""
        settings = self.settings
        return {
            "vocab_size": settings["vocab_size"],
            "block_count": settings["num_hidden_layers"],
            "context_length": settings["max_position_embeddings"],
            "embedding_length": settings["hidden_size"],
            "feed_forward_length": settings["intermediate_size"],
            "attention.head_count": settings["num_attention_heads"],
            "attention.head_count_kv": settings.get("num_key_value_heads", settings["num_attention_heads"]),
            "attention.key_length": self.head_width,
            "attention.value_length": self.head_width,
            "attention.layer_norm_rms_epsilon": float(settings["rms_norm_eps"]),
            "rope.dimension_count": self.head_width,
            "rope.freq_base": float(self._rope["rope_theta"]),
        }

    def _modules(self) -> dict[str, str]:
        """Every module that the checkpoint must hold, from its name there to GGUF's."""
        return OUTER_MODULES | {
            f"model.layers.{layer}.{theirs}": f"blk.{layer}.{ours}"
            for layer in range(self.settings["num_hidden_layers"])
            for theirs, ours in self.architecture.layer_modules.items()
        }

    def _rope_freqs(self) -> NDArray[np.float32] | None:
        """Llama 3's divisor for each pair: 1 for those that turn often in the original context, `factor` for slow."""
        if self._rope_type != "llama3":
            return None
        rope = self._rope
        speeds = float(rope["rope_theta"]) ** -(np.arange(0, self.head_width, 2) / self.head_width)
        turns = speeds * rope["original_max_position_embeddings"] / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _require(what: str, value: object, supported: tuple[object, ...]) -> None:
    if value not in supported:
        raise UnsupportedError(f"cannot convert {what} {value!r}; supported: {', '.join(map(str, supported))}")

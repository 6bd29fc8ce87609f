"""Llama, and the models that share its layout."""

import numpy as np

from webgguf.convert.architectures.decoder import ATTENTION, NORMS, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import require
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import FormatError


class Llama(Decoder):
    name = "llama"
    rope_kinds = (*Decoder.rope_kinds, "llama3")

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        """GGUF turns neighbouring rows of Q and K together, where the checkpoint pairs the two halves of a head."""
        if name.split(".")[-2] not in ("attn_q", "attn_k"):
            return tensor
        rows = tensor.shape[0]
        if rows % self.head_width or self.head_width % 2:
            raise FormatError(f"tensor {tensor.source} has {rows} rows, not whole heads of {self.head_width} in pairs")
        return tensor.reordered(np.arange(rows).reshape(-1, 2, self.head_width // 2).swapaxes(1, 2).ravel())


class Mistral(Llama):
    defaults = {**Llama.defaults, "num_key_value_heads": 8, "sliding_window": 4096}

    def own_keys(self) -> Keys:
        return super().own_keys() | {"attention.sliding_window": self.settings.get("sliding_window")}


class Mixtral(Mistral):
    defaults = {**Llama.defaults, "num_key_value_heads": 8, "rope_theta": 1e6, "rms_norm_eps": 1e-5}
    layer_modules = NORMS | ATTENTION | {"block_sparse_moe.gate": "ffn_gate_inp"}

    def own_keys(self) -> Keys:
        experts, used = self.settings["num_local_experts"], self.settings["num_experts_per_tok"]
        return super().own_keys() | {"expert_count": experts, "expert_used_count": used}

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        experts = weights.experts(f"{prefix}block_sparse_moe.experts.", self.keys["expert_count"])
        return super().layer_tensors(weights, prefix, layer) | experts


class Ministral3(Mistral):
    name = "mistral3"
    defaults = {**Mixtral.defaults, "head_dim": 128}
    rope_kinds = ("yarn",)

    def own_keys(self) -> Keys:
        keys, rope = super().own_keys(), self.rope.settings
        if rope.get("mscale") == 1 and rope.get("mscale_all_dim") and "attention_factor" not in rope:
            keys.pop("rope.scaling.attn_factor", None)  # this key says the same
            keys["rope.scaling.yarn_log_multiplier"] = float(rope["mscale_all_dim"])
        return keys | {"attention.temperature_scale": float(rope["llama_4_scaling_beta"]) or None}


class SmolLM3(Llama):
    name = "smollm3"
    defaults = {
        **Llama.defaults,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    }
    fixed = {"attention_bias": False, "mlp_bias": False}
    rope_kinds = Decoder.rope_kinds

    def own_keys(self) -> Keys:
        # Readers leave rope out of every fourth layer, whatever the file says.
        rotated = [(layer + 1) % 4 != 0 for layer in self.layers]
        if "no_rope_layers" in self.settings:
            require("no_rope_layers", self.settings["no_rope_layers"], [int(flag) for flag in rotated])
        else:
            require("no_rope_layer_interval", self.settings.get("no_rope_layer_interval", 4), 4)
        return super().own_keys() | {"attention.rope_pattern": rotated}

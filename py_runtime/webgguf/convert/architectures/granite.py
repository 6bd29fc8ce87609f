"""Granite: dense, with experts, and with Mamba-2 layers."""

from math import inf

import numpy as np

from webgguf.convert.architectures.decoder import ATTENTION, NORMS
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.llama import Llama
from webgguf.convert.architectures.settings import FULL, require
from webgguf.convert.checkpoint import Json
from webgguf.convert.weights import Weights

_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_ATTENDING, _RECURRENT = ("attention", FULL), ("mamba", "linear_attention")


class Granite(Llama):
    name = "granite"
    defaults = {**Llama.defaults, **dict.fromkeys(_SCALES.values(), 1.0)}

    def own_keys(self) -> Keys:
        return super().own_keys() | {key: float(self.settings[setting]) for key, setting in _SCALES.items()}


class GraniteMoe(Granite):
    """With no experts, the shared one is a plain feed-forward layer."""

    name = "granitemoe"
    defaults = {**Granite.defaults, "num_local_experts": 8, "num_experts_per_tok": 2}
    layer_modules = NORMS

    def own_keys(self) -> Keys:
        settings, shared = self.settings, self.settings.get("shared_intermediate_size") or None
        if not settings["num_local_experts"]:
            return super().own_keys() | {"feed_forward_length": settings["shared_intermediate_size"]}
        return super().own_keys() | {
            "expert_count": settings["num_local_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_shared_feed_forward_length": shared,
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        def feed_forward(module: str, suffix: str) -> Tensors:
            gate, up = weights.take(f"{prefix}{module}.input_linear.weight").halves()
            parts = {"gate": gate, "up": up, "down": weights.take(f"{prefix}{module}.output_linear.weight")}
            return {f"ffn_{part}{suffix}.weight": tensor for part, tensor in parts.items()}

        tensors = super().layer_tensors(weights, prefix, layer) | self.mixer(weights, prefix, layer)
        if "expert_count" not in self.keys:
            return tensors | feed_forward("shared_mlp", "")
        tensors |= weights.modules(prefix, {"block_sparse_moe.router.layer": "ffn_gate_inp"})
        tensors |= feed_forward("block_sparse_moe", "_exps")
        if "expert_shared_feed_forward_length" in self.keys:
            tensors |= feed_forward("shared_mlp", "_shexp")
        return tensors

    def mixer(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        return weights.modules(prefix, ATTENTION)


class GraniteHybrid(GraniteMoe):
    name = "granitehybrid"
    defaults = {**GraniteMoe.defaults, "shared_intermediate_size": 1024, "mamba_n_groups": 1, "mamba_d_conv": 4}
    fixed = {"mamba_proj_bias": False, "mamba_conv_bias": True}

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        if "ssm.state_size" not in self.keys:  # Granite 4.0 without its H
            self.name = "granitemoe" if "expert_count" in self.keys else "granite"

    def own_keys(self) -> Keys:
        settings, keys = self.settings, super().own_keys()
        listed = settings.get("layer_types") or ["mamba"] * len(self.layers)
        attends = [kind in _ATTENDING for kind in self.one_a_layer("layer_types", listed, *_ATTENDING, *_RECURRENT)]
        keys["rope.scaling.finetuned"] = settings.get("position_embedding_type") == "rope"
        if all(attends):
            return keys
        low, high = settings.get("time_step_limit", (0, inf))
        require("time_step_limit", (low, inf if high == {"__float__": "Infinity"} else high), (0, inf))
        return keys | {
            "attention.head_count_kv": [keys["attention.head_count_kv"] if each else 0 for each in attends],
            "ssm.conv_kernel": settings["mamba_d_conv"],
            "ssm.state_size": settings["mamba_d_state"],
            "ssm.group_count": settings["mamba_n_groups"],
            "ssm.time_step_rank": settings["mamba_n_heads"],
            "ssm.inner_size": settings["mamba_expand"] * settings["hidden_size"],
        }

    def mixer(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        keys = self.keys
        if "ssm.state_size" not in keys or keys["attention.head_count_kv"][layer]:
            return super().mixer(weights, prefix, layer)
        prefix, heads, groups = f"{prefix}mamba.", keys["ssm.time_step_rank"], keys["ssm.group_count"]
        return weights.modules(prefix, {"in_proj": "ssm_in", "out_proj": "ssm_out"}) | {
            "ssm_conv1d.weight": weights.take(f"{prefix}conv1d.weight").as_taps(),
            "ssm_conv1d.bias": weights.take(f"{prefix}conv1d.bias"),
            "ssm_dt.bias": weights.take(f"{prefix}dt_bias"),
            "ssm_a": weights.take(f"{prefix}A_log").mapped(lambda logs: -np.exp(logs)).reshaped(heads, 1),
            "ssm_d": weights.take(f"{prefix}D").reshaped(heads, 1),
            "ssm_norm.weight": weights.take(f"{prefix}norm.weight").reshaped(groups, keys["ssm.inner_size"] // groups),
        }

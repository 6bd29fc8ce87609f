"""Qwen3.5, in which most layers are gated delta nets."""

import numpy as np
from numpy.typing import NDArray

from webgguf.convert.architectures.decoder import ATTENTION, FFN, QK_NORMS, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import FULL, period_of, require
from webgguf.convert.weights import Tensor, Weights

_RECURRENT = "linear_attention"
_NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "post_attention_norm"}


class Qwen35(Decoder):
    name = "qwen35"
    defaults = {
        **Decoder.defaults,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "full_attention_interval": 4,
    }
    fixed = {"attention_bias": False}
    partial_rope = True
    layer_modules = FFN | _NORMS

    def own_keys(self) -> Keys:
        settings = self.settings
        interval, width = settings["full_attention_interval"], settings["linear_key_head_dim"]
        key_heads, value_heads = settings["linear_num_key_heads"], settings["linear_num_value_heads"]
        require("linear_value_head_dim", settings["linear_value_head_dim"], width)
        if value_heads % key_heads:
            raise ValueError(f"linear_num_value_heads is {value_heads}, no multiple of the {key_heads} key heads")
        recurrent = [kind == _RECURRENT for kind in self.layer_types(_RECURRENT, FULL, interval)]
        return super().own_keys() | {
            "rope.dimension_sections": [*self.rope.settings["mrope_section"], 0, 0, 0][:4],
            "attention.recurrent_layers": recurrent,
            "full_attention_interval": period_of(recurrent) or interval,
            "ssm.conv_kernel": settings["linear_conv_kernel_dim"],
            "ssm.state_size": width,
            "ssm.group_count": key_heads,
            "ssm.time_step_rank": value_heads,
            "ssm.inner_size": value_heads * width,
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        shared = super().layer_tensors(weights, prefix, layer)
        if self.keys["attention.recurrent_layers"][layer]:
            return shared | self._delta_net(weights, f"{prefix}linear_attn.")
        return shared | weights.modules(prefix, ATTENTION | QK_NORMS)

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        centred_on_zero = name.endswith("norm.weight") and not name.endswith("ssm_norm.weight")
        return tensor.mapped(lambda weight: weight + 1) if centred_on_zero else tensor

    def _delta_net(self, weights: Weights, prefix: str) -> Tensors:
        width = self.keys["ssm.state_size"]
        heads, values = self._value_order(1), self._value_order(width)
        before_values = 2 * self.keys["ssm.group_count"] * width
        channels = np.concatenate([np.arange(before_values), before_values + values])
        return {
            "attn_qkv.weight": weights.take(f"{prefix}in_proj_qkv.weight").reordered(channels),
            "attn_gate.weight": weights.take(f"{prefix}in_proj_z.weight").reordered(values),
            "ssm_beta.weight": weights.take(f"{prefix}in_proj_b.weight").reordered(heads),
            "ssm_alpha.weight": weights.take(f"{prefix}in_proj_a.weight").reordered(heads),
            "ssm_conv1d.weight": weights.take(f"{prefix}conv1d.weight").as_taps().reordered(channels),
            "ssm_dt.bias": weights.take(f"{prefix}dt_bias").reordered(heads),
            "ssm_a": weights.take(f"{prefix}A_log").reordered(heads).mapped(lambda logs: -np.exp(logs)),
            "ssm_norm.weight": weights.take(f"{prefix}norm.weight"),
            "ssm_out.weight": weights.take(f"{prefix}out_proj.weight").reordered(values, axis=-1),
        }

    def _value_order(self, width: int) -> NDArray[np.intp]:
        """In the checkpoint a key head's value heads are neighbours. In GGUF, value heads take key heads in turn."""
        channels = np.arange(self.keys["ssm.time_step_rank"] * width)
        return channels.reshape(self.keys["ssm.group_count"], -1, width).swapaxes(0, 1).ravel()


class Qwen35Moe(Qwen35):
    name = "qwen35moe"
    defaults = {**Qwen35.defaults, "num_key_value_heads": 2}
    layer_modules = {
        **_NORMS,
        **{f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
        "mlp.gate": "ffn_gate_inp",
        "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    }

    def own_keys(self) -> Keys:
        settings = self.settings
        settings.setdefault("intermediate_size", None)  # no layer is dense
        return super().own_keys() | {
            "expert_count": settings["num_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_feed_forward_length": settings["moe_intermediate_size"],
            "expert_shared_feed_forward_length": settings["shared_expert_intermediate_size"],
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        experts = weights.experts(f"{prefix}mlp.experts.", self.keys["expert_count"])
        return super().layer_tensors(weights, prefix, layer) | experts

"""Qwen2 and Qwen3, dense and with experts."""

from webgguf.convert.architectures.decoder import ATTENTION, FFN, NORMS, QK_NORMS, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import require
from webgguf.convert.weights import Weights


class Qwen2(Decoder):
    name = "qwen2"
    defaults = {**Decoder.defaults, "num_key_value_heads": 32}


class Qwen3(Decoder):
    name = "qwen3"
    defaults = {**Qwen2.defaults, "head_dim": 128}
    layer_modules = NORMS | ATTENTION | FFN | QK_NORMS


class Qwen3Moe(Decoder):
    name = "qwen3moe"
    defaults = {**Decoder.defaults, "num_key_value_heads": 4, "norm_topk_prob": False}
    fixed = {"attention_bias": False, "decoder_sparse_step": 1, "mlp_only_layers": []}
    layer_modules = NORMS | ATTENTION | QK_NORMS | {"mlp.gate": "ffn_gate_inp"}

    def own_keys(self) -> Keys:
        settings = self.settings
        require("norm_topk_prob", settings.get("norm_topk_prob"), True)  # Readers always divide by the sum.
        return super().own_keys() | {
            "expert_count": settings.get("num_local_experts") or settings["num_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_feed_forward_length": settings["moe_intermediate_size"],
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        experts = weights.experts(f"{prefix}mlp.experts.", self.keys["expert_count"])
        return super().layer_tensors(weights, prefix, layer) | experts

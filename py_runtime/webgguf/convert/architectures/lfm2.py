"""LFM2, in which most layers are short convolutions."""

from webgguf.convert.architectures.decoder import Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import FULL
from webgguf.convert.checkpoint import Json
from webgguf.convert.weights import Weights

_ATTENTION = {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"} | {
    "self_attn.out_proj": "attn_output",
    "self_attn.q_layernorm": "attn_q_norm",
    "self_attn.k_layernorm": "attn_k_norm",
}
_FFN = {"w1": "ffn_gate", "w3": "ffn_up", "w2": "ffn_down"}
_SIGMOID = 2  # as a value of expert_gating_func
_CONVOLUTION = {"conv.in_proj": "shortconv.in_proj", "conv.out_proj": "shortconv.out_proj"}
# LFM2's own names for settings, which win over the usual ones.
_ALIASES = {"block_ff_dim": "intermediate_size", "tie_embedding": "tie_word_embeddings"}


class Lfm2(Decoder):
    name = "lfm2"
    defaults = {
        "num_key_value_heads": 8,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "conv_L_cache": 3,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    }
    fixed = {"conv_bias": False}
    outer_modules = {"model.embed_tokens": "token_embd", "model.embedding_norm": "token_embd_norm"}
    layer_modules = {"operator_norm": "attn_norm", "ffn_norm": "ffn_norm"}

    def __init__(self, config: Json) -> None:
        aliased = {usual: config[own] for own, usual in _ALIASES.items() if own in config}
        super().__init__(config | aliased | {"rms_norm_eps": config.get("norm_eps", 1e-5)})

    def own_keys(self) -> Keys:
        settings, keys = self.settings, super().own_keys()
        attending = settings.get("full_attn_idxs", self.layers)
        kinds = settings.get("layer_types") or [FULL if layer in attending else "conv" for layer in self.layers]
        kinds = self.one_a_layer("layer_types", kinds, "conv", FULL)
        return keys | {
            "feed_forward_length": self._ffn_width(),
            "attention.head_count_kv": [keys["attention.head_count_kv"] if kind == FULL else 0 for kind in kinds],
            "shortconv.l_cache": settings["conv_L_cache"],
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        shared = super().layer_tensors(weights, prefix, layer) | self._ffn(weights, f"{prefix}feed_forward.", layer)
        if self.keys["attention.head_count_kv"][layer]:
            return shared | weights.modules(prefix, _ATTENTION)
        taps = weights.take(f"{prefix}conv.conv.weight").as_taps()
        return shared | weights.modules(prefix, _CONVOLUTION) | {"shortconv.conv.weight": taps}

    def _ffn(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        return weights.modules(prefix, _FFN)

    def _ffn_width(self) -> int:
        settings = self.settings
        width: int = settings["intermediate_size"]
        if settings.get("block_auto_adjust_ff_dim"):
            width = 2 * width // 3
            if "block_ffn_dim_multiplier" in settings:
                width = int(width * settings["block_ffn_dim_multiplier"])
                width += -width % settings["block_multiple_of"]
        return width


class Lfm2Moe(Lfm2):
    name = "lfm2moe"
    defaults = {**Lfm2.defaults, "block_auto_adjust_ff_dim": False, "num_dense_layers": 2}
    fixed = {**Lfm2.fixed, "use_expert_bias": True, "norm_topk_prob": True, "routed_scaling_factor": 1}

    def own_keys(self) -> Keys:
        settings = self.settings
        return super().own_keys() | {
            "expert_count": settings["num_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_feed_forward_length": settings["moe_intermediate_size"],
            "expert_gating_func": _SIGMOID,
            "leading_dense_block_count": settings["num_dense_layers"],
        }

    def _ffn(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        if layer < self.keys["leading_dense_block_count"]:
            return super()._ffn(weights, prefix, layer)
        router = weights.parameters(prefix, {"gate.weight": "ffn_gate_inp.weight", "expert_bias": "exp_probs_b.bias"})
        return router | weights.experts(f"{prefix}experts.", self.keys["expert_count"])

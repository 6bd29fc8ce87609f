"""DeepSeek-V4: hyper-connections, compressed attention, and experts chosen by score or by token."""

import re

from webgguf.convert.architectures.decoder import NORMS, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.rope import Rope
from webgguf.convert.architectures.settings import SLIDING, require
from webgguf.convert.checkpoint import Json
from webgguf.convert.scaled import FP8_TILE
from webgguf.convert.weights import Weights

_RATES = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
_RATIOS = {SLIDING: 0} | _RATES
_INDEXED_RATIO = 4
_SQRT_SOFTPLUS = 4
_MIXER_PARTS = ("fn", "base", "scale")
_COMPRESSOR = {"kv_proj": "kv", "gate_proj": "gate", "kv_norm": "norm"}
_INDEXER = {"q_b_proj": "indexer.attn_q_b", "scorer.weights_proj": "indexer.proj"}
# From DeepSeek's names, which transformers also saves in part, to those of its modules. The order matters.
_RENAMES = {
    r"^head\.": "lm_head.",
    r"^(?!model\.|lm_head\.)": "model.",
    r"\.embed\.": ".embed_tokens.",
    r"\.hc_head_": ".hc_head.hc_",
    r"\.hc_(attn|ffn)_": r".\1_hc.",
    r"\.attn_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.attn\.indexer\.(compressor\.)?": ".attn.compressor.indexer.",
    r"\.indexer\.weights_proj\.": ".indexer.scorer.weights_proj.",
    r"\.attn\.": ".self_attn.",
    r"\.ffn\.": ".mlp.",
    r"(?<!model)\.norm\.": ".kv_norm.",
    r"\.q_norm\.": ".q_a_norm.",
    r"\.w(q_a|q_b|o_a|o_b|kv|gate)\.": r".\1_proj.",
    r"\.w1\.": ".gate_proj.",
    r"\.w2\.": ".down_proj.",
    r"\.w3\.": ".up_proj.",
    r"\.attn_sink$": ".sinks",
    r"\.ape$": ".position_bias",
    r"\.gate\.bias$": ".gate.e_score_correction_bias",
}


class DeepSeek4(Decoder):
    name = "deepseek4"
    defaults = {**Decoder.defaults, "num_key_value_heads": 1, "compress_rope_theta": 160000.0, "num_hash_layers": 3}
    fixed = {
        "num_key_value_heads": 1,
        "n_shared_experts": 1,
        "hc_mult": 4,
        "scoring_func": "sqrtsoftplus",
        "norm_topk_prob": True,
        "mlp_bias": False,
        "tie_word_embeddings": False,
        "compress_rates": _RATES,
        "compress_rate_csa": 4,
        "compress_rate_hca": 128,
    }
    rope_kinds = ("default", "yarn")
    partial_rope = True
    layer_modules = NORMS | {
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_a_norm": "attn_q_a_norm",
        "self_attn.q_b_proj": "attn_q_b",
        "self_attn.kv_proj": "attn_kv",
        "self_attn.kv_norm": "attn_kv_a_norm",
        "self_attn.o_a_proj": "attn_output_a",
        "self_attn.o_b_proj": "attn_output_b",
        "mlp.gate": "ffn_gate_inp",
        **{f"mlp.shared_experts.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    }

    def __init__(self, config: Json) -> None:
        super().__init__(config | {"intermediate_size": config["moe_intermediate_size"]})

    def check_quantisation(self, quantisation: Json) -> None:
        """The model is published only in FP8, with its experts in FP4."""
        require("quant_method", quantisation.get("quant_method"), "fp8")
        require("weight_block_size", quantisation.get("weight_block_size", [FP8_TILE] * 2), [FP8_TILE] * 2)

    def read_rope(self) -> Rope:
        """The rope of the compressed layers, which alone is scaled."""
        settings = self.settings
        parameters = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
        flat = {"attention_factor": 1} | parameters | {"rope_theta": settings["compress_rope_theta"]}
        return Rope(settings, parameters.get("compress", flat))

    def own_keys(self) -> Keys:
        settings = self.settings
        plain_rope = Rope(settings, settings.get("rope_parameters", {}).get("main", {}))
        require("rope scaling in sliding layers", plain_rope.kind, "default")
        if self.rope.kind == "yarn":
            require("YaRN's attention_factor", self.rope.settings.get("attention_factor"), 1)
        fraction = self.rope.settings.get("partial_rotary_factor")
        limits = [float(settings["swiglu_limit"])] * len(self.layers)
        return super().own_keys() | {
            "feed_forward_length": None,
            "embedding_length_out": 4 * settings["hidden_size"],
            "rope.dimension_count": int(self.head_width * fraction) if fraction else settings["qk_rope_head_dim"],
            "rope.freq_base": plain_rope.base,
            "rope.scaling.attn_factor": None,  # In this architecture, readers give YaRN no magnitude.
            "attention.compress_rope_freq_base": self.rope.base,
            "attention.compress_ratios": self._ratios(),
            "attention.sliding_window": settings["sliding_window"],
            "attention.q_lora_rank": settings["q_lora_rank"],
            "attention.output_group_count": settings["o_groups"],
            "attention.output_lora_rank": settings["o_lora_rank"],
            "attention.indexer.head_count": settings["index_n_heads"],
            "attention.indexer.key_length": settings["index_head_dim"],
            "attention.indexer.top_k": settings["index_topk"],
            "hyper_connection.count": 4,
            "hyper_connection.sinkhorn_iterations": settings["hc_sinkhorn_iters"],
            "hyper_connection.epsilon": float(settings["hc_eps"]),
            "hash_layer_count": self._hash_layer_count(),
            "expert_count": settings["n_routed_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_shared_count": 1,
            "expert_feed_forward_length": settings["moe_intermediate_size"],
            "expert_gating_func": _SQRT_SOFTPLUS,
            "expert_weights_norm": True,
            "expert_weights_scale": float(settings["routed_scaling_factor"]),
            "swiglu_clamp_exp": limits,
            "swiglu_clamp_shexp": limits,
        }

    def renamed(self, name: str) -> str:
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        return name

    def outer_tensors(self, weights: Weights) -> Tensors:
        return super().outer_tensors(weights) | _mixer(weights, "model.hc_head.hc_", "output_hc")

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        tensors = super().layer_tensors(weights, prefix, layer)
        tensors |= _mixer(weights, f"{prefix}attn_hc.", "hc_attn") | _mixer(weights, f"{prefix}ffn_hc.", "hc_ffn")
        tensors["attn_sinks.weight"] = weights.take(f"{prefix}self_attn.sinks")
        if ratio := self.keys["attention.compress_ratios"][layer]:
            tensors |= _compressor(weights, f"{prefix}self_attn.compressor.", "attn_compressor")
        if ratio == _INDEXED_RATIO:
            indexer = f"{prefix}self_attn.compressor.indexer."
            tensors |= _compressor(weights, indexer, "indexer_compressor") | weights.modules(indexer, _INDEXER)
        bias = f"{prefix}mlp.gate.e_score_correction_bias"
        if layer < self.keys["hash_layer_count"]:
            tensors["ffn_gate_tid2eid.weight"] = weights.take_ids(f"{prefix}mlp.gate.tid2eid")
            weights.discard(bias)
        else:
            tensors["exp_probs_b.bias"] = weights.take(bias)
        return tensors | weights.experts(f"{prefix}mlp.experts.", self.keys["expert_count"])

    def _ratios(self) -> list[int]:
        """Either list may go on into the draft layers."""
        count = len(self.layers)
        if kinds := self.settings.get("layer_types"):
            return [_RATIOS[kind] for kind in self.one_a_layer("layer_types", kinds[:count], *_RATIOS)]
        return self.one_a_layer("compress_ratios", self.settings["compress_ratios"][:count], *_RATIOS.values())

    def _hash_layer_count(self) -> int:
        if "mlp_layer_types" not in self.settings:
            return int(min(self.settings["num_hash_layers"], len(self.layers)))
        kinds: list[str] = self.settings["mlp_layer_types"][: len(self.layers)]
        count = kinds.count("hash_moe")
        require("mlp_layer_types", kinds, ["hash_moe"] * count + ["moe"] * (len(self.layers) - count))
        return count


def _mixer(weights: Weights, prefix: str, name: str) -> Tensors:
    return weights.parameters(prefix, {part: f"{name}_{part}.weight" for part in _MIXER_PARTS})


def _compressor(weights: Weights, prefix: str, name: str) -> Tensors:
    modules = {theirs: f"{name}_{ours}" for theirs, ours in _COMPRESSOR.items()}
    return weights.modules(prefix, modules) | {f"{name}_ape.weight": weights.take(f"{prefix}position_bias")}

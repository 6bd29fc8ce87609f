"""Gemma 4, with its per-layer inputs, shared caches and experts."""

from webgguf.convert.architectures.decoder import ATTENTION, FFN, QK_NORMS, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.gemma3 import PERIOD, SANDWICH_NORMS, Gemma3, sliding_rope_base
from webgguf.convert.architectures.rope import Rope
from webgguf.convert.architectures.settings import FULL, SLIDING, require
from webgguf.convert.weights import Weights
from webgguf.errors import UnsupportedError

_INPUT_TABLES = {
    "model.embed_tokens_per_layer": "per_layer_token_embd",
    "model.per_layer_model_projection": "per_layer_model_proj",
    "model.per_layer_projection_norm": "per_layer_proj_norm",
}
_INPUT_MODULES = {
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
}
_EXPERT_MODULES = {
    "router.proj": "ffn_gate_inp",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
}
_EXPERT_SCALES = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}


class Gemma4(Decoder):
    name = "gemma4"
    defaults = {
        **Gemma3.defaults,
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "sliding_window": 512,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 262144,
    }
    # "vision" looks ahead only within a picture.
    fixed = {"attention_bias": False, "use_bidirectional_attention": "vision"}
    activation = Gemma3.activation
    rope_kinds = ("proportional",)
    partial_rope = True
    layer_modules = SANDWICH_NORMS | ATTENTION | QK_NORMS | FFN

    def read_rope(self) -> Rope:
        usual = {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
        return Rope(self.settings, self.settings.get("rope_parameters", usual)[FULL])

    def own_keys(self) -> Keys:
        settings, keys = self.settings, super().own_keys()
        # transformers makes the last layer global, whatever the config says.
        slides = [kind == SLIDING for kind in self.layer_types(SLIDING, FULL, PERIOD)[:-1]] + [False]
        shared, input_width = settings.get("num_kv_shared_layers", 0), settings.get("hidden_size_per_layer_input", 0)
        owners = len(slides) - shared
        if shared and (owners < 2 or slides[owners - 2 : owners] != [True, False]):
            raise UnsupportedError(
                f"cannot convert num_kv_shared_layers {shared}: they must follow a sliding layer and then a global one"
            )
        if input_width:
            require("vocab_size_per_layer_input", settings["vocab_size_per_layer_input"], settings["vocab_size"])
        if settings.get("use_double_wide_mlp"):
            keys["feed_forward_length"] = [keys["feed_forward_length"] << (layer >= owners) for layer in self.layers]
        if settings.get("enable_moe_block"):
            keys["expert_count"], keys["expert_used_count"] = settings["num_experts"], settings["top_k_experts"]
            keys["expert_feed_forward_length"] = settings["moe_intermediate_size"]
        kv_heads = keys["attention.head_count_kv"]
        global_width, global_kv_heads = self._global_heads(slides, kv_heads)
        if global_kv_heads != kv_heads:
            keys["attention.head_count_kv"] = [kv_heads if sliding else global_kv_heads for sliding in slides]
        for key in "attention.key_length", "attention.value_length", "rope.dimension_count":
            keys[key], keys[f"{key}_swa"] = global_width, self.head_width
        return keys | {
            "rope.freq_base_swa": sliding_rope_base(settings),
            "attention.sliding_window": settings["sliding_window"],
            "attention.sliding_window_pattern": slides,
            "attention.shared_kv_layers": shared,
            "embedding_length_per_layer_input": input_width,
            # Zero is no cap. Without the key, readers would cap at 30.
            "final_logit_softcapping": float(settings.get("final_logit_softcapping", 0)),
        }

    def outer_tensors(self, weights: Weights) -> Tensors:
        tables = _INPUT_TABLES if self.keys["embedding_length_per_layer_input"] else {}
        return super().outer_tensors(weights) | weights.modules("", tables)

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        modules = dict(self.layer_modules)
        if layer >= len(self.layers) - self.keys["attention.shared_kv_layers"]:
            for unused in "self_attn.k_proj", "self_attn.v_proj", "self_attn.k_norm":
                del modules[unused]
                weights.discard(f"{prefix}{unused}.weight")  # The published checkpoints hold them all the same.
        elif self.settings.get("attention_k_eq_v") and not self.keys["attention.sliding_window_pattern"][layer]:
            del modules["self_attn.v_proj"]
        if self.keys["embedding_length_per_layer_input"]:
            modules |= _INPUT_MODULES
        tensors = weights.modules(prefix, modules) | {
            "layer_output_scale.weight": weights.take(f"{prefix}layer_scalar")
        }
        if "expert_count" in self.keys:
            tensors |= weights.modules(prefix, _EXPERT_MODULES) | weights.parameters(prefix, _EXPERT_SCALES)
            tensors |= weights.experts(f"{prefix}experts.", self.keys["expert_count"], keep_fused=True)
        return tensors

    def _global_heads(self, slides: list[bool], kv_heads: int) -> tuple[int, int]:
        """The head width and KV head count of the global layers."""
        settings = self.settings
        if "per_layer_config" not in settings:
            own_count = settings.get("attention_k_eq_v") and settings.get("num_global_key_value_heads")
            return settings["global_head_dim"], own_count or kv_heads
        overrides = {int(layer): changes for layer, changes in settings["per_layer_config"].items()}
        usual = {"head_dim": self.head_width, "num_key_value_heads": kv_heads}
        last = {key: overrides.get(self.layers[-1], {}).get(key, value) for key, value in usual.items()}
        for layer, sliding in enumerate(slides):
            require(f"per_layer_config of layer {layer}", usual | overrides.get(layer, {}), usual if sliding else last)
        return last["head_dim"], last["num_key_value_heads"]

"""Gemma 3."""

from webgguf.convert.architectures.decoder import ATTENTION, FFN, QK_NORMS, Decoder
from webgguf.convert.architectures.family import Keys
from webgguf.convert.architectures.rope import Rope
from webgguf.convert.architectures.settings import FULL, SLIDING, period_of, require
from webgguf.convert.checkpoint import Json
from webgguf.convert.weights import Tensor

SANDWICH_NORMS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
PERIOD = 6
_LAYERS_OF_27B = 62


class Gemma3(Decoder):
    name = "gemma3"
    # The published multimodal configs list only what differs from these.
    defaults = {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "tie_word_embeddings": True,
    }
    fixed = {"attention_bias": False, "attn_logit_softcapping": None, "use_bidirectional_attention": False}
    activation = "gelu_pytorch_tanh"
    rope_kinds = ("default", "linear")
    layer_modules = SANDWICH_NORMS | ATTENTION | QK_NORMS | FFN

    def read_rope(self) -> Rope:
        parameters = self.settings.get("rope_parameters", {}).get(FULL) or {}
        return Rope(self.settings, parameters | self.settings.get("rope_scaling", {}))

    def own_keys(self) -> Keys:
        settings = self.settings
        # No key holds the scale of scores. Readers tell the one model that differs by its depth.
        is_27b = len(self.layers) == _LAYERS_OF_27B
        scalar = settings["hidden_size"] // settings["num_attention_heads"] if is_27b else self.head_width
        require("query_pre_attn_scalar", settings["query_pre_attn_scalar"], scalar)

        kinds = self.layer_types(SLIDING, FULL, settings.get("sliding_window_pattern", PERIOD))
        slides = [kind == SLIDING for kind in kinds]
        pattern = period_of(slides) or slides
        cap = settings.get("final_logit_softcapping")
        return super().own_keys() | {
            "rope.freq_base_swa": sliding_rope_base(settings),
            "attention.sliding_window": settings["sliding_window"] if any(slides) else None,
            "attention.sliding_window_pattern": pattern if any(slides) and pattern != PERIOD else None,
            "final_logit_softcapping": float(cap) if cap else None,
        }

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.mapped(lambda weight: weight + 1) if name.endswith("norm.weight") else tensor


class EmbeddingGemma(Gemma3):
    """Its window is centred on a token, and config.json and GGUF both give the whole width."""

    name = "gemma-embedding"
    embeds = True
    defaults = {**Gemma3.defaults, "use_bidirectional_attention": False}
    fixed = {**Gemma3.fixed, "use_bidirectional_attention": True}

    def own_keys(self) -> Keys:
        require("query_pre_attn_scalar", self.settings["query_pre_attn_scalar"], self.head_width)
        window = self.settings["sliding_window"]
        return super().own_keys() | {"attention.causal": False, "attention.sliding_window": window}


def sliding_rope_base(settings: Json) -> float:
    parameters = settings.get("rope_parameters", {}).get(SLIDING) or {}
    rope = Rope(settings | {"rope_theta": settings["rope_local_base_freq"]}, parameters)
    require("rope scaling in sliding layers", rope.kind, "default")
    require("partial_rotary_factor in sliding layers", rope.fraction, 1)
    return rope.base

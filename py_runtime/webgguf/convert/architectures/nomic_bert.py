"""Nomic BERT: BERT with rope and gated feed-forward layers."""

import re

from webgguf.convert.architectures.encoder import Encoder, plain_rope_base
from webgguf.convert.architectures.family import Keys
from webgguf.convert.checkpoint import Json

# The published configs are older than transformers' own class, and have GPT-2's names.
_OLDER_SETTINGS = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_inner": "intermediate_size",
    "layer_norm_epsilon": "layer_norm_eps",
    "max_trained_positions": "max_position_embeddings",
}


class NomicBert(Encoder):
    name = "nomic-bert"
    defaults = {"layer_norm_eps": 1e-12, "type_vocab_size": 2, "max_position_embeddings": 2048, "rotary_emb_base": 1000}
    fixed = {
        **dict.fromkeys(("causal", "prenorm", "use_rms_norm", "rotary_emb_interleaved"), False),
        **dict.fromkeys(("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
        "moe_every_n_layers": 0,
        "activation_function": "swiglu",
        "rotary_emb_fraction": 1,
        "rotary_emb_scale_base": None,
    }
    activation = "silu"
    unused = re.compile(r"pooler\.|.*\.inv_freq$")
    layer_prefix = "encoder.layers"
    outer_modules = {
        "embeddings.word_embeddings": "token_embd",
        "embeddings.token_type_embeddings": "token_types",
        "emb_ln": "token_embd_norm",
    }
    layer_modules = {
        "attn.Wqkv": "attn_qkv",
        "attn.out_proj": "attn_output",
        "norm1": "attn_output_norm",
        "mlp.fc11": "ffn_up",
        "mlp.fc12": "ffn_gate",
        "mlp.fc2": "ffn_down",
        "norm2": "layer_output_norm",
    }

    def __init__(self, config: Json) -> None:
        super().__init__({new: config[old] for old, new in _OLDER_SETTINGS.items() if old in config} | config)

    def own_keys(self) -> Keys:
        settings = self.settings
        return super().own_keys() | {
            "attention.layer_norm_epsilon": float(settings["layer_norm_eps"]),
            "rope.freq_base": plain_rope_base(settings.get("rope_parameters"), settings["rotary_emb_base"]),
        }

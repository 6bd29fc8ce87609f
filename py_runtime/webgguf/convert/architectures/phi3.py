"""Phi-3 and Phi-4, whose projections are stored fused."""

from webgguf.convert.architectures.decoder import NORMS, Decoder
from webgguf.convert.architectures.family import Keys
from webgguf.convert.architectures.rope import Rope


class Phi3(Decoder):
    name = "phi3"
    defaults = {**Decoder.defaults, "rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}
    rope_kinds = ("default", "longrope")
    partial_rope = True
    layer_modules = NORMS | {
        "self_attn.qkv_proj": "attn_qkv",
        "self_attn.o_proj": "attn_output",
        "mlp.gate_up_proj": "ffn_up",
        "mlp.down_proj": "ffn_down",
    }

    def read_rope(self) -> Rope:
        rope = super().read_rope()
        if rope.kind in ("su", "yarn"):  # What the first Phi-3 checkpoints called it.
            rope.kind = "longrope"
        return rope

    def own_keys(self) -> Keys:
        return super().own_keys() | {
            "rope.scaling.original_context_length": self.rope.original_context,
            "attention.sliding_window": self.settings.get("sliding_window", 0),
        }

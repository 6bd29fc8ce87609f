"""gpt-oss, from a checkpoint in floats. Its experts' matrices are transposed, with gate and up in alternate columns."""

from dataclasses import replace

from webgguf.convert.architectures.decoder import ATTENTION, Decoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import FULL, SLIDING, require
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import FormatError


class GptOss(Decoder):
    name = "gpt-oss"
    defaults = {"rms_norm_eps": 1e-5, "rope_theta": 150000.0, "num_key_value_heads": 8, "head_dim": 64}
    fixed = {"attention_bias": True, "swiglu_limit": 7, "swiglu_alpha": 1.702}
    layer_modules = ATTENTION | {
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "post_attention_norm",
        "mlp.router": "ffn_gate_inp",
    }

    def own_keys(self) -> Keys:
        settings = self.settings
        require("layer_types", self.layer_types(SLIDING, FULL, 2), [(SLIDING, FULL)[i % 2] for i in self.layers])
        return super().own_keys() | {
            "attention.sliding_window": settings["sliding_window"],
            "expert_count": settings["num_local_experts"],
            "expert_used_count": settings["num_experts_per_tok"],
            "expert_feed_forward_length": settings["intermediate_size"],
        }

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        tensors = super().layer_tensors(weights, prefix, layer)
        tensors["attn_sinks.weight"] = weights.take(f"{prefix}self_attn.sinks")
        for kind, suffix, axes in ("weight", "", 3), ("bias", "_bias", 2):
            fused, down = (weights.take(f"{prefix}mlp.experts.{name}_proj{suffix}") for name in ("gate_up", "down"))
            if len(fused.shape) != axes or len(down.shape) != axes or fused.shape[-1] % 2:
                raise FormatError(f"tensors {fused.source} and {down.source} are not those of a stack of experts")
            for part, tensor in ("gate", _columns(fused, 0)), ("up", _columns(fused, 1)), ("down", down):
                tensors[f"ffn_{part}_exps.{kind}"] = _transposed(tensor) if axes == 3 else tensor
        return tensors


def _columns(fused: Tensor, first: int) -> Tensor:
    return replace(fused.mapped(lambda rows: rows[..., first::2]), shape=(*fused.shape[:-1], fused.shape[-1] // 2))


def _transposed(stack: Tensor) -> Tensor:
    count, rows, columns = stack.shape
    return replace(stack.mapped(lambda matrices: matrices.swapaxes(1, 2)), shape=(count, columns, rows))

"""The plain decoder, from which each family states its differences."""

import re
from collections.abc import Mapping
from typing import ClassVar, TypeVar

from webgguf.convert.architectures.family import Family, Keys, Tensors
from webgguf.convert.architectures.rope import Rope
from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import Json, StoredTensor
from webgguf.convert.weights import Weights

_Kind = TypeVar("_Kind")

# Modules, from the checkpoint's name to GGUF's.
NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
ATTENTION = {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"} | {"self_attn.o_proj": "attn_output"}
QK_NORMS = {"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
FFN = {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}

# Encoders of pictures and sound, draft layers, and the rope table that old checkpoints saved.
_UNUSED = re.compile(
    r"(model\.)?(visual|vision_tower|vision_model|audio_tower|multi_modal_projector|connector|embed_vision|embed_audio"
    r"|mtp)\.|.*\.inv_freq$"
)
_BARE = re.compile(r"^(?=(embed_tokens|layers|norm)\.)")  # as a model with no head saves them
_WRAPPED = re.compile(r"^language_model\.|(?<=^model\.)(language|text)_model\.")


class Decoder(Family):
    defaults = {"rms_norm_eps": 1e-6, "rope_theta": 10000.0}
    activation = "silu"
    rope_kinds: ClassVar[tuple[str, ...]] = ("default", "linear", "yarn")
    partial_rope: ClassVar[bool] = False
    unused = _UNUSED
    layer_prefix = "model.layers"
    outer_modules = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    layer_modules = NORMS | ATTENTION | FFN

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.rope = self.read_rope()
        require("rope scaling", self.rope.kind, *self.rope_kinds)
        if not self.partial_rope:
            require("partial_rotary_factor", self.rope.fraction, 1)
        self._rope_tables = self.rope.tables(self.keys["rope.dimension_count"])

    def tensors(self, stored: Mapping[str, StoredTensor]) -> Tensors:
        return super().tensors(stored) | self._rope_tables

    def read_rope(self) -> Rope:
        return Rope(self.settings, self.settings.get("rope_scaling") or self.settings.get("rope_parameters") or {})

    def own_keys(self) -> Keys:
        settings = self.settings
        return super().own_keys() | {
            "attention.head_count_kv": settings.get("num_key_value_heads", settings["num_attention_heads"]),
            "attention.key_length": self.head_width,
            "attention.value_length": self.head_width,
            "attention.layer_norm_rms_epsilon": float(settings["rms_norm_eps"]),
            **self.rope.keys(int(self.head_width * self.rope.fraction)),
        }

    def renamed(self, name: str) -> str:
        """A stored tensor's name in the bare language model of transformers."""
        return _BARE.sub("model.", _WRAPPED.sub("", name))

    def outer_tensors(self, weights: Weights) -> Tensors:
        tied = (self.embeds or self.settings.get("tie_word_embeddings")) and "lm_head.weight" not in weights.left
        return weights.modules("", {**self.outer_modules, **({} if tied else {"lm_head": "output"})})

    def layer_types(self, usual: str, other: str, period: int) -> list[str]:
        """The kind of each layer. Unless the config lists them, each run of `period` layers ends with `other`."""
        listed = self.settings.get("layer_types")
        kinds: list[str] = listed or [usual if (layer + 1) % period else other for layer in self.layers]
        return self.one_a_layer("layer_types", kinds, usual, other)

    def one_a_layer(self, setting: str, values: list[_Kind], *supported: _Kind) -> list[_Kind]:
        if len(values) != len(self.layers):
            raise ValueError(f"{setting} has {len(values)} entries for {len(self.layers)} layers")
        for value in values:
            require(f"{setting} with", value, *supported)
        return values

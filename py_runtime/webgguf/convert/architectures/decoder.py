"""The plain decoder, from which each family states its differences."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from webgguf.convert.architectures.rope import Rope
from webgguf.convert.architectures.settings import require, text_settings
from webgguf.convert.checkpoint import Json, StoredTensor
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import UnsupportedError

# Keys are less the architecture's prefix, and one whose value is None is not written.
Keys = dict[str, Any]
Tensors = dict[str, Tensor]
_Kind = TypeVar("_Kind")

# Modules, from the checkpoint's name to GGUF's.
NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
ATTENTION = {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"} | {"self_attn.o_proj": "attn_output"}
QK_NORMS = {"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
FFN = {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}

# Encoders of pictures and sound, draft layers, and the rope table that old checkpoints saved.
_UNUSED = re.compile(
    r"(model\.)?(visual|vision_tower|audio_tower|multi_modal_projector|embed_vision|embed_audio|mtp)\.|.*\.inv_freq$"
)
_WRAPPED = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
_MAY_BE_ZERO = ("sliding_window", "shared_kv_layers", "per_layer_input", "softcapping", "hash_layer_count")


class Decoder:
    """A config.json that is known to be convertible."""

    name: ClassVar[str]
    # What transformers assumes for a setting that config.json leaves out.
    defaults: ClassVar[Mapping[str, Any]] = {"rms_norm_eps": 1e-6, "rope_theta": 10000.0}
    # Settings of which GGUF can express one value only.
    fixed: ClassVar[Mapping[str, Any]] = {}
    activation: ClassVar[str] = "silu"
    rope_kinds: ClassVar[tuple[str, ...]] = ("default", "linear", "yarn")
    partial_rope: ClassVar[bool] = False
    outer_modules: ClassVar[Mapping[str, str]] = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    layer_modules: ClassVar[Mapping[str, str]] = NORMS | ATTENTION | FFN

    def __init__(self, config: Json) -> None:
        self.settings = settings = text_settings(config, self.defaults)
        if "quantization_config" in settings:
            self.check_quantisation(settings["quantization_config"])
        for name, value in {"use_sliding_window": False, **self.fixed}.items():
            require(name, settings.get(name, value), value)
        activation = settings.get("hidden_activation", settings.get("hidden_act", self.activation))
        require("activation", activation, self.activation)

        self.layers = range(settings["num_hidden_layers"])
        self.head_width: int = settings.get("head_dim") or settings["hidden_size"] // settings["num_attention_heads"]
        self.rope = self.read_rope()
        require("rope scaling", self.rope.kind, *self.rope_kinds)
        if not self.partial_rope:
            require("partial_rotary_factor", self.rope.fraction, 1)

        # Worked out now, so that a bad setting is found before any weights are read.
        self.keys = {key: _checked(key, value) for key, value in self.own_keys().items() if value is not None}
        self._rope_tables = self.rope.tables(self.keys["rope.dimension_count"])

    def tensors(self, stored: Mapping[str, StoredTensor]) -> Tensors:
        """Every tensor of the GGUF file, by its name there."""
        weights = Weights({self.renamed(name): tensor for name, tensor in stored.items() if not _UNUSED.match(name)})
        tensors = self.outer_tensors(weights)
        for layer in self.layers:
            own = self.layer_tensors(weights, f"model.layers.{layer}.", layer)
            tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in own.items()}
        if weights.left:
            extra = min(tensor.name for tensor in weights.left.values())
            raise UnsupportedError(f"the checkpoint has a tensor that {self.name} does not: {extra}")
        return {name: self.adjusted(name, tensor) for name, tensor in tensors.items()} | self._rope_tables

    def check_quantisation(self, quantisation: Json) -> None:
        method = quantisation.get("quant_method", "an unnamed method")
        raise UnsupportedError(f"the checkpoint is already quantised with {method}; convert the original instead")

    def read_rope(self) -> Rope:
        return Rope(self.settings, self.settings.get("rope_scaling") or self.settings.get("rope_parameters") or {})

    def own_keys(self) -> Keys:
        settings = self.settings
        return {
            "vocab_size": settings["vocab_size"],
            "block_count": settings["num_hidden_layers"],
            "context_length": settings["max_position_embeddings"],
            "embedding_length": settings["hidden_size"],
            "feed_forward_length": settings["intermediate_size"],
            "attention.head_count": settings["num_attention_heads"],
            "attention.head_count_kv": settings.get("num_key_value_heads", settings["num_attention_heads"]),
            "attention.key_length": self.head_width,
            "attention.value_length": self.head_width,
            "attention.layer_norm_rms_epsilon": float(settings["rms_norm_eps"]),
            **self.rope.keys(int(self.head_width * self.rope.fraction)),
        }

    def renamed(self, name: str) -> str:
        """A stored tensor's name in the bare language model of transformers."""
        return _WRAPPED.sub("", name)

    def outer_tensors(self, weights: Weights) -> Tensors:
        tied = self.settings.get("tie_word_embeddings") and "lm_head.weight" not in weights.left
        return weights.modules("", {**self.outer_modules, **({} if tied else {"lm_head": "output"})})

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        return weights.modules(prefix, self.layer_modules)

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor that GGUF calls `name`, with the values that GGUF expects."""
        return tensor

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


def _checked(key: str, value: Any) -> Any:
    """Refuses a number that is out of range, and anything else where a number belongs."""
    if key in ("rope.scaling.type", "expert_weights_norm"):
        return value
    for number in value if isinstance(value, list) else [value]:
        may_be_zero = isinstance(value, list) or key.endswith(_MAY_BE_ZERO)
        is_number = type(number) in (int, float) or (isinstance(value, list) and type(number) is bool)
        if not is_number or not 0 <= number < 1 << 32 or not (number or may_be_zero):
            raise ValueError(f"{key} would be {value!r}")
    return value

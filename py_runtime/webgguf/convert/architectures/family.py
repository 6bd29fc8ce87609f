"""What decoders and encoders share: checked settings, and a stack of layers whose tensors get GGUF's names."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from webgguf.convert.architectures.settings import require, text_settings
from webgguf.convert.checkpoint import Json, StoredTensor
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import UnsupportedError

# Keys are less the architecture's prefix, and one whose value is None is not written.
Keys = dict[str, Any]
Tensors = dict[str, Tensor]

_NOT_NUMBERS = (
    "rope.scaling.type",
    "expert_weights_norm",
    "attention.causal",
    "classifier.output_labels",
    "rope.scaling.finetuned",
    "rope.scaling.yarn_truncate",
)
_MAY_BE_ZERO = (
    "sliding_window",
    "shared_kv_layers",
    "per_layer_input",
    "softcapping",
    "hash_layer_count",
    "dense_block_count",
)


class Family:
    """A config.json that is known to be convertible."""

    name: str
    # What transformers assumes for a setting that config.json leaves out.
    defaults: ClassVar[Mapping[str, Any]]
    # Settings of which GGUF can express one value only.
    fixed: ClassVar[Mapping[str, Any]] = {}
    activation: ClassVar[str]
    # Whether it gives vectors or scores, and no text. A decoder does when sentence-transformers pools it.
    embeds = False
    # The stored tensors that are left out.
    unused: ClassVar[re.Pattern[str]]
    layer_prefix: ClassVar[str]
    # Modules, from the checkpoint's name to GGUF's.
    outer_modules: ClassVar[Mapping[str, str]]
    layer_modules: ClassVar[Mapping[str, str]]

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

    @cached_property
    def keys(self) -> Keys:
        return {key: _checked(key, value) for key, value in self.own_keys().items() if value is not None}

    def tensors(self, stored: Mapping[str, StoredTensor]) -> Tensors:
        """Every tensor of the GGUF file, by its name there."""
        weights = Weights({self.renamed(name): each for name, each in stored.items() if not self.unused.match(name)})
        tensors = self.outer_tensors(weights)
        for layer in self.layers:
            own = self.layer_tensors(weights, f"{self.layer_prefix}.{layer}.", layer)
            tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in own.items()}
        if weights.left:
            extra = min(tensor.name for tensor in weights.left.values())
            raise UnsupportedError(f"the checkpoint has a tensor that {self.name} does not: {extra}")
        return {name: self.adjusted(name, tensor) for name, tensor in tensors.items()}

    def check_quantisation(self, quantisation: Json) -> None:
        method = quantisation.get("quant_method", "an unnamed method")
        raise UnsupportedError(f"the checkpoint is already quantised with {method}; convert the original instead")

    def own_keys(self) -> Keys:
        settings = self.settings
        return {
            "vocab_size": settings["vocab_size"],
            "block_count": settings["num_hidden_layers"],
            "context_length": settings["max_position_embeddings"],
            "embedding_length": settings["hidden_size"],
            "feed_forward_length": settings["intermediate_size"],
            "attention.head_count": settings["num_attention_heads"],
        }

    def renamed(self, name: str) -> str:
        """A stored tensor's name as the tables of modules have it."""
        return name

    def outer_tensors(self, weights: Weights) -> Tensors:
        return weights.modules("", self.outer_modules)

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        return weights.modules(prefix, self.layer_modules)

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor that GGUF calls `name`, with the values that GGUF expects."""
        return tensor


def _checked(key: str, value: Any) -> Any:
    """Refuses a number that is out of range, and anything else where a number belongs."""
    if key in _NOT_NUMBERS:
        return value
    for number in value if isinstance(value, list) else [value]:
        may_be_zero = isinstance(value, list) or key.endswith(_MAY_BE_ZERO)
        is_number = type(number) in (int, float) or (isinstance(value, list) and type(number) is bool)
        if not is_number or not 0 <= number < 1 << 32 or not (number or may_be_zero):
            raise ValueError(f"{key} would be {value!r}")
    return value

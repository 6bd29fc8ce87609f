"""ModernBERT: rope, gated feed-forward layers, and a window in the layers between those that see the whole text."""

import re

from gguf import PoolingType

from webgguf.convert.architectures.encoder import Encoder, plain_rope_base
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.architectures.settings import FULL, SLIDING, require
from webgguf.convert.weights import Weights

_POOLINGS = {"cls": PoolingType.CLS, "mean": PoolingType.MEAN}
_HEAD = {"head.dense": "cls", "head.norm": "cls.norm", "classifier": "cls.output"}


class ModernBert(Encoder):
    name = "modern-bert"
    defaults = {
        "norm_eps": 1e-5,
        "local_attention": 128,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000.0,
        "local_rope_theta": 10000.0,
        "classifier_pooling": "cls",
    }
    fixed = {
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "classifier_activation": "gelu",
        "rope_scaling": None,
    }
    unused = re.compile(r"decoder\.")
    layer_prefix = "layers"
    outer_modules = {
        "embeddings.tok_embeddings": "token_embd",
        "embeddings.norm": "token_embd_norm",
        "final_norm": "output_norm",
    }
    layer_modules = {
        "attn.Wqkv": "attn_qkv",
        "attn.Wo": "attn_output",
        "mlp_norm": "ffn_norm",
        "mlp.Wi": "ffn_up",
        "mlp.Wo": "ffn_down",
    }

    def own_keys(self) -> Keys:
        settings = self.settings
        ropes = settings.get("rope_parameters", {})
        base = plain_rope_base(ropes.get(FULL), settings["global_rope_theta"])
        keys = super().own_keys() | {
            "attention.layer_norm_epsilon": float(settings["norm_eps"]),
            "attention.sliding_window": settings["local_attention"],
            "attention.sliding_window_pattern": self._period(),
            "rope.freq_base": base,
            "rope.freq_base_swa": plain_rope_base(ropes.get(SLIDING), settings.get("local_rope_theta", base)),
        }
        if self.classifies:
            require("classifier_pooling", settings["classifier_pooling"], *_POOLINGS)
            keys["classifier.pooling_type"] = int(_POOLINGS[settings["classifier_pooling"]])
        return keys

    def renamed(self, name: str) -> str:
        return name.removeprefix("model.")

    def outer_tensors(self, weights: Weights) -> Tensors:
        head = weights.modules("", _HEAD) if self.classifies else {}
        weights.discard("head.dense.weight", "head.norm.weight")
        return super().outer_tensors(weights) | head

    def layer_tensors(self, weights: Weights, prefix: str, layer: int) -> Tensors:
        norm = {"attn_norm": "attn_norm"} if layer else {}  # the embedding's norm serves the first layer
        return weights.modules(prefix, {**norm, **self.layer_modules})

    def _period(self) -> int:
        """Each run of this many layers starts with one that has no window."""
        if (kinds := self.settings.get("layer_types")) is None:
            return int(self.settings["global_attn_every_n_layers"])
        period: int = [*kinds, FULL].index(FULL, 1)
        require("layer_types", kinds, [SLIDING if layer % period else FULL for layer in self.layers])
        return period

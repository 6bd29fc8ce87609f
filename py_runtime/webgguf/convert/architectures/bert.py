"""BERT and XLM-RoBERTa, bare or with a head that scores a text."""

import re

from webgguf.convert.architectures.encoder import Encoder
from webgguf.convert.architectures.family import Keys, Tensors
from webgguf.convert.weights import Tensor, Weights

_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Bert(Encoder):
    name = "bert"
    defaults = {"layer_norm_eps": 1e-12, "type_vocab_size": 2, "max_position_embeddings": 512}
    fixed = {"position_embedding_type": "absolute", "is_decoder": False}
    # The heads of pretraining, and tables of indices that old checkpoints saved.
    unused = re.compile(r"(cls|lm_head)\.|.*\.(position_ids|token_type_ids)$")
    layer_prefix = "encoder.layer"
    outer_modules = {
        "embeddings.word_embeddings": "token_embd",
        "embeddings.position_embeddings": "position_embd",
        "embeddings.token_type_embeddings": "token_types",
        "embeddings.LayerNorm": "token_embd_norm",
    }
    layer_modules = {
        "attention.self.query": "attn_q",
        "attention.self.key": "attn_k",
        "attention.self.value": "attn_v",
        "attention.output.dense": "attn_output",
        "attention.output.LayerNorm": "attn_output_norm",
        "intermediate.dense": "ffn_up",
        "output.dense": "ffn_down",
        "output.LayerNorm": "layer_output_norm",
    }
    head_modules = {"pooler.dense": "cls", "classifier": "cls.output"}

    def own_keys(self) -> Keys:
        return super().own_keys() | {"attention.layer_norm_epsilon": float(self.settings["layer_norm_eps"])}

    def renamed(self, name: str) -> str:
        for old, new in _OLD_NAMES.items():
            name = name.replace(old, new)
        return name.removeprefix("bert.").removeprefix("roberta.")

    def outer_tensors(self, weights: Weights) -> Tensors:
        head = weights.modules("", self.head_modules) if self.classifies else {}
        weights.discard("pooler.dense.weight", "pooler.dense.bias")
        return super().outer_tensors(weights) | head


class XlmRoberta(Bert):
    """Its positions count from just past the id of padding, and GGUF drops the rows before that."""

    defaults = {**Bert.defaults, "pad_token_id": 1}
    head_modules = {"classifier.dense": "cls", "classifier.out_proj": "cls.output"}

    @property
    def _first_position(self) -> int:
        return int(self.settings["pad_token_id"]) + 1

    def own_keys(self) -> Keys:
        return super().own_keys() | {"context_length": self.settings["max_position_embeddings"] - self._first_position}

    def adjusted(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.from_row(self._first_position) if name == "position_embd.weight" else tensor

"""The layers of an encoder, whose batch is whole texts end to end. Attention sees one text, and nothing is cached."""

from webgguf.errors import UnsupportedError
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.graph.ops import Function
from webgguf.models.file import ModelFile
from webgguf.models.layers import Layers
from webgguf.models.rope import Rope
from webgguf.models.state import State
from webgguf.step import Row

ACTIVATIONS: dict[str, Function] = {
    "gelu": "gelu_erf_mul",
    "gelu_new": "gelu_mul",
    "gelu_pytorch_tanh": "gelu_mul",
    "silu": "silu_mul",
    "swish": "silu_mul",
    "tanh": "cap",
}


def port(name: str, dtype: str, rows: int, width: int) -> Value:
    return Tensor(name, dtype, (rows, width), "state").whole(row_axis=0)


class EncoderLayers(Layers):
    def __init__(self, graph: Graph, file: ModelFile, norm: str, causal: bool) -> None:
        batch = port("batch", "i32", graph.rows, len(Row._fields))
        super().__init__(graph, file, State(graph.rows, "f32", graph.rows), batch, consecutive=False, norm=norm)
        self.causal = causal
        self.bounds = port("bounds", "i32", graph.rows, 2)  # of each row's text
        self.segments = port("segments", "i32", graph.rows, 1)  # 1 in the second text of a pair

    def layer_norm(self, x: Value, name: str) -> Value:
        weight, bias = self.file.weight(f"{name}.weight", x.width), self.file.optional(f"{name}.bias", x.width)
        return self.graph.layer_norm(x, weight, bias, self.epsilon)

    def dense(self, x: Value, name: str) -> Value:
        """A linear layer whose tensor says how many outputs it has."""
        return self._biased(self.graph.matmul(x, self.file.matrix(f"{name}.weight", x.width)), name)

    def activation(self, key: str, default: str) -> Function:
        if (name := self.file.option(key, default)) not in ACTIVATIONS:
            raise UnsupportedError(f"{self.file.header.name} has the activation {name!r}, not one of {[*ACTIVATIONS]}")
        return ACTIVATIONS[name]

    def self_attend(
        self,
        qkv: list[Value],
        layer: int,
        rope: Rope | None,
        normed: bool = False,
        window: int = 0,
        scale: float = 0.0,
    ) -> Value:
        q, k, v = qkv
        if rope:
            q = self.rope(q, rope, f"blk.{layer}.attn_q_norm" if normed else None)
            k = self.rope(k, rope, f"blk.{layer}.attn_k_norm" if normed else None)
        if window and not self.causal:  # it has a half on each side
            window = window // 2 + 1
        scale = scale or self.head_dim**-0.5
        return self.graph.packed_attention(q, k, v, self.bounds, self.head_dim, scale, self.causal, window)

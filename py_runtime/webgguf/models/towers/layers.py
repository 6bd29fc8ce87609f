"""The layers of a vision tower. A batch is whole tiles end to end, and a row is a patch."""

import math
from collections.abc import Callable

from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.models.encoder_layers import EncoderLayers, port
from webgguf.models.file import ModelFile
from webgguf.step import PATCH_PORTS, Row


class TowerLayers(EncoderLayers):
    def __init__(self, graph: Graph, file: ModelFile) -> None:
        super().__init__(graph, file, norm="layer_norm", causal=False)
        self.axes = [port(name, "i32", graph.rows, len(Row._fields)) for name in PATCH_PORTS]

    def table(self, name: str) -> Value:
        return self.file.as_matrix(name, self.width)

    def patch_embedding(self, patches: Value, name: str = "patch_embd.weight") -> Value:
        return self.graph.matmul(patches, self.file.as_matrix(name, patches.width))

    def blocks(self, x: Value, turn: Callable[[Value], Value] = lambda x: x) -> Value:
        """A plain vision transformer. `turn` gives Q and K their positions."""
        for layer in range(self.count):
            block = f"blk.{layer}"
            q, k, v = self.qkv(self.layer_norm(x, f"{block}.ln1"), layer)
            mixed = self.self_attend([turn(q), turn(k), v], layer, None)
            x = self.add(x, self.linear(mixed, f"{block}.attn_out", self.width))
            up, down = f"{block}.ffn_up", f"{block}.ffn_down"
            if self.file.shape(f"{up}.weight")[-1] != self.width:  # as the first published files have them
                up, down = down, up
            inner = self.graph.map("gelu_mul", self.dense(self.layer_norm(x, f"{block}.ln2"), up))
            x = self.add(x, self.linear(inner, down, self.width))
        return self.layer_norm(x, "post_ln")

    def turns(self, base: float, before: int = 0, after: int = 0) -> Value:
        """A quarter of a head's pairs that turn, between some that do not."""
        pairs = self.head_dim // 4
        speeds = [base ** (-pair / pairs) / math.tau for pair in range(pairs)]
        return self.file.constant(f"turns.{before}.{after}", [0.0] * before + speeds + [0.0] * after)

    def side_by_side(self, hidden: Tensor) -> Value:
        """Each token's patches as one row."""
        width = math.prod(hidden.shape) // self.graph.rows
        return Value(hidden, (self.graph.rows, width), (width, 1), row_axis=0)

    def averaged(self, hidden: Tensor) -> Value:
        """The mean of each token's patches."""
        return self.graph.pool(hidden.whole(), port("pooled_rows", "i32", self.graph.rows, 2))

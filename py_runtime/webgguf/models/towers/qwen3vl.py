"""Qwen3.5: one tile of the picture's own shape, with learned positions and a rope of rows and columns."""

import math

from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.projector import Projector, Taps

LEAST_TOKENS = 64
USUAL_TOKENS = 1024  # a quarter of the usual context; the model itself takes up to 16,384
ROPE_BASE = 10000.0


class Qwen3Vl(Projector):
    decoder = "qwen35"
    usual_merge = 2
    merge_key = "spatial_merge_size"
    resampling = "bicubic"

    @property
    def most_tokens(self) -> int:
        return self.max_tokens or USUAL_TOKENS

    def framing(self, width: int, height: int) -> Framing:
        return [self.tile(self.nearest_size(width, height, min(LEAST_TOKENS, self.most_tokens), self.most_tokens))]

    def position_taps(self, row: int, column: int, rows: int, columns: int) -> Taps:
        learned = math.isqrt(self.file.shape("position_embd.weight")[0])
        down, across = _between(row, rows, learned), _between(column, columns, learned)
        return [(y * learned + x, a * b) for y, a in down for x, b in across]

    def body(self, net: TowerLayers, patches: Value, positions: Value) -> Value:
        def turn(x: Value) -> Value:
            still = net.head_dim // 4
            by_axis = net.turns(ROPE_BASE, after=still), net.turns(ROPE_BASE, before=still)
            for batch, turns in zip(net.axes, by_axis, strict=True):
                x = net.graph.rope(x, batch, turns, None, net.head_dim, adjacent=False)
            return x

        # It was trained on pairs of frames, and a picture is the same frame twice.
        x = net.add(positions, net.add(net.patch_embedding(patches), net.file.weight("patch_embd.bias", net.width)))
        return net.blocks(net.add(x, net.patch_embedding(patches, "patch_embd.weight.1")), turn)

    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        return net.dense(net.graph.map("gelu_erf_mul", net.dense(net.side_by_side(hidden), "mm.0")), "mm.2")


def _between(place: int, size: int, learned: int) -> Taps:
    """Bilinear, with the first and last places on the first and last learned positions."""
    below, part = divmod(place * (learned - 1) / max(1, size - 1), 1)
    return [(int(below), 1 - part), (min(int(below) + 1, learned - 1), part)]

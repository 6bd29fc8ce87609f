"""Gemma 4: one tile that fills a budget of tokens, through layers like the decoder's, with a rope for each axis."""

import math

from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing, Patching
from webgguf.models.image_rows import GEMMA_IMAGE_TOKENS, MOST_GEMMA_IMAGE_TOKENS
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.projector import Projector, Taps

ROPE_BASE = 100.0


class Gemma4(Projector):
    decoder = "gemma4"
    usual_merge = 3
    resampling = "bicubic"

    @property
    def most_tokens(self) -> int:
        return min(self.max_tokens or GEMMA_IMAGE_TOKENS, MOST_GEMMA_IMAGE_TOKENS)

    @property
    def patching(self) -> Patching:
        """The model itself takes pixels from -1 to 1, whatever its file says."""
        return Patching(self.patch, self.merge, self.resampling, (0.5,) * 3, (0.5,) * 3)

    def framing(self, width: int, height: int) -> Framing:
        scale = math.sqrt(self.most_tokens * self.token_side**2 / (width * height))
        sides = (min(max(1, int(scale * side / self.token_side)), self.most_tokens) for side in (width, height))
        columns, rows = sides
        return ["<|image>", self.tile((columns * self.token_side, rows * self.token_side)), "<image|>"]

    def position_taps(self, row: int, column: int, rows: int, columns: int) -> Taps:
        length = self.file.shape("position_embd.weight")[1]
        return [(min(column, length - 1), 1.0), (length + min(row, length - 1), 1.0)]

    def body(self, net: TowerLayers, patches: Value, positions: Value) -> Value:
        x = net.add(positions, net.patch_embedding(patches))
        for layer in range(net.count):
            block = f"blk.{layer}"
            h = net.norm(x, f"{block}.ln1")
            q, k, v = (clipped(net, h, f"{block}.attn_{part}") for part in "qkv")
            q, k = turned(net, q, f"{block}.attn_q_norm"), turned(net, k, f"{block}.attn_k_norm")
            h = net.self_attend([q, k, net.rms(v, net.head_dim)], layer, None, scale=1.0)
            x = net.add(x, net.norm(clipped(net, h, f"{block}.attn_out"), f"{block}.attn_post_norm"))
            h = net.norm(x, f"{block}.ln2")
            h = net.graph.map("gelu_mul", clipped(net, h, f"{block}.ffn_gate"), clipped(net, h, f"{block}.ffn_up"))
            x = net.add(x, net.norm(clipped(net, h, f"{block}.ffn_down"), f"{block}.ffn_post_norm"))
        return x

    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        x = net.with_number("mul", net.averaged(hidden), net.width**0.5)
        if bias := net.file.optional("std_bias", net.width):
            x = net.graph.map("mul", net.graph.map("sub", x, bias), net.file.weight("std_scale", net.width))
        return net.dense(net.rms(x, net.width), "mm.input_projection")


def clipped(net: TowerLayers, x: Value, name: str) -> Value:
    """A linear layer that may bound what goes in and what comes out."""

    def bounded(x: Value, side: str) -> Value:
        if least := net.file.optional(f"{name}.{side}_min", 1):
            x = net.graph.map("max", x, least)
        most = net.file.optional(f"{name}.{side}_max", 1)
        return net.graph.map("min", x, most) if most else x

    return bounded(net.dense(bounded(x, "input"), name), "output")


def turned(net: TowerLayers, x: Value, norm: str) -> Value:
    """The first half of a head turns with the column, and the second with the row."""
    x = net.norm(x, norm, net.head_dim)
    for half, batch in enumerate(reversed(net.axes)):
        x = net.graph.rope(x, batch, net.turns(ROPE_BASE), None, net.head_dim, False, start=half * net.head_dim // 2)
    return x

"""SigLIP, the tower that several families share. It sees squares of one size, unless a subclass says otherwise."""

from functools import cached_property

from webgguf.graph.ir import Value
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.projector import Projector, Taps


class Siglip(Projector):
    @cached_property
    def side(self) -> int:
        """In pixels."""
        if (side := self.file.count("image_size")) % self.token_side:
            raise self.file.bad_key("image_size", f"is {side}, which is no multiple of {self.token_side}")
        return side

    @property
    def most_tokens(self) -> int:
        return (self.side // self.token_side) ** 2

    def position_taps(self, row: int, column: int, rows: int, columns: int) -> Taps:
        return [(row * columns + column, 1.0)]

    def body(self, net: TowerLayers, patches: Value, positions: Value) -> Value:
        x = net.add(net.patch_embedding(patches), net.file.weight("patch_embd.bias", net.width))
        return net.blocks(net.add(positions, x))

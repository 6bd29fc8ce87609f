"""Gemma 3: the picture is stretched to one square, whose patches are averaged in groups."""

from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.siglip import Siglip


class Gemma3(Siglip):
    decoder = "gemma3"
    usual_merge = 4
    transposed = "mm.input_projection.weight"

    def framing(self, width: int, height: int) -> Framing:
        return ["\n\n<start_of_image>", self.tile((self.side, self.side)), "<end_of_image>\n\n"]

    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        x = net.norm(net.averaged(hidden), "mm.soft_emb_norm")
        return net.graph.matmul(x, net.file.transposed(self.transposed, net.width))

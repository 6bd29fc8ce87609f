"""LFM2-VL: a small picture keeps its shape. A large one becomes a grid of squares, and then a thumbnail."""

import math
from functools import cached_property

from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing, Patching
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.projector import Taps
from webgguf.models.towers.siglip import Siglip

LEAST_TOKENS, THUMBNAIL_TOKENS = 64, 256
MOST_TILES = 10  # the vocabulary names no more


class Lfm2(Siglip):
    decoder = "lfm2"
    usual_merge = 2

    @cached_property
    def side(self) -> int:
        return self.file.count("preproc_tile_size", 512, least=self.token_side) // self.token_side * self.token_side

    @property
    def most_tokens(self) -> int:
        return max(super().most_tokens, THUMBNAIL_TOKENS + LEAST_TOKENS)

    @property
    def patching(self) -> Patching:
        return super().patching._replace(resampling=self.file.option("image_resize_algo", "bilinear"))

    def framing(self, width: int, height: int) -> Framing:
        most = min(self.max_tokens or THUMBNAIL_TOKENS, THUMBNAIL_TOKENS)
        thumbnail = self.tile(self.nearest_size(width, height, min(LEAST_TOKENS, most), most))
        columns, rows = self._grid(width, height, thumbnail.tokens)
        pieces: Framing = ["<|image_start|>"]
        if columns * rows > 1:
            for row, column in (divmod(index, columns) for index in range(rows * columns)):
                box = column * self.side, row * self.side, (column + 1) * self.side, (row + 1) * self.side
                tile = self.tile((columns * self.side, rows * self.side), box=box)
                pieces += [f"<|img_row_{row + 1}_col_{column + 1}|>", tile]
            pieces.append("<|img_thumbnail|>")
        return [*pieces, thumbnail, "<|image_end|>"]

    def position_taps(self, row: int, column: int, rows: int, columns: int) -> Taps:
        learned = math.isqrt(self.file.shape("position_embd.weight")[0])
        down, across = _smoothed(row, rows, learned), _smoothed(column, columns, learned)
        return [(y * learned + x, a * b) for y, a in down for x, b in across]

    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        net.file.ignore(*(f"blk.{layer}." for layer in range(net.count, 2 * net.count + 2)))  # the last may go unused
        x = net.side_by_side(hidden)
        if net.file.has("mm.input_norm.weight"):
            weight, bias = (net.file.weight(f"mm.input_norm.{part}", x.width) for part in ("weight", "bias"))
            x = net.graph.layer_norm(x, weight, bias, 1e-5)
        return net.dense(net.graph.map("gelu_erf_mul", net.dense(x, "mm.1")), "mm.2")

    def _grid(self, width: int, height: int, thumbnail_tokens: int) -> tuple[int, int]:
        """The one whose shape is nearest the picture's. Of equal ones, the largest that it half fills."""
        file, area = (
            self.file,
            math.prod(max(self.patch, round(n / self.token_side) * self.token_side) for n in (width, height)),
        )
        if area <= THUMBNAIL_TOKENS * self.token_side**2 * file.positive("preproc_max_pixels_tolerance", 2.0):
            return 1, 1
        least, most = file.count("preproc_min_tiles", 2), file.count("preproc_max_tiles", MOST_TILES, most=MOST_TILES)
        if self.max_tokens:
            most = min(most, (self.max_tokens - thumbnail_tokens) // (self.side // self.token_side) ** 2)
        best, error = (1, 1), math.inf
        for count in range(least, most + 1):
            for columns in (n for n in range(1, count + 1) if count % n == 0):
                own = abs(width / height - columns / (count // columns))
                if own < error or (own == error and 2 * width * height > count * self.side**2):
                    best, error = (columns, count // columns), own
        return best


def _smoothed(place: int, size: int, learned: int) -> Taps:
    """Bilinear, and wide enough to take in every learned position when there are fewer places."""
    centre, reach = (place + 0.5) * learned / size, max(1, learned / size)
    near = range(max(0, int(centre - reach)), min(learned, int(centre + reach) + 1))
    weights = {at: weight for at in near if (weight := 1 - abs(at + 0.5 - centre) / reach) > 0}
    return [(at, weight / sum(weights.values())) for at, weight in weights.items()]

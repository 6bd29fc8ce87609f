"""SmolVLM: the picture is stretched to a grid of squares, and a last square shows the whole of it."""

from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing
from webgguf.models.towers.layers import TowerLayers
from webgguf.models.towers.siglip import Siglip

AROUND = "<fake_token_around_image>"
MOST_ACROSS = 6  # squares; the vocabulary names no more


class Idefics3(Siglip):
    decoder = "llama"
    usual_merge = 2
    resampling = "lanczos"

    def framing(self, width: int, height: int) -> Framing:
        side = self.side
        longest = min(self.file.count("preproc_image_size", side), MOST_ACROSS * side)
        while True:
            scaled = _with_longest(width, height, longest)
            columns, rows = self._grid(*scaled)
            if longest <= side or not self.max_tokens or (columns * rows + 1) * self.most_tokens <= self.max_tokens:
                break
            longest = (longest - 1) // side * side
        stretched, pieces = (columns * side, rows * side), Framing()
        for row in range(rows if columns * rows > 1 else 0):
            for column in range(columns):
                box = column * side, row * side, (column + 1) * side, (row + 1) * side
                pieces += [f"{AROUND}<row_{row + 1}_col_{column + 1}>", self.tile(scaled, stretched, box=box)]
            pieces.append("\n\n" if row == rows - 1 else "\n")
        return [*pieces, f"{AROUND}<global-img>", self.tile(scaled, stretched, (side, side)), AROUND]

    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        return net.dense(net.side_by_side(hidden), "mm.model.fc")

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        along = -(-max(width, height) // self.side)
        across = max(1, -(-_shorter(width, height, along * self.side) // self.side))
        return (along, across) if width >= height else (across, along)


def _with_longest(width: int, height: int, longest: int) -> tuple[int, int]:
    shorter = _shorter(width, height, longest)
    shorter = max(1, shorter + shorter % 2)
    return (longest, shorter) if width >= height else (shorter, longest)


def _shorter(width: int, height: int, longest: int) -> int:
    """Rounded as the model's own processor rounds it."""
    return int(longest / (width / height) if width >= height else longest * (width / height))

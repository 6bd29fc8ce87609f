"""What every vision tower has: a way to cut a picture into tiles, a body over patches, and a merge into tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Tensor, Value
from webgguf.images.picture import Framing, Patching, Tile
from webgguf.models.encoder_layers import port
from webgguf.models.file import ModelFile
from webgguf.models.towers.layers import TowerLayers

SMALLER_BATCHES = (256, 1024)
MAX_PATCHES = 1 << 15  # of a tile; a dispatch has at most 65,535 rows

Taps = Sequence[tuple[int, float]]  # rows of the table of positions, and their weights


class Projector(ABC):
    """An mmproj file. Its header has been renamed, so that its keys and tensors read as an encoder's do."""

    decoder: ClassVar[str]  # the architecture that it serves
    usual_merge: ClassVar[int]
    merge_key: ClassVar[str] = "projector.scale_factor"
    resampling: ClassVar[str] = "bilinear"
    transposed: ClassVar[str] = ""  # a matrix that the file holds the other way round

    def __init__(self, header: Header, max_tokens: int | None) -> None:
        self.header, self.max_tokens = header, max_tokens
        self.file = file = ModelFile(header)
        self.patch = file.count("patch_size", most=64)
        self.merge = file.count(self.merge_key, self.usual_merge, most=16)
        self.token_side = self.patch * self.merge  # in pixels
        if not 0 < self.most_tokens * self.merge**2 <= MAX_PATCHES:
            raise UnsupportedError(f"{header.name} would take over {MAX_PATCHES:,} patches a tile, or none at all")
        self.width = self.entries(self.merge**2)["merge"].parts[0].nodes[-1].outputs["y"].width

    @property
    @abstractmethod
    def most_tokens(self) -> int:
        """Of one tile."""

    @abstractmethod
    def framing(self, width: int, height: int) -> Framing: ...

    @abstractmethod
    def position_taps(self, row: int, column: int, rows: int, columns: int) -> Taps:
        """Of a patch, among so many."""

    @abstractmethod
    def body(self, net: TowerLayers, patches: Value, positions: Value) -> Value: ...

    @abstractmethod
    def merged(self, net: TowerLayers, hidden: Tensor) -> Value:
        """A row for the decoder, from each token's patches."""

    @property
    def patching(self) -> Patching:
        means, deviations = (self.header.get(f"clip.vision.image_{name}", list) for name in ("mean", "std"))
        if len(means) != 3 or len(deviations) != 3 or not all(deviations):
            raise FormatError(f"{self.header.name}: image_mean and image_std must each have three numbers")
        return Patching(self.patch, self.merge, self.resampling, tuple(means), tuple(deviations))

    def check_against(self, model: Header) -> None:
        width = ModelFile(model).count("embedding_length")
        if (model.architecture, width) != (self.decoder, self.width):
            raise UnsupportedError(
                f"{self.header.name} is the projector of another model: it is for a {self.decoder} of width "
                f"{self.width:,}, and {model.name} is a {model.architecture} of width {width:,}"
            )

    def entries(self, rows: int) -> dict[str, Entry]:
        """`place` adds one tap to `positions`. `encode` takes tiles' patches, and `merge` then makes their tokens."""
        file = ModelFile(self.header)
        place, encode = (TowerLayers(Graph(rows, name), file) for name in ("place", "encode"))
        merge = TowerLayers(Graph(rows // self.merge**2, "merge"), file)
        positions, hidden = (port(name, "f32", rows, encode.width) for name in ("positions", "hidden"))

        tap = place.graph.get_rows(place.table("position_embd.weight"), port("tap_rows", "i32", rows, 1).column(0))
        tap = place.graph.map("mul", tap, port("tap_weights", "f32", rows, 1))
        earlier = place.graph.map("mul", positions, port("taps_kept", "f32", rows, 1))
        place.graph.keep(place.add(earlier, tap), positions.tensor)

        patches = port("patches", "f32", rows, 3 * self.patch**2)
        encode.graph.keep(self.body(encode, patches, positions), hidden.tensor)
        tokens = self.merged(merge, hidden.tensor)
        merge.graph.keep(tokens, port("tokens", "f32", merge.graph.rows, tokens.width).tensor)
        file.require_all_used()
        return {
            "encode": Entry("prompt", (encode.graph,), fewer_rows=SMALLER_BATCHES),
            "merge": Entry("prompt", (merge.graph,)),
            "place": Entry("other", (place.graph,)),
        }

    def tile(self, *sizes: tuple[int, int], box: tuple[int, int, int, int] | None = None) -> Tile:
        """Without a `box`, the whole picture."""
        left, top, right, bottom = box = box or (0, 0, *sizes[-1])
        return Tile(sizes, box, (bottom - top) // self.token_side, (right - left) // self.token_side)

    def nearest_size(self, width: int, height: int, least: int, most: int) -> tuple[int, int]:
        """In whole tokens, of which there are from about `least` to `most`, and as like the picture as may be."""
        sides = width / self.token_side, height / self.token_side
        columns, rows = (max(1, round(side)) for side in sides)
        if columns * rows > most:
            shrink = math.sqrt(width * height / (most * self.token_side**2))
            columns, rows = (max(1, math.floor(side / shrink / self.token_side)) for side in (width, height))
        elif columns * rows < least:
            growth = math.sqrt(least * self.token_side**2 / (width * height))
            columns, rows = (math.ceil(side * growth / self.token_side) for side in (width, height))
        # Rounding up, or a very thin picture, may have passed the limit.
        rows = min(rows, most if rows < columns else max(1, most // columns))
        return min(columns, most // rows) * self.token_side, rows * self.token_side

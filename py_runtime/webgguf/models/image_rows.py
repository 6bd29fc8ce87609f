"""How a decoder takes the rows that a vision tower made, in place of the embeddings of some tokens."""

import struct
from dataclasses import dataclass, replace
from typing import Literal

from webgguf.gguf.header import Header
from webgguf.graph.ir import Value
from webgguf.models.file import ModelFile
from webgguf.models.layers import Layers
from webgguf.models.rope import Rope
from webgguf.step import AXIS_PORTS, Row

GEMMA_IMAGE_TOKENS, MOST_GEMMA_IMAGE_TOKENS = 280, 1120  # Gemma 4's usual budget and its largest; Gemma 3 takes 256
MOST_CAUSAL_ROWS = 512  # of a chunk, whose embeddings every such model has room for


@dataclass(frozen=True)
class ImageRows:
    placeholder: str  # the token that the chat template writes for an image
    sign: str = ""  # another token that only a vocabulary for images has
    around: tuple[str, str] = ("", "")  # what the template writes with the placeholder
    both_ways: Literal["", "windows", "all"] = ""  # the layers in which an image's rows all see each other
    three_axes: bool = False  # a row's rope position has a time, a height and a width

    def chunk_rows(self, prefill_rows: int, max_image_tokens: int | None) -> int:
        """Rows that see each other must share a chunk."""
        if not self.both_ways:
            return min(prefill_rows, MOST_CAUSAL_ROWS)
        return min(max(max_image_tokens or 0, GEMMA_IMAGE_TOKENS), MOST_GEMMA_IMAGE_TOKENS)


IMAGE_ROWS = {
    "gemma3": ImageRows("<start_of_image>", both_ways="all"),
    "gemma4": ImageRows("<|image|>", both_ways="windows"),
    "lfm2": ImageRows("<image>", sign="<|image_start|>"),
    "llama": ImageRows("<image>", sign="<fake_token_around_image>"),
    "qwen35": ImageRows("<|image_pad|>", around=("<|vision_start|>", "<|vision_end|>"), three_axes=True),
}


def image_rows_of(header: Header) -> ImageRows | None:
    """The vocabulary tells whether a model may be given images, before any projector has been looked for."""
    form, tokens = IMAGE_ROWS.get(header.architecture), header.metadata.get("tokenizer.ggml.tokens", ())
    if not form or (form.sign or form.placeholder) not in tokens:
        return None
    is_small_gemma4 = ModelFile(header).option("embedding_length_per_layer_input", 0) > 0
    return replace(form, both_ways="") if is_small_gemma4 else form


class ImageLayers(Layers):
    """For a chunk of prefill whose rows may be an image's. engine/images.py says what its inputs hold."""

    form: ImageRows

    def with_images(self, embeddings: Value) -> Value:
        of_text = self.graph.map("mul", embeddings, self._input("input.is_text", "f32", 1))
        return self.add(of_text, self._input("input.image_rows", "f32", self.width))

    def rope(self, x: Value, rope: Rope, norm: str | None = None) -> Value:
        if not self.form.three_axes:
            return super().rope(x, rope, norm)
        x = self.norm(x, norm, rope.head_dim) if norm else x
        for axis, port in enumerate(AXIS_PORTS):
            own = replace(rope, turns=self._turns_of(axis, rope.turns), magnitude=1.0 if axis else rope.magnitude)
            x = self.graph.rope(x, self._input(port, "i32", len(Row._fields)), **vars(own))
        return x

    def attend(self, q: Value, keys: Value, values: Value, window: int = 0, scale: float = 0.0) -> Value:
        if not (self.form.both_ways == "all" or (self.form.both_ways and window)):
            return super().attend(q, keys, values, window, scale)
        ring, ends = self.state.ring_for(window), self._input("input.last_seen", "i32", len(Row._fields))
        ends = self.graph.locate(ends, self.state.context, ring) if ring else ends
        ahead = self._input("input.ahead", "i32", 1) if window else None
        return self.graph.attention(q, keys, values, ends, self.scale_of(keys, scale), False, window, ring, ahead=ahead)

    def _turns_of(self, axis: int, turns: Value) -> Value:
        """The axes take the pairs in turn, for as long as each one's section lasts. Time has all that are left."""
        words = turns.tensor.words or ()
        speeds = struct.unpack(f"<{len(words)}f", struct.pack(f"<{len(words)}I", *words))

        def axis_of(pair: int) -> int:
            return pair % 3 if pair < 3 * self.file.count("rope.dimension_sections", layer=pair % 3, least=0) else 0

        own = (speed if axis_of(pair) == axis else 0.0 for pair, speed in enumerate(speeds))
        return self.file.constant(f"{turns.tensor.name}.axis.{axis}", own)

    def _input(self, name: str, dtype: str, width: int) -> Value:
        return self.state.input(name, dtype, self.graph.rows, width).first_rows(self.graph.rows)

"""A causal decoder's forward pass, and the tensors that all of its entries share."""

from webgguf.gguf.header import Header
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.models import DraftBlock, architecture_of
from webgguf.models.file import ModelFile
from webgguf.models.image_rows import ImageLayers, image_rows_of
from webgguf.models.layers import Layers
from webgguf.models.state import State
from webgguf.step import Row


class Decoder:
    def __init__(self, header: Header, state: State, logits_rows: int, draft_block: DraftBlock | None) -> None:
        self.file = ModelFile(header)
        self.state = state
        self.draft_block = draft_block
        self.batch = _batch(max(state.rows, state.sequences))
        self.logits = Tensor("logits", "f32", (logits_rows, self.file.shape("token_embd.weight")[0]), "state")
        self._architecture = architecture_of(header)
        self._image_rows = image_rows_of(header)

    def layers(self, name: str, rows: int, consecutive: bool) -> Layers:
        net = Layers(Graph(rows, name), self.file, self.state, self.batch.first_rows(rows), consecutive)
        if self._image_rows and self._image_rows.three_axes:
            shifts = self.state.input("input.rope_shifts", "i32", self.state.sequences, 1)
            net.rope_batch = net.graph.locate(net.batch, self.state.context, shifts=shifts)
        return net

    def image_layers(self, name: str, rows: int) -> ImageLayers:
        assert self._image_rows
        net = ImageLayers(Graph(rows, name), self.file, self.state, self.batch.first_rows(rows), consecutive=True)
        net.form = self._image_rows
        return net

    def forward(self, net: Layers, keep_hidden: Tensor | None = None) -> Value:
        """To the logits. A draft block sees every token too, for its cache, and the compiler drops the rest of it."""
        x = self._architecture.embed(net)
        hidden = self._architecture.body(net, net.with_images(x) if isinstance(net, ImageLayers) else x)
        hidden = net.graph.keep(hidden, keep_hidden) if keep_hidden else hidden
        if self.draft_block:
            self.draft_block(net, net.delayed(hidden, "draft.hidden"))
        return self._architecture.head(net, hidden)


def trial_layers(file: ModelFile) -> Layers:
    """For finding what is wrong with a file."""
    return Layers(Graph(1), file, State(1, "f32", 1), _batch(1).first_rows(1), consecutive=False)


def _batch(rows: int) -> Value:
    return Tensor("batch", "i32", (rows, len(Row._fields)), "state").whole()

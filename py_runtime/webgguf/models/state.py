"""What a model keeps from one step to the next, shared by all its entries."""

from dataclasses import replace
from functools import partial
from math import prod

from webgguf.errors import UnsupportedError
from webgguf.gguf.formats import FORMATS
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value


class State:
    """A cache keeps every token, so it can be cut back to any prefix. A ring forgets, so it has a saved copy too."""

    def __init__(self, context: int, dtype: str, rows: int, sequences: int = 1) -> None:
        self.context = context
        self.sequences = sequences
        self.dtype = dtype
        self.rows = rows  # in the largest batch
        self.tensors: dict[str, Value] = {}
        self.saved: dict[Value, Value] = {}
        self._heads: dict[Value, int] = {}  # of the caches, in which each head has a run for each sequence
        self.rewind = context  # how many tokens can be taken back without the saved copies

    def ring_for(self, window: int) -> int:
        """The cells that a window needs, or 0 if those and their saved copy would be no less than a whole cache."""
        cells = window + self.rows
        return cells if window and 2 * cells < self.context else 0

    def cache(self, name: str, heads: int, head_dim: int, ring: int = 0, ratio: int = 1) -> Value:
        """Shaped (heads, cells, head width), with a cell for every `ratio` tokens, or else a window's `ring`."""
        if head_dim % FORMATS[self.dtype].block:
            raise UnsupportedError(f"a {self.dtype} cache needs heads that are a multiple of 32 wide, not {head_dim}")
        cache = self._tensor(
            name, self.dtype, heads, self.sequences * (ring or max(1, self.context // ratio)), head_dim
        )
        self._heads[cache] = heads
        return self._forgetful(cache, rewind=self.rows) if ring else cache

    def recurrent(self, name: str, cells: int, *shape: int) -> Value:
        return self._forgetful(self._tensor(name, "f32", self.sequences * cells, *shape), rewind=0)

    @property
    def names(self) -> frozenset[str]:
        return frozenset([*self.tensors, *(copy.tensor.name for copy in self.saved.values())])

    def copies(self, batch: Value) -> list[Graph]:
        """`reset`, and with rings `save` and `restore`. Each acts on the sequence of the batch's first row."""
        reset, save, restore = (Graph(1, name) for name in ("reset", "save", "restore"))

        def copy(graph: Graph, like: Value, target: Value, source: Value | None) -> None:
            heads = self._heads.get(like, 1)
            run = prod(like.shape) // heads // self.sequences
            view = partial(Value, shape=(heads, self.sequences, run), strides=(self.sequences * run, run, 1))
            graph.copy(view(target.tensor), source and view(source.tensor), batch, self.context)

        for tensor in self.tensors.values():
            if self.sequences == 1:
                reset.fill(tensor, 0.0)
            else:
                copy(reset, tensor, tensor, None)
        for ring, saved in self.saved.items():
            copy(save, ring, saved, ring)
            copy(restore, ring, ring, saved)
        return [reset, save, restore] if self.saved else [reset]

    def _tensor(self, name: str, dtype: str, *shape: int) -> Value:
        return self.tensors.setdefault(name, Tensor(name, dtype, shape, "state").whole())

    def _forgetful(self, ring: Value, rewind: int) -> Value:
        self.saved.setdefault(ring, replace(ring.tensor, name=f"{ring.tensor.name}.saved").whole())
        self.rewind = min(self.rewind, rewind)
        return ring

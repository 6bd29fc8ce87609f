"""What a model keeps from one step to the next, shared by all its entries."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from webgguf.errors import UnsupportedError
from webgguf.gguf.formats import FORMATS
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.program import Program, StateBuffer


class StateTensor(NamedTuple):
    """As a `StateBuffer`, before it has been given buffers."""

    name: str
    heads: int
    head_stride: int
    sequence_stride: int
    cell_bytes: int
    tokens_a_cell: int
    saved: str | None


def state_buffers(tensors: tuple[StateTensor, ...], program: Program) -> list[StateBuffer]:
    """A cache that passes the binding limit has several buffers, which take its heads in order."""
    shards: dict[str, list[int]] = {}
    for index, buffer in enumerate(program.buffers):
        if buffer.role == "state":
            shards.setdefault(buffer.name, []).append(index)
    listed = []
    for name, heads_left, head_stride, sequence_stride, cell_bytes, tokens_a_cell, saved in tensors:
        for shard, index in enumerate(shards[name]):
            heads = min(heads_left, program.buffers[index].size // head_stride)
            copy = shards[saved][shard] if saved else None
            listed.append(StateBuffer(index, heads, head_stride, sequence_stride, cell_bytes, tokens_a_cell, copy))
            heads_left -= heads
    return listed


class State:
    """A cache keeps every token, so it can be cut back to any prefix. A ring forgets, so it has a saved copy too."""

    def __init__(self, context: int, dtype: str, rows: int, sequences: int = 1) -> None:
        self.context = context
        self.sequences = sequences
        self.dtype = dtype
        self.rows = rows  # in the largest batch
        self.tensors: dict[str, Value] = {}
        self.saved: dict[Value, Value] = {}
        self._inputs: dict[str, Value] = {}
        self._checkpoints: dict[Value, Value] = {}
        self._heads: dict[Value, int] = {}  # of the caches, in which each head has a run for each sequence
        self._ratios: dict[Value, int] = {}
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
        self._heads[cache], self._ratios[cache] = heads, ratio
        return self._forgetful(cache, rewind=self.rows) if ring else cache

    def recurrent(self, name: str, cells: int, *shape: int) -> Value:
        return self._forgetful(self._tensor(name, "f32", self.sequences * cells, *shape), rewind=0)

    def input(self, name: str, dtype: str, rows: int, width: int) -> Value:
        """A table that the host writes. It is no part of a saved prompt."""
        return self._inputs.setdefault(name, Tensor(name, dtype, (rows, width), "state").whole())

    @property
    def names(self) -> frozenset[str]:
        copies = [*self.saved.values(), *self._checkpoints.values()]
        return frozenset([*self.tensors, *(copy.tensor.name for copy in copies)])

    @property
    def listed(self) -> tuple[StateTensor, ...]:
        """What a saved prompt holds."""

        def described(name: str, value: Value) -> StateTensor:
            heads, saved = self._heads.get(value, 1), self.saved.get(value)
            head_stride = value.tensor.nbytes // heads
            cell_bytes = head_stride // value.shape[1 if value in self._heads else 0]
            strides = head_stride, head_stride // self.sequences, cell_bytes
            return StateTensor(name, heads, *strides, self._ratios.get(value, 1), saved.tensor.name if saved else None)

        return tuple(described(name, value) for name, value in self.tensors.items())

    def copies(self, batch: Value) -> list[Graph]:
        """`reset`, and with rings `save` and `restore`. Each acts on the sequence of the batch's first row."""
        reset, save, restore = (Graph(1, name) for name in ("reset", "save", "restore"))
        copy = partial(self._copy, batch)
        for tensor in self.tensors.values():
            if self.sequences == 1:
                reset.fill(tensor, 0.0)
            else:
                copy(reset, tensor, tensor, None)
        for ring, saved in self.saved.items():
            copy(save, ring, saved, ring)
            copy(restore, ring, ring, saved)
        return [reset, save, restore] if self.saved else [reset]

    def checkpoints(self, batch: Value) -> list[Graph]:
        """With recurrent state, `checkpoint` and `roll_back`, which undo a pass. Caches need only be written over."""
        checkpoint, roll_back = Graph(1, "checkpoint"), Graph(1, "roll_back")
        for ring in self.saved:
            if ring not in self._heads:
                kept = self._checkpoints[ring] = replace(ring.tensor, name=f"{ring.tensor.name}.checkpoint").whole()
                self._copy(batch, checkpoint, ring, kept, ring)
                self._copy(batch, roll_back, ring, ring, kept)
        return [checkpoint, roll_back] if self._checkpoints else []

    def _copy(self, batch: Value, graph: Graph, like: Value, target: Value, source: Value | None) -> None:
        heads = self._heads.get(like, 1)
        run = prod(like.shape) // heads // self.sequences
        view = partial(Value, shape=(heads, self.sequences, run), strides=(self.sequences * run, run, 1))
        graph.copy(view(target.tensor), source and view(source.tensor), batch, self.context)

    def _tensor(self, name: str, dtype: str, *shape: int) -> Value:
        return self.tensors.setdefault(name, Tensor(name, dtype, shape, "state").whole())

    def _forgetful(self, ring: Value, rewind: int) -> Value:
        self.saved.setdefault(ring, replace(ring.tensor, name=f"{ring.tensor.name}.saved").whole())
        self.rewind = min(self.rewind, rewind)
        return ring

"""Gives every tensor its place in a Program's buffers, none of them larger than the device can bind."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from webgguf.compiler.grids import grid_bytes, grid_contents, grids_of
from webgguf.errors import DeviceError
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ir import Node, Tensor
from webgguf.program import Buffer, Constant, Plane, Program, Upload

ALIGNMENT = 16
OVERREAD = 128  # kernels load whole slices of 32 weights, so a ragged row's last load runs past its end


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class FileRun(NamedTuple):
    """Blocks of a tensor that lie side by side in the file."""

    start: int  # in the tensor
    stored_at: int  # in the file, from the tensor's first block
    blocks: int


def file_runs(tensor: Tensor, first: int, end: int) -> Iterator[FileRun]:
    row_blocks = tensor.shape[-1] // FORMATS[tensor.dtype].block
    run, pitch = (rows * row_blocks for rows in tensor.interleave) if tensor.interleave else (end, end)
    while first < end:
        count = min(run - first % run, end - first)
        yield FileRun(first, first // run * pitch + first % run, count)
        first += count


class Rows(NamedTuple):
    """A run of a tensor's leading axis."""

    tensor: Tensor
    first: int
    length: int

    @classmethod
    def all_of(cls, tensor: Tensor) -> "Rows":
        return cls(tensor, 0, tensor.shape[0])


class Pack(NamedTuple):
    """Weights that one kernel reads through one binding. `planes[i]` are the byte offsets of the i-th's planes."""

    buffer: int
    planes: list[tuple[int, ...]]


class Allocator:
    def __init__(self, program: Program, limit: int, reorder: bool) -> None:
        self.program = program
        self.limit = limit
        self.reorder = reorder
        self._packs: dict[tuple[Rows, ...], Pack] = {}
        self._shards: dict[Tensor, list[tuple[Rows, int]]] = {}
        self._scratch: dict[Tensor, int] = {}
        self._free: list[int] = []

    def walk(self, nodes: list[Node]) -> Iterator[Node]:
        """Yields each node, and then frees the scratch that no later node uses."""
        last_use = {value.tensor: node for node in nodes for value in node.operands.values()}
        for node in nodes:
            yield node
            for tensor in [tensor for tensor in self._scratch if last_use.get(tensor, node) is node]:
                self._free.append(self._scratch.pop(tensor))

    def buffer(self, tensor: Tensor) -> int:
        """The buffer of state or scratch that has to be bound whole."""
        if tensor.nbytes > self.limit:
            raise self._too_large(tensor.name, tensor.nbytes)
        if tensor.role == "state":
            return self.shards(tensor)[0][1]
        if tensor not in self._scratch:
            self._scratch[tensor] = self._take_scratch(aligned(tensor.nbytes))
        return self._scratch[tensor]

    def shards(self, state: Tensor) -> list[tuple[Rows, int]]:
        """State as runs of its leading axis, each with its buffer. A cache splits by head."""
        if state not in self._shards:
            runs = [Rows(state, *run) for run in self.runs([state], slack=0)]
            row_bytes = state.nbytes // state.shape[0]
            self._shards[state] = [(run, self._add(state.name, run.length * row_bytes, "state")) for run in runs]
            if len(runs) == 1:
                self.program.ports[state.name] = self._shards[state][0][1]
        return self._shards[state]

    def fits(self, weights: list[Tensor]) -> bool:
        return sum(tensor.nbytes for tensor in weights) + self._padding(weights) <= self.limit

    def runs(self, tensors: list[Tensor], slack: int | None = None) -> list[tuple[int, int]]:
        """Splits equally long tensors into runs of rows, (first, length), such that a run of them all can be bound."""
        rows = tensors[0].shape[0]
        row_bytes = sum(tensor.nbytes for tensor in tensors) // rows
        most = (self.limit - (self._padding(tensors) if slack is None else slack)) // row_bytes
        if len(tensors[0].shape) == 2 and any(tensor.interleave for tensor in tensors):
            most -= most % ALIGNMENT  # so that every run in the file lands on a whole word of each plane
        if most < 1:
            raise self._too_large(f"one slice of {tensors[0].name}", row_bytes)
        return [(first, min(most, rows - first)) for first in range(0, rows, most)]

    def pack(self, members: tuple[Rows, ...]) -> Pack:
        """Plans the upload of some weights into one buffer, once however often they are asked for."""
        if members not in self._packs:
            buffer, size, offsets = len(self.program.buffers), 0, []
            if self.reorder:  # for shaders; the other back ends have grids of their own
                for name, grid in grids_of(rows.tensor.dtype for rows in members).items():
                    self.program.constants.append(Constant(buffer, grid.offset, grid_contents(name)[1]))
                    size = grid.end
            for rows in members:
                planes, size = self._upload(rows, buffer, size)
                offsets.append(planes)
            self._packs[members] = Pack(self._add(members[0].tensor.name, size + OVERREAD, "weights"), offsets)
        return self._packs[members]

    def _upload(self, rows: Rows, buffer: int, offset: int) -> tuple[tuple[int, ...], int]:
        tensor, form = rows.tensor, FORMATS[rows.tensor.dtype]
        if tensor.words is not None:
            self.program.constants.append(Constant(buffer, offset, tensor.words))
            return (offset,), offset + aligned(tensor.nbytes)
        row_blocks = prod(tensor.shape[1:]) // form.block
        blocks = rows.length * row_blocks
        fields = zip(form.field_starts, (size for _, size in form.fields), strict=True)
        planes = []
        for start, size in fields if self.reorder else [(0, form.block_bytes)]:
            planes.append(Plane(start, size, offset))
            offset += aligned(blocks * size)
        first = rows.first * row_blocks
        for start, stored_at, count in file_runs(tensor, first, first + blocks):
            moved = tuple(Plane(each.start, each.size, each.offset + (start - first) * each.size) for each in planes)
            file_offset = tensor.file_offset + stored_at * form.block_bytes
            self.program.uploads.append(Upload(file_offset, count, form.block_bytes, buffer, moved))
        return tuple(plane.offset for plane in planes), offset

    def _take_scratch(self, size: int) -> int:
        """The smallest free buffer that is large enough; failing that, the largest one, grown."""
        buffers = self.program.buffers
        if not self._free:
            return self._add("scratch", size, "scratch")
        index = min(self._free, key=lambda free: (buffers[free].size < size, abs(buffers[free].size - size)))
        self._free.remove(index)
        if buffers[index].size < size:
            buffers[index] = replace(buffers[index], size=size)
        return index

    def _add(self, name: str, size: int, role: str) -> int:
        self.program.buffers.append(Buffer(name, aligned(size), role))
        return len(self.program.buffers) - 1

    def _padding(self, weights: list[Tensor]) -> int:
        dtypes = [tensor.dtype for tensor in weights]
        return OVERREAD + grid_bytes(dtypes) + sum(ALIGNMENT * len(FORMATS[dtype].fields) for dtype in dtypes)

    def _too_large(self, what: str, size: int) -> DeviceError:
        return DeviceError(
            f"{what} needs {size:,} bytes in one buffer and this device binds at most {self.limit:,}; "
            "try a shorter context"
        )

"""Stacks a model's LoRA adapters into one, whose weights follow the model's own as if they were in its file."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from webgguf.engine.options import DEFAULT_ADAPTER
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.header import Header, TensorInfo
from webgguf.gguf.source import Source
from webgguf.graph.ir import Node, Tensor
from webgguf.lora.matrix import Adapter, Matrix, Update
from webgguf.lora.tensors import MAX_RANK
from webgguf.models.adapted import PREFIX, products_by_input, tensor_name
from webgguf.program import Executor, Program, Progress

RANK_STEP = 4  # shaders read quads


class Choice(NamedTuple):
    """What a request asks for."""

    name: str | None = None
    scale: float = 1.0


USUAL = Choice()


class Adaptation(NamedTuple):
    """What a choice comes to."""

    identity: str  # of the adapter's numbers and the scale, on which a sequence's state depends
    gains: bytes  # an f32 for each column of the stack


class Columns(NamedTuple):
    """One adapter's share of the stack."""

    first: int
    rank: int
    factor: float
    digest: str


@dataclass
class Stack:
    start: int = 0  # the offset in the model's file that `data` is taken to have
    columns: dict[str, Columns] = field(default_factory=dict)
    tensors: dict[str, TensorInfo] = field(default_factory=dict)
    data: bytearray = field(default_factory=bytearray)

    @property
    def rank(self) -> int:
        return sum(each.rank for each in self.columns.values())

    def added_to(self, header: Header) -> Header:
        if not self.columns:
            return header
        metadata = header.metadata | {f"{PREFIX}rank": self.rank}
        return replace(header, metadata=metadata, tensors=header.tensors | self.tensors)

    def adaptation(self, choice: Choice) -> Adaptation | None:
        if choice.name is not None and choice.name not in self.columns:
            loaded = f"the model has {', '.join(self.columns)}" if self.columns else "the model was loaded with none"
            raise Error(f"lora names the unknown adapter {choice.name!r:.60}; {loaded}")
        if not choice.scale or not (own := self.columns.get(choice.name or DEFAULT_ADAPTER)):
            return None
        gains = array("f", [0.0]) * self.rank
        gains[own.first : own.first + own.rank] = array("f", [own.factor * choice.scale]) * own.rank
        return Adaptation(f"{own.digest} {float(choice.scale)}", gains.tobytes())

    async def load(self, executor: Executor, program: Program, source: Source, progress: Progress | None) -> None:
        """The executor streams the model's own weights, and is then handed ours."""
        ours = [upload for upload in program.uploads if self.columns and upload.file_offset >= self.start]
        if not ours:
            await executor.load(program, source, progress)
            return
        await executor.load(replace(program.unprepared(), uploads=program.uploads[: -len(ours)]), source, progress)
        for upload in ours:
            first = upload.file_offset - self.start
            data = bytes(self.data[first : first + upload.blocks * upload.block_bytes])
            executor.write(upload.buffer, upload.planes[0].offset, data)
        program.prepare_on(executor)

    def add(self, name: str, dtype: str, shape: tuple[int, ...], data: bytes) -> None:
        self.tensors[name] = TensorInfo(name, shape, dtype, self.start + len(self.data), len(data))
        self.data += data


def stack_of(adapters: Mapping[str, Adapter], model: Header, nodes: list[Node]) -> Stack:
    """`nodes` are a forward pass of the model."""
    groups = [[node.inputs["weight"].tensor for node in group] for group in products_by_input(nodes).values()]
    homes = {weight: _home_of(weight, model) for group in groups for weight in group}
    stack, updates = Stack(model.file_size), list[dict[str, Update]]()
    for name, adapter in adapters.items():
        own = _fitted(adapter, model, {home.name for home in homes.values()})
        factor = Counter(each.factor for each in own.values()).most_common(1)[0][0]
        rank = max(each.down.rows for each in own.values())
        stack.columns[name] = Columns(stack.rank, rank + -rank % RANK_STEP, factor, _digest(own))
        updates.append({target: _with_factor(each, factor) for target, each in own.items()})
    if stack.rank > MAX_RANK:
        raise UnsupportedError(f"the adapters' ranks come to {stack.rank:,}; the limit is {MAX_RANK:,}")
    dtypes = {matrix.dtype for own in updates for each in own.values() for matrix in (each.down, each.up)}
    dtype = dtypes.pop() if len(dtypes) == 1 else "f32"

    def stacked(matrices: list[Matrix | None], width: int) -> bytes:
        """Zeros stand in for what an adapter lacks."""
        given = ((each if each.dtype == dtype else each.widened()).data if each else b"" for each in matrices)
        sizes = (FORMATS[dtype].bytes_for(each.rank * width) for each in stack.columns.values())
        return b"".join(data.ljust(size, b"\0") for data, size in zip(given, sizes, strict=True))

    for group in groups:
        downs, width = b"", group[0].shape[1]
        for weight in group:
            home, outputs = homes[weight], weight.shape[0]
            if any(found := [own.get(home.name) for own in updates]):
                runs = [*_rows_of(weight, home)]
                ups = stacked([each.up.with_rows(runs).transposed() if each else None for each in found], outputs)
                stack.add(tensor_name(weight, "up"), dtype, (stack.rank * outputs,), ups)
                downs += stacked([each.down if each else None for each in found], width)
        if downs:
            rows = len(downs) // FORMATS[dtype].bytes_for(width)
            stack.add(tensor_name(group[0], "down"), dtype, (rows, width), downs)
    return stack


def _fitted(adapter: Adapter, model: Header, multiplied: set[str]) -> dict[str, Update]:
    """By the names of the tensors that the model really multiplies by. A tied head is the embedding table."""
    if not adapter.updates:
        raise UnsupportedError(f"{adapter.name} adapts nothing")
    fitted = {}
    for target, update in adapter.updates.items():
        name = "token_embd.weight" if target == "output.weight" and target not in model.tensors else target
        shape, other = (update.up.rows, update.down.width), f"{adapter.name} is an adapter for another base"
        if name not in model.tensors:
            raise UnsupportedError(f"{other}: {model.name} has no {target}")
        if shape != model.tensors[name].shape:
            raise UnsupportedError(f"{other}: its {target} is {shape}, and {model.name}'s {model.tensors[name].shape}")
        if name not in multiplied:
            raise UnsupportedError(f"{adapter.name} adapts {target}, for which LoRA is not supported")
        fitted[name] = update
    return fitted


def _with_factor(update: Update, factor: float) -> Update:
    """The gains hold one factor for a whole adapter, so a matrix with another carries the difference itself."""
    return update if update.factor == factor else Update(update.down, update.up.scaled(update.factor / factor), factor)


def _digest(updates: dict[str, Update]) -> str:
    digest = hashlib.sha256()
    for name, (down, up, factor) in sorted(updates.items()):
        for part in repr((name, factor, down[:3], up[:3])).encode(), down.data, up.data:
            digest.update(part)
    return digest.hexdigest()


def _home_of(weight: Tensor, model: Header) -> TensorInfo:
    """The file's tensor, which may hold several of the model's weights."""
    whole = model.tensors.get(weight.name)
    return whole or next(each for each in model.tensors.values() if 0 <= weight.file_offset - each.offset < each.nbytes)


def _rows_of(weight: Tensor, home: TensorInfo) -> Iterator[range]:
    first, rows = (weight.file_offset - home.offset) // (home.nbytes // home.shape[0]), weight.shape[0]
    run, pitch = weight.interleave or (rows, rows)
    for start in range(first, first + rows // run * pitch, pitch):
        yield range(start, start + run)

"""Runs a vision tower, on a device of its own: packs tiles into batches, and gives each tile's rows."""

import math
from array import array
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import accumulate, zip_longest

from webgguf.compiler import compile_program
from webgguf.engine.gpu_check import Subject, failure_of, trusted_caps
from webgguf.engine.layout import Machine, limit_submits
from webgguf.engine.options import LoadOptions
from webgguf.engine.pictures import patches_of
from webgguf.engine.tuning import encoder_rows, gpu_speed, tuned
from webgguf.errors import DeviceError, Error, FormatError
from webgguf.gguf.source import Source
from webgguf.images.picture import Picture, Tile, patch_places
from webgguf.lora.matrix import Matrix
from webgguf.models.entries import Graphs
from webgguf.models.towers import Projector
from webgguf.program import Executor, Program
from webgguf.progress import StageProgress
from webgguf.step import PATCH_PORTS, TILE_ROWS, Row, packed

LOADING = "Loading the vision tower"


def tower_graphs(projector: Projector, machine: Machine) -> Graphs:
    """A batch is at least the largest tile, in whole tokens and whole tiles of attention."""
    rows = max(projector.most_tokens * projector.merge**2, encoder_rows(machine.device, machine.speed))
    return Graphs(projector.entries(rows + -rows % math.lcm(projector.merge**2, TILE_ROWS)), 0, frozenset())


def tower_program(projector: Projector, machine: Machine, precision: str, sizes_only: bool = False) -> Program:
    (caps, speed, _), entries = machine, tower_graphs(projector, machine).entries
    program = compile_program(entries, tuned(caps, speed, precision), sizes_only=sizes_only)
    if caps.gpu:
        limit_submits(program, entries, projector.header, speed, entries["encode"].rows)
    return program


async def start_tower(
    projector: Projector,
    source: Source,
    executor: Executor,
    precision: str,
    progress: StageProgress | None,
    open_host: Callable[[], Awaitable[Executor]],
) -> "Tower":
    """Takes over the executor, and closes it if the tower cannot start."""
    try:
        caps, machine = executor.caps, Machine(executor.caps, await gpu_speed(executor))
        if caps.gpu and not caps.software:
            subject = Subject(projector.header, partial(tower_graphs, projector), context=0)
            if not (
                trusted := await trusted_caps(subject, executor, machine, LoadOptions(precision=precision), open_host)
            ):
                raise DeviceError(f"{failure_of(caps)} for images; update its driver, or run the model on the CPU")
            machine = machine._replace(device=trusted)
        program = tower_program(projector, machine, precision)
        await executor.load(program.unprepared(), source, partial(progress, LOADING) if progress else None)
        if projector.transposed:
            await _transpose(projector, program, source, executor)
        program.prepare_on(executor)
    except BaseException:
        executor.close()
        raise
    return Tower(projector, program, executor)


async def _transpose(projector: Projector, program: Program, source: Source, executor: Executor) -> None:
    tensor = projector.header.tensors[projector.transposed]
    stored = Matrix(tensor.type_name, tensor.shape[0], tensor.shape[1], await source.read(tensor.offset, tensor.nbytes))
    turned = stored.transposed().data
    for upload in program.uploads:
        if 0 <= (start := upload.file_offset - tensor.offset) < tensor.nbytes:
            executor.write(
                upload.buffer, upload.planes[0].offset, turned[start : start + upload.blocks * upload.block_bytes]
            )


class Tower:
    def __init__(self, projector: Projector, program: Program, executor: Executor) -> None:
        self._projector, self._program = projector, program
        self._executor: Executor | None = executor
        self._row_bytes = 4 * 3 * projector.patch**2
        self._batch_tokens = program.buffers[program.ports["patches"]].size // self._row_bytes // projector.merge**2
        self._placed: list[tuple[int, int]] = []  # the shapes of the tiles whose positions the device has

    async def encode(self, picture: Picture, tiles: list[Tile]) -> AsyncGenerator[bytes, None]:
        """Each tile's rows of f32. The device works on one batch while the next is cut."""
        reads: list[Awaitable[bytes]] = []
        async with aclosing(patches_of(picture, tiles, self._projector.patching)) as cut:
            for batch in self._batches(tiles):
                earlier, reads = reads, self._submit(batch, [await anext(cut) for _ in batch])
                for read in earlier:
                    yield self._finite(await read)
        for read in reads:
            yield self._finite(await read)

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.close()

    @property
    def _device(self) -> Executor:
        if not self._executor:
            raise Error("the model is closed")
        return self._executor

    def _batches(self, tiles: list[Tile]) -> Iterator[list[Tile]]:
        batch: list[Tile] = []
        for tile in tiles:
            if sum(each.tokens for each in [*batch, tile]) > self._batch_tokens:
                yield batch
                batch = []
            batch.append(tile)
        yield batch

    def _submit(self, batch: list[Tile], patches: list[bytes]) -> list[Awaitable[bytes]]:
        program, tokens = self._program, sum(tile.tokens for tile in batch)
        rows, token_bytes = tokens * self._projector.merge**2, 4 * self._projector.width
        if (shapes := [(tile.rows, tile.columns) for tile in batch]) != self._placed[: len(batch)]:
            self._place(batch)
            self._placed = shapes
        starts = [*accumulate((tile.tokens for tile in batch[:-1]), initial=0)]
        for start, data in zip(starts, patches, strict=True):
            self._device.write(program.ports["patches"], start * self._projector.merge**2 * self._row_bytes, data)
        self._write(bounds=self._bounds(batch))
        self._device.submit(program.entry_for("encode", rows, 0), rows)
        self._device.submit("merge", tokens)
        read = partial(self._device.read, program.ports["tokens"])
        return [read(start * token_bytes, tile.tokens * token_bytes) for start, tile in zip(starts, batch, strict=True)]

    def _bounds(self, batch: list[Tile]) -> bytes:
        bounds = array("i")
        for tile in batch:
            first, rows = len(bounds) // 2, tile.tokens * self._projector.merge**2
            bounds += array("i", (first, first + rows)) * rows
        return (bounds + bounds[-2:] * (-len(bounds) // 2 % TILE_ROWS)).tobytes()

    def _place(self, batch: list[Tile]) -> None:
        """Gives the device all that follows from the tiles' shapes."""
        projector, merge = self._projector, self._projector.merge
        places = [
            (*place, tile.rows * merge, tile.columns * merge) for tile in batch for place in patch_places(tile, merge)
        ]
        taps = {place: projector.position_taps(*place) for place in set(places)}
        for number, tap in enumerate(zip_longest(*map(taps.__getitem__, places), fillvalue=(0, 0.0))):
            indices, weights = zip(*tap, strict=True)
            kept = array("f", [bool(number)]) * len(places)
            self._write(
                tap_rows=array("i", indices).tobytes(),
                tap_weights=array("f", weights).tobytes(),
                taps_kept=kept.tobytes(),
            )
            self._device.submit("place", len(places))
        for axis, port in enumerate(PATCH_PORTS):
            if port in self._program.ports:
                self._write(**{port: packed(Row(0, place[axis], 0) for place in places)})
        groups = range(0, len(places), merge**2)
        self._write(pooled_rows=array("i", [row for first in groups for row in (first, first + merge**2)]).tobytes())

    def _write(self, **ports: bytes) -> None:
        for port in ports.keys() & self._program.ports.keys():
            self._device.write(self._program.ports[port], 0, ports[port])

    def _finite(self, rows: bytes) -> bytes:
        if not math.isfinite(sum(memoryview(rows).cast("f")[:: self._projector.width])):
            raise FormatError(f"{self._projector.header.name} gave numbers that are not finite; it may be damaged")
        return rows

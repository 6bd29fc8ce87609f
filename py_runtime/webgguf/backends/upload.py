"""Brings a Program's weights from the file into planes, for the executors that are written in Python.

An executor takes the one of three calls that suits its memory:

- `read_weights`, if the host can write to its buffers. The weights go straight there.
- `stage_weights`, if it has staging memory to lend. For each `Batch` it is asked for a lease::

      @asynccontextmanager
      async def lease(batch: Batch) -> AsyncIterator[memoryview]:
          staging = await free_buffer()  # mapped, of at least `batch.size` bytes, and holding anything
          yield staging.memory  # writable bytes, which threads now fill
          staging.unmap()  # reached only if they did
          for copy in batch.copies:
              encoder.copy(staging, copy.staging_offset, buffers[copy.buffer], copy.offset, copy.size)

  Up to `lanes` leases are open at once, all on the event loop's thread, and they end in any order.
- `stream_weights`, if it has only `write`.

All three also write the constants, report progress, and can be cancelled. No thread touches a lease's memory after
it has ended, or any memory after the call has. A file that is cut short is a `FormatError`. Files on a disk are read
by reader.py; any other source, or a host without the C core, takes a plain path with no threads.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, closing, suppress
from typing import NamedTuple

from webgguf.errors import DeviceError
from webgguf.gguf.source import FileSource, Source
from webgguf.program import Plane, Program, Progress, Upload

BATCH_BYTES = 32 << 20
LANES = 4
JOB_BYTES = 4 << 20  # a thread's turn: long beside Python's part in it, and short enough to wait for at a cancel
CHUNK_BYTES = 16 << 20
ALIGNMENT = 16

Write = Callable[[int, int, bytes], None]


class Copy(NamedTuple):
    """Its offsets and size are multiples of 4."""

    staging_offset: int
    buffer: int
    offset: int
    size: int


class Batch(NamedTuple):
    size: int  # of the staging memory that it takes
    copies: list[Copy]
    uploads: list[Upload]  # into the staging memory, as buffer 0


async def read_weights(
    program: Program, source: Source, buffers: Sequence[memoryview], progress: Progress | None
) -> None:
    for buffer, offset, data in _constants(program):
        buffers[buffer][offset : offset + len(data)] = data
    batches = _groups(_pieces(program, JOB_BYTES), BATCH_BYTES)
    with closing(_Filler(program, source, progress)) as filler:

        async def lane() -> None:
            for uploads in batches:
                await filler.fill(uploads, buffers)

        await _side_by_side(lane, LANES)


async def stage_weights(
    program: Program,
    source: Source,
    write: Write,
    lease: Callable[[Batch], AbstractAsyncContextManager[memoryview]],
    progress: Progress | None,
    batch_bytes: int = BATCH_BYTES,
    lanes: int = LANES,
) -> None:
    """`write` takes the constants. No batch is larger than `batch_bytes`."""
    for constant in _constants(program):
        write(*constant)
    batches = _batches(program, batch_bytes)
    with closing(_Filler(program, source, progress)) as filler:

        async def lane() -> None:
            for batch in batches:
                async with lease(batch) as memory:
                    await filler.stage(batch, memory)

        await _side_by_side(lane, lanes)


async def stream_weights(
    program: Program, source: Source, write: Write, progress: Progress | None, chunk_bytes: int = CHUNK_BYTES
) -> AsyncIterator[None]:
    """Yields after at most `chunk_bytes`, so that the caller can wait for its device to take them."""
    for constant in _constants(program):
        write(*constant)
    with closing(_Filler(program, source, progress)) as filler:
        for batch in _batches(program, chunk_bytes):
            memory = memoryview(bytearray(batch.size))
            await filler.stage(batch, memory)
            for start, buffer, offset, size in batch.copies:
                write(buffer, offset, bytes(memory[start : start + size]))
            yield


class _Filler:
    def __init__(self, program: Program, source: Source, progress: Progress | None) -> None:
        self._source, self._progress = source, progress
        self._done, self._total = 0, _file_bytes(program.uploads)
        self._reader = None
        if isinstance(source, FileSource):
            from webgguf.backends.reader import FileReader

            with suppress(DeviceError, OSError):
                self._reader = FileReader(source)

    async def stage(self, batch: Batch, memory: memoryview) -> None:
        for copy in batch.copies:  # a plane may stop short of its last word, whose rest must be zeros
            end = copy.staging_offset + copy.size
            memory[end - 4 : end] = bytes(4)
        await self.fill(batch.uploads, [memory])

    async def fill(self, uploads: list[Upload], buffers: Sequence[memoryview]) -> None:
        # The plain path also follows a reader that has failed, and says what is wrong with the file.
        if not (self._reader and await self._reader.read(list(_groups(uploads, JOB_BYTES)), buffers)):
            for upload in uploads:
                data = await self._source.read(upload.file_offset, upload.blocks * upload.block_bytes)
                _scatter(data, upload, buffers[upload.buffer])
            await asyncio.sleep(0)  # lets a cancel through
        self._done += _file_bytes(uploads)
        if self._progress:
            self._progress(self._done, self._total)

    def close(self) -> None:
        if self._reader:
            self._reader.close()


def _scatter(data: bytes, upload: Upload, buffer: memoryview) -> None:
    """Without NumPy, whose import would add 0.1 s to the check of a new GPU."""
    for plane in upload.planes:
        field: bytes | bytearray = data
        if plane.size < upload.block_bytes:
            field = bytearray(upload.blocks * plane.size)
            for byte in range(plane.size):
                field[byte :: plane.size] = data[plane.start + byte :: upload.block_bytes]
        buffer[plane.offset : plane.offset + len(field)] = field


async def _side_by_side(work: Callable[[], Awaitable[None]], count: int) -> None:
    """After a failure or a cancel, the others have ended before this does."""
    tasks = [asyncio.ensure_future(work()) for _ in range(count)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _constants(program: Program) -> Iterator[tuple[int, int, bytes]]:
    for constant in program.constants:
        yield constant.buffer, constant.offset, struct.pack(f"<{len(constant.words)}I", *constant.words)


def _batches(program: Program, limit: int) -> Iterator[Batch]:
    for group in _groups(_pieces(program, min(limit, JOB_BYTES)), limit):
        size, copies, uploads = 0, [], []
        for upload in group:
            planes = []
            for plane in upload.planes:
                length = upload.blocks * plane.size
                planes.append(Plane(plane.start, plane.size, size))
                copies.append(Copy(size, upload.buffer, plane.offset, length + -length % 4))
                size += length + -length % ALIGNMENT
            uploads.append(Upload(upload.file_offset, upload.blocks, upload.block_bytes, 0, tuple(planes)))
        yield Batch(size, copies, uploads)


def _pieces(program: Program, limit: int) -> Iterator[Upload]:
    """The uploads, cut where every plane is aligned, so that none takes more than `limit` with its padding."""
    for upload in program.uploads:
        step = limit // upload.block_bytes // ALIGNMENT * ALIGNMENT
        for first in range(0, upload.blocks, step):
            planes = tuple(Plane(each.start, each.size, each.offset + first * each.size) for each in upload.planes)
            offset, blocks = upload.file_offset + first * upload.block_bytes, min(step, upload.blocks - first)
            yield Upload(offset, blocks, upload.block_bytes, upload.buffer, planes)


def _groups(pieces: Iterable[Upload], limit: int) -> Iterator[list[Upload]]:
    group: list[Upload] = []
    size = 0
    for piece in pieces:
        padded = (piece.blocks + -piece.blocks % ALIGNMENT) * piece.block_bytes
        if group and size + padded > limit:
            yield group
            group, size = [], 0
        group.append(piece)
        size += padded
    if group:
        yield group


def _file_bytes(uploads: Iterable[Upload]) -> int:
    return sum(upload.blocks * upload.block_bytes for upload in uploads)

"""Streams a Program's weights from the file into planes, for the executors that run in CPython."""

import struct
from collections.abc import AsyncIterator, Callable

import numpy as np

from webgguf.gguf.source import Source
from webgguf.program import Program, Progress

CHUNK_BYTES = 16 << 20


async def stream_weights(
    program: Program,
    source: Source,
    write: Callable[[int, int, bytes], None],
    progress: Progress | None,
    chunk_bytes: int = CHUNK_BYTES,
) -> AsyncIterator[None]:
    """Yields after about every `chunk_bytes`, so that the caller can wait for its device to take them."""
    for constant in program.constants:
        write(constant.buffer, constant.offset, struct.pack(f"<{len(constant.words)}I", *constant.words))
    total = sum(upload.blocks * upload.block_bytes for upload in program.uploads)
    done = flushed = 0
    for upload in program.uploads:
        step = chunk_bytes // upload.block_bytes // 16 * 16  # keeps every plane's writes aligned
        for first in range(0, upload.blocks, step):
            size = min(step, upload.blocks - first) * upload.block_bytes
            data = await source.read(upload.file_offset + first * upload.block_bytes, size)
            blocks = np.frombuffer(data, np.uint8).reshape(-1, upload.block_bytes)
            for plane in upload.planes:
                field = blocks[:, plane.start : plane.start + plane.size].view(f"V{plane.size}").tobytes()
                write(upload.buffer, plane.offset + first * plane.size, field + bytes(-len(field) % 4))
            done += size
            if progress:
                progress(done, total)
            if done - flushed >= chunk_bytes:
                flushed = done
                yield

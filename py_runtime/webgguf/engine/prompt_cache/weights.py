"""Tells a local file's weights from any others, by all of their bytes."""

import asyncio
import hashlib
import re

from webgguf.backends.cores import usable_cores
from webgguf.engine.kept import keep, recall
from webgguf.engine.prompt_cache.entry import digest
from webgguf.gguf.source import FilePart, FileSource
from webgguf.progress import StageProgress

CHUNK_BYTES = 16 << 20
MAX_THREADS = 8


async def weights_digest(source: FileSource, progress: StageProgress | None) -> str:
    return digest("".join([await _remembered_digest(part, progress) for part in source.files]).encode())


async def _remembered_digest(part: FilePart, progress: StageProgress | None) -> str:
    """A file is read for this once. Any write moves its `ctime`, which unlike `mtime` cannot be set back."""
    await part.read(0, 0)  # fails if the file is no longer the one that was opened
    status = part.path.stat()
    stamp = str(part.path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    name = f"{digest(ascii(stamp).encode())}.weights"
    if re.fullmatch(rb"[0-9a-f]{32}", known := await recall(name) or b""):
        return known.decode()
    threads = asyncio.Semaphore(min(MAX_THREADS, usable_cores()))
    done = 0

    async def of_chunk(offset: int) -> bytes:
        nonlocal done
        async with threads:
            data = await part.read(offset, min(CHUNK_BYTES, part.size - offset))
            done += len(data)
            if progress:
                progress("Hashing weights", done, part.size)
            return (await asyncio.to_thread(hashlib.sha256, data)).digest()

    found = digest(b"".join(await asyncio.gather(*map(of_chunk, range(0, part.size, CHUNK_BYTES)))))
    await keep(name, found.encode())
    return found

"""Reads uploads from files on several threads. native_backends/cpu/weights.c does the work, without Python's lock."""

import asyncio
import sys
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

from webgguf.backends.cores import usable_cores
from webgguf.backends.library import address_of, library
from webgguf.gguf.source import FileSource
from webgguf.program import Upload

MAX_THREADS = 16
WINDOW_BYTES = 128 << 10  # stays in a core's second-level cache between the read and the scatter


class FileReader:
    def __init__(self, source: FileSource) -> None:
        self._library = library()
        self._threads = ThreadPoolExecutor(min(MAX_THREADS, usable_cores()), "webgguf-read")
        with ExitStack() as files:
            self._descriptors = {part: files.enter_context(part.path.open("rb", 0)).fileno() for part in source.files}
            self._parts = [(_handle(descriptor), part.size) for part, descriptor in self._descriptors.items()]
            self._files = files.pop_all()

    async def read(self, jobs: Sequence[Sequence[Upload]], buffers: Sequence[memoryview]) -> bool:
        """Gives each job to a thread, and says if all were read. However it ends, no thread is still writing."""
        futures = [self._threads.submit(self._run, self._words(job, buffers), len(job)) for job in jobs]
        try:
            read = all(await asyncio.gather(*map(asyncio.wrap_future, futures)))
            return read and all(part.is_unchanged(descriptor) for part, descriptor in self._descriptors.items())
        finally:
            wait([future for future in futures if not future.cancel()])

    def close(self) -> None:
        self._threads.shutdown()
        self._files.close()

    def _words(self, job: Sequence[Upload], buffers: Sequence[memoryview]) -> "array[int]":
        words = array("Q")
        for upload in job:
            words.extend((*self._locate(upload.file_offset), upload.blocks, upload.block_bytes, len(upload.planes)))
            buffer = buffers[upload.buffer]
            for plane in upload.planes:
                assert plane.offset + upload.blocks * plane.size <= buffer.nbytes
                words.extend((plane.start, plane.size, address_of(buffer) + plane.offset))
        return words

    def _locate(self, offset: int) -> tuple[int, int]:
        """The part that holds a byte of the model, and where. No tensor spans two parts."""
        for handle, size in self._parts[:-1]:
            if offset < size:
                return handle, offset
            offset -= size
        return self._parts[-1][0], offset

    def _run(self, words: "array[int]", count: int) -> bool:
        window = bytearray(WINDOW_BYTES)
        return bool(self._library.read_uploads(words.buffer_info()[0], count, address_of(window), len(window)))


def _handle(descriptor: int) -> int:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(descriptor)
    return descriptor

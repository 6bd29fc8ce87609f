"""The `cpu` back end: the C core as a native library, on threads that leave the event loop free."""

import asyncio
import mmap
import os
import sys
import weakref
from array import array
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain
from threading import Thread
from typing import Any

from webgguf.backends.cores import usable_cores
from webgguf.backends.library import address_of, library
from webgguf.backends.upload import read_weights
from webgguf.errors import DeviceError, OutOfMemoryError
from webgguf.gguf.source import Source
from webgguf.program import CORE_CAPS, Instruction, Program, Progress

INSTRUCTION_SETS = ("avx512", "avxvnni", "avx2", "neon", "portable")  # fastest first
TEAM_BYTES = 1024
ALIGNMENT = 128
PREPARE = "prepare"


def instruction_sets() -> list[str]:
    """Those that this processor runs, fastest first."""
    return [name for name in INSTRUCTION_SETS if library().core_interpreter(name.encode())]


def code_of(program: Program) -> dict[str, "array[int]"]:
    def words(steps: Sequence[object]) -> "array[int]":
        return array("I", list(chain.from_iterable(step.words for step in steps if isinstance(step, Instruction))))

    entries: dict[str, Sequence[object]] = {**program.entries, PREPARE: program.prepare}
    return {entry: words(steps) for entry, steps in entries.items()}


def droppable(copy: Future[bytes]) -> Awaitable[bytes]:
    """A thread's result as `Executor.read` gives it: if no one awaits it, its failure goes unreported."""
    awaitable = asyncio.wrap_future(copy)
    awaitable.add_done_callback(lambda done: done.cancelled() or done.exception())
    return awaitable


class CpuExecutor:
    """`threads` defaults to the physical cores that the process's affinity and quota allow."""

    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        available = instruction_sets()
        self._instruction_set = instruction_set or os.environ.get("WEBGGUF_CPU") or available[0]
        if self._instruction_set not in available:
            raise DeviceError(f"this processor does not run {self._instruction_set}; it runs {', '.join(available)}")
        threads = threads or usable_cores()
        adapter = f"CPU ({self._instruction_set}, {threads} {'threads' if threads > 1 else 'thread'})"
        self.caps = replace(CORE_CAPS, adapter=adapter, threads=threads)
        self._loaded: Team | None = None

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        self.close()
        team = self._loaded = Team(program, self._instruction_set, self.caps.threads)
        # The collector may run on one of the team's own threads, which could not wait for itself.
        self._abandon = weakref.finalize(self, lambda: Thread(target=team.end).start())
        self._abandon.atexit = False
        await read_weights(program, source, team.buffers, progress)
        await asyncio.wrap_future(team.queue.submit(team.run, PREPARE, 1, 1))

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self._team.post(self._team.write, buffer, offset, data)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        self._team.post(self._team.run, entry, rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return droppable(self._team.queue.submit(self._team.read, buffer, offset, size))

    def close(self) -> None:
        if self._loaded:
            self._abandon.detach()
            self._loaded.end()
            self._loaded = None

    @property
    def _team(self) -> "Team":
        if not self._loaded:
            raise DeviceError("the cpu back end holds no model")
        return self._loaded


class Team:
    """A Program's memory and threads. `queue` is thread 0, and the others never leave the core."""

    def __init__(self, program: Program, instruction_set: str, threads: int) -> None:
        sizes = [TEAM_BYTES, *(buffer.size for buffer in program.buffers)]
        *starts, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        memory = _zeros(total + ALIGNMENT)
        state, *self.buffers = (memory[start : start + size] for start, size in zip(starts, sizes, strict=True))
        self._addresses = array("Q", map(address_of, self.buffers))
        self._code = code_of(program)
        self._core, self._state = library(), address_of(state)
        self._failure: str | None = None

        interpreter = self._core.core_interpreter(instruction_set.encode())
        self._core.core_start(self._state, interpreter, self._addresses.buffer_info()[0], threads)
        self.queue = ThreadPoolExecutor(1, "webgguf-cpu-0")
        self._helpers = [
            Thread(target=self._serve, args=[index], name=f"webgguf-cpu-{index}", daemon=True)
            for index in range(1, threads)
        ]
        for helper in self._helpers:
            helper.start()

    def _serve(self, index: int) -> None:
        """As a method, it keeps the memory alive for as long as the thread is in the core."""
        self._core.core_serve(self._state, index)

    def post(self, work: Callable[..., None], *arguments: Any) -> None:
        """Queues work that no one waits for. If it fails, so does every later read."""

        def attempt() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self._failure = self._failure or f"the cpu back end failed: {error!r}"

        self.queue.submit(attempt)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        self.buffers[buffer][offset : offset + len(data)] = data

    def run(self, entry: str, rows: int, repeat: int) -> None:
        self._core.core_run(self._state, *self._code[entry].buffer_info(), rows, repeat)

    def read(self, buffer: int, offset: int, size: int) -> bytes:
        if self._failure:
            raise DeviceError(self._failure)
        return self.buffers[buffer][offset : offset + size].tobytes()

    def end(self) -> None:
        """Stops within one instruction."""
        self._failure = "the model is closed"
        self._core.core_halt(self._state)
        self.queue.shutdown()
        self._core.core_run(self._state, None, 0, 0, 0)  # wakes the helpers, to find the team halted
        for helper in self._helpers:
            helper.join()


def _zeros(size: int) -> memoryview:
    """In one piece that starts on a page, of huge pages where the system has them."""
    try:
        memory = mmap.mmap(-1, size) if sys.platform == "win32" else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise OutOfMemoryError(f"out of memory: the model needs {size:,} bytes; try a shorter context") from error
    if sys.platform == "linux":
        with suppress(OSError):  # a kernel may be built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)

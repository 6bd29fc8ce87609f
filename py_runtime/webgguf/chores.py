"""A request's own work, such as rendering its prompt or compiling its grammar, done aside from the shared step.

Threads of Python share one lock, so each busy one slows the step. Hence chores that run long take turns.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

HAS_THREADS = sys.platform != "emscripten"
TURN_SECONDS = 0.02  # longer than most chores, which so never wait
HANDOVER_SECONDS = 0.001  # a lock is not fair: without a rest, the chore that let go of it would take it again

_turn = threading.Lock()
_current: ContextVar["_Chore | None"] = ContextVar("chore", default=None)


async def aside(work: Callable[[], T], long: bool = False) -> T:
    """A cancel stops the work at its next `give_way`, and waits for that. `long` work waits for a turn to begin."""
    if not HAS_THREADS:
        return work()
    chore, thread = _Chore(), ThreadPoolExecutor(1, "webgguf-chore")
    done = asyncio.wrap_future(thread.submit(chore.run, work, long))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        chore.abandoned = True
        with suppress(Exception, Abandoned):
            await asyncio.shield(done)
        raise


def give_way() -> None:
    """For the inner loops of work whose size a request sets. Outside a chore it does nothing."""
    if (chore := _current.get()) and (chore.abandoned or time.perf_counter() > chore.turn_ends):
        chore.overran()


class Abandoned(BaseException):
    """Nobody wants the result any more. Like a cancel, it passes through code that handles errors."""


class _Chore:
    def __init__(self) -> None:
        self.abandoned = False
        self.turn_ends = time.perf_counter() + TURN_SECONDS
        self._has_turn = False

    def run(self, work: Callable[[], T], long: bool) -> T:
        _current.set(self)
        try:
            if long:
                self._next_turn()
            return work()
        finally:
            self._end_turn()

    def overran(self) -> None:
        """The first turn is of the thread's own time, so that a short chore that was held up joins no queue."""
        left = 0 if self._has_turn or self.abandoned else TURN_SECONDS - time.thread_time()
        if left > 0:
            self.turn_ends = time.perf_counter() + left
        else:
            self._next_turn()

    def _next_turn(self) -> None:
        self._end_turn()
        time.sleep(HANDOVER_SECONDS)
        self._has_turn = is_alone = _turn.acquire(blocking=False)
        while not (self._has_turn or self.abandoned):
            self._has_turn = _turn.acquire(timeout=10 * TURN_SECONDS)
        if not (is_alone or self.abandoned):  # a crowd of them gets half the time, and the step has the rest to itself
            time.sleep(TURN_SECONDS)
        if self.abandoned:
            raise Abandoned
        self.turn_ends = time.perf_counter() + TURN_SECONDS

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            _turn.release()

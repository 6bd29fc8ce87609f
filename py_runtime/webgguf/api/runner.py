"""Where a model's coroutines run, so that the sync and async APIs share one path.

In CPython they run on one background event loop, which leaves the caller's own loop, if any, free. Pyodide has no
threads, so there they run on the page's loop.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from webgguf.errors import Error

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
IN_BROWSER = sys.platform == "emscripten"

_interrupted: dict[asyncio.Task[Any], bool] = {}  # in a browser, for the work that each blocking call waits for
_this_thread = threading.local()
_models: WeakSet[object] = WeakSet()


@cache
def _background() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        _this_thread.runs_models = True
        loop.run_forever()

    threading.Thread(target=run, name="webgguf", daemon=True).start()
    return loop


def _after_fork() -> None:
    """A child has none of its parent's threads. Freeing a device would wait for them, so none is ever freed."""
    import ctypes

    _background.cache_clear()
    for model in _models:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def claim(model: object) -> int:
    """Ties a model to this process, whose id `check_process` takes."""
    _models.add(model)
    return os.getpid()


def check_process(owner: int) -> None:
    if owner != os.getpid():
        raise Error("this model belongs to the process that this one was forked from; load it again here")


def _on_the_loop() -> bool:
    """As a `progress` callback is."""
    return getattr(_this_thread, "runs_models", False)


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _background())


def interrupt() -> bool:
    """Ends every blocking call in a browser with CancelledError, and says whether there was one."""
    for task in _interrupted:
        _interrupted[task] = True
        task.cancel()
    return bool(_interrupted)


def _wait_in_browser(work: Coroutine[Any, Any, T]) -> T:
    from pyodide.ffi import run_sync

    task = asyncio.ensure_future(work)
    _interrupted[task] = False
    try:
        run_sync(asyncio.wait([task]))
    finally:
        interrupted = _interrupted.pop(task)
    result = task.result()
    if interrupted:  # after the work ended, and before this call resumed
        raise asyncio.CancelledError
    return result


def wait(work: Coroutine[Any, Any, T]) -> T:
    if IN_BROWSER:
        return _wait_in_browser(work)
    if _on_the_loop():
        work.close()
        raise Error("a callback cannot load or run a model, since it would wait for itself; do that after it returns")
    future = _start(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


async def await_(work: Coroutine[Any, Any, T]) -> T:
    return await (work if IN_BROWSER else asyncio.wrap_future(_start(work)))


def call(function: Callable[[], None]) -> None:
    async def work() -> None:
        function()

    if IN_BROWSER or _on_the_loop():
        function()
    else:
        wait(work())


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    owner = os.getpid()

    def steps() -> Generator[T, None, None]:
        # An abandoned `items` is closed by the loop that ran it, when it is collected.
        while step := wait(_next(items, owner)):
            yield step[0]

    return steps()


async def aiterate(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """When this has been closed or cancelled, `items` has let go of all that it held."""
    owner = os.getpid()
    busy = asyncio.Lock()  # a cancelled step may still be unwinding on the other loop

    async def in_turn(work: Callable[[], Awaitable[R]]) -> R:
        async with busy:
            return await work()

    try:
        while step := await await_(in_turn(lambda: _next(items, owner))):
            yield step[0]
    finally:
        if owner == os.getpid():
            await await_(in_turn(items.aclose))


def blocking(start: Callable[P, AsyncGenerator[T, None]]) -> Callable[P, Generator[T, None, None]]:
    """The form of a streaming method that is read with `for`."""

    @wraps(start)
    def method(*args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return iterate(start(*args, **kwargs))

    return method


def awaitable(start: Callable[P, AsyncGenerator[T, None]]) -> Callable[P, AsyncGenerator[T, None]]:
    """The form that is read with `async for`, on any event loop."""

    @wraps(start)
    def method(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T, None]:
        return aiterate(start(*args, **kwargs))

    return method


async def _next(items: AsyncGenerator[T, None], owner: int) -> list[T]:
    check_process(owner)
    with suppress(StopAsyncIteration):
        return [await anext(items)]
    return []

"""Where a model's coroutines run, so that the sync and async APIs share one path.

In CPython they run on one background event loop, which leaves the caller's own loop, if any, free. Pyodide has no
threads, so there they run on the page's loop.
"""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
IN_BROWSER = sys.platform == "emscripten"


@cache
def _background() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="webgguf", daemon=True).start()
    return loop


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _background())


def wait(work: Coroutine[Any, Any, T]) -> T:
    if IN_BROWSER:
        from pyodide.ffi import run_sync

        result: T = run_sync(work)
        return result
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

    if IN_BROWSER:
        function()
    else:
        wait(work())


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    # An abandoned `items` is closed by the loop that ran it, when it is collected.
    while step := wait(_next(items)):
        yield step[0]


async def aiterate(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """When this has been closed or cancelled, `items` has let go of all that it held."""
    busy = asyncio.Lock()  # a cancelled step may still be unwinding on the other loop

    async def in_turn(work: Callable[[], Awaitable[R]]) -> R:
        async with busy:
            return await work()

    try:
        while step := await await_(in_turn(lambda: _next(items))):
            yield step[0]
    finally:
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


async def _next(items: AsyncGenerator[T, None]) -> list[T]:
    with suppress(StopAsyncIteration):
        return [await anext(items)]
    return []

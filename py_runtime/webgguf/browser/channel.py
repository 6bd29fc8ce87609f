"""Calls into webgguf/worker.py in a headless browser, by way of a WebSocket and web/headless/main.ts."""

import asyncio
import itertools
import json
import secrets
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import suppress
from pathlib import Path
from socket import socket
from typing import Any, NamedTuple

from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from webgguf.backends.wire import error_named
from webgguf.browser.chromium import Chromium
from webgguf.browser.site import create_app
from webgguf.errors import DeviceError
from webgguf.hosting import create_server, listen, origin_of
from webgguf.progress import StageProgress


class Reply(NamedTuple):
    """As in web/worker/protocol.ts."""

    kind: str
    value: Any


class Channel:
    """Owns a browser and the server that it talks to. The server has its own thread, so any event loop may call."""

    def __init__(self, model: Path | None, routes: Sequence[BaseRoute] = ()) -> None:
        self._token = secrets.token_urlsafe()
        self._numbers = itertools.count(1)
        self._listeners: dict[int, Callable[[Reply], None]] = {}
        self._lock = threading.Lock()
        self._failure: str | None = None
        self._connected = False
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()

        self._server = create_server(create_app(model, {}, [WebSocketRoute("/control", self._relay), *routes]))
        listener = listen(None)
        try:
            browser = Chromium(f"{origin_of(listener)}/headless.html#{self._token}")
        except BaseException:
            listener.close()
            raise
        self._end_browser = weakref.finalize(self, browser.close)  # which also runs at exit
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        threading.Thread(target=lambda: self._fail(browser.wait()), daemon=True).start()

    def notify(self, method: str, data: bytes = b"", **arguments: Any) -> None:
        """Sends a request that gets no reply."""
        self._send(0, method, arguments, data)

    def request(self, method: str, data: bytes = b"", **arguments: Any) -> "PendingRequest":
        """Sends a request at once, whether or not its replies are ever awaited."""
        loop = asyncio.get_running_loop()
        number = next(self._numbers)
        pending = PendingRequest(cancel=lambda: self._send(number, "cancel", {}))

        def deliver(reply: Reply) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(pending.replies.put_nowait, reply)

        with self._lock:
            if self._failure:
                deliver(self._failure_reply())
            else:
                self._listeners[number] = deliver
        self._send(number, method, arguments, data)
        return pending

    def close(self) -> None:
        self._fail("the browser has been closed")
        self._end_browser()
        self._server.should_exit = True

    def _send(self, number: int, method: str, arguments: dict[str, Any], data: bytes = b"") -> None:
        head = json.dumps({"call": number, "method": method, "json": json.dumps(arguments, default=vars)})
        with self._lock:
            if not self._failure:
                self._loop.call_soon_threadsafe(self._outbox.put_nowait, head.encode() + b"\n" + data)

    def _fail(self, cause: str) -> None:
        with self._lock:
            self._failure = self._failure or cause
            while self._listeners:
                _, deliver = self._listeners.popitem()
                deliver(self._failure_reply())

    def _failure_reply(self) -> Reply:
        return Reply("error", {"name": DeviceError.__name__, "message": self._failure})

    # The rest runs on the server's thread.

    def _serve(self, listener: socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._server.serve([listener]))

    async def _relay(self, page: WebSocket) -> None:
        token = page.query_params.get("token", "")
        if self._connected or not secrets.compare_digest(token.encode(), self._token.encode()):
            await page.close()
            return
        self._connected = True
        await page.accept()
        sender = asyncio.create_task(self._forward(page))
        try:
            async for frame in page.iter_bytes():
                self._receive(frame)
        finally:
            sender.cancel()
            self._fail("the browser died, or its page crashed")

    async def _forward(self, page: WebSocket) -> None:
        with suppress(WebSocketDisconnect):
            while True:
                await page.send_bytes(await self._outbox.get())

    def _receive(self, frame: bytes) -> None:
        line, _, data = frame.partition(b"\n")
        head = json.loads(line)
        number, kind, value = head["call"], head["kind"], json.loads(head["json"])
        if number == 0:  # the worker has died, or has refused a request that no one waits for
            self._fail(value if kind == "fatal" else value["message"])
            return
        with self._lock:
            if deliver := self._listeners.get(number):
                deliver(Reply(kind, data if value is None else value))
                if kind in ("done", "error"):
                    del self._listeners[number]


class PendingRequest:
    """The replies to one request. Awaiting it gives its last item."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.replies: asyncio.Queue[Reply] = asyncio.Queue()
        self._cancel = cancel

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    async def result(self, progress: StageProgress | None = None) -> Any:
        items = [item async for item in self.items(progress)]
        return items[-1] if items else None

    async def items(self, progress: StageProgress | None = None) -> AsyncGenerator[Any, None]:
        try:
            while True:
                kind, value = await self.replies.get()
                if kind == "done":
                    return
                if kind == "error":
                    raise error_named(**value)
                if kind == "item":
                    yield value
                elif progress:
                    progress(value["stage"], value["done"], value["total"])
        except (GeneratorExit, asyncio.CancelledError):
            self._cancel()
            raise

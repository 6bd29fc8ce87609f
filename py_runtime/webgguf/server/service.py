"""A request's way from its body to its answer: the queue, a model and one of its slots."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from typing import NoReturn
from weakref import WeakKeyDictionary

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from webgguf.api.model import Model
from webgguf.chores import aside
from webgguf.errors import DeviceError, Error
from webgguf.server.bodies import SMALL_BODY_BYTES, Bodies
from webgguf.server.chat import too_deep, with_images
from webgguf.server.jobs import Answered, Document, Job, Reader
from webgguf.server.metrics import Record
from webgguf.server.pool import Pool
from webgguf.server.wire import json_response


class Outbox(asyncio.Queue[Document | Exception | None]):
    """What is yet to be sent to one client: documents, and then a failure or None."""

    stream = False


class Service:
    def __init__(self, pool: Pool, queue: int) -> None:
        self._pool = pool
        self._queue = queue
        self._all_slots = sum(each.parallel for each in pool.models)
        self._slots: WeakKeyDictionary[Model, asyncio.Semaphore] = WeakKeyDictionary()
        self._admitted = 0
        self.running = 0
        self._bodies = Bodies(takes_images=any(each.takes_images for each in pool.models))
        self._deadlines: set[asyncio.Timeout] = set()
        self._ended = False

    @property
    def waiting(self) -> int:
        return self._admitted - self.running

    def end_requests(self) -> None:
        """Fails every request that is under way, for a server that is about to stop."""
        self._ended = True
        for deadline in self._deadlines:
            deadline.reschedule(0)

    async def body(self, request: Request) -> bytes:
        async with self._until_ended():
            return await self._bodies.read(request)

    async def health(self, request: Request) -> Response:
        lost = any(each.lost and not each.open for each in self._pool.models)  # any other is loaded again
        counts = {"slots": self._all_slots, "running": self.running, "waiting": self.waiting}
        return json_response({"status": "device lost" if lost else "ok", **counts}, 503 if lost else 200)

    async def answer(self, read: Reader, body: bytes, outbox: Outbox, record: Record) -> None:
        """Never waits for the client, so one that stops reading holds a slot no longer than one that reads."""
        self._admitted += 1
        try:
            if self._admitted > self._all_slots + self._queue:
                message = f"the server is busy: its slots and its queue of {self._queue} are full; try again shortly"
                raise HTTPException(429, message, {"Retry-After": "1"})
            async with self._until_ended():
                await self._answer(read, body, outbox, record)
            outbox.put_nowait(None)
        except Exception as error:
            outbox.put_nowait(error)
        finally:
            self._admitted -= 1

    async def _answer(self, read: Reader, body: bytes, outbox: Outbox, record: Record) -> None:
        """A request that is dropped keeps its place, and its model, until its work has stopped."""
        is_long = len(body) > SMALL_BODY_BYTES
        # A short body is read sooner than a thread is started.
        request, prepare = await aside(lambda: read(_parsed(body)), True) if is_long else read(_parsed(body))
        served = self._pool.chosen_by(request)
        record.model = served.name
        async with self._pool.using(served) as model:
            if model._vision:
                request = await with_images(model, request)
            job = await aside(lambda: prepare(model, request), is_long)
            outbox.stream = job.stream
            try:
                async with self._slot(model, job):
                    await self._run(job, outbox)
            finally:
                record.tokens = job.tokens

    def _slot(self, model: Model, job: Job) -> AbstractAsyncContextManager[object]:
        """An encoder's requests take turns by the batch, so a short one need not wait for a long one to end."""
        if isinstance(job, Answered) or model.info.task != "generate":
            return nullcontext()
        return self._slots.setdefault(model, asyncio.Semaphore(model.info.parallel))

    @asynccontextmanager
    async def _until_ended(self) -> AsyncIterator[None]:
        deadline = asyncio.timeout_at(0 if self._ended else None)
        self._deadlines.add(deadline)
        try:
            async with deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise HTTPException(503, "the server is stopping", {"Retry-After": "1"}) from None
        finally:
            self._deadlines.remove(deadline)

    async def _run(self, job: Job, outbox: Outbox) -> None:
        self.running += 1
        try:
            async with aclosing(job.documents()) as documents:
                async for document in documents:
                    outbox.put_nowait(document)
        except Error as error:
            if job.begun and not isinstance(error, DeviceError):
                raise HTTPException(500, str(error)) from error
            raise
        finally:
            self.running -= 1


def _parsed(body: bytes) -> object:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"it has {constant}")

    try:
        return json.loads(body, parse_constant=refuse)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise Error(f"the request's body is not JSON: {error}") from error

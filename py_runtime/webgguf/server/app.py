"""The OpenAI-compatible server: who may ask, how many at once, and what becomes of a client that goes away."""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from ipaddress import ip_address
from typing import Any, NoReturn

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from webgguf.api.model import Model
from webgguf.chores import aside
from webgguf.errors import ContextError, DeviceError, Error, FormatError
from webgguf.server.bodies import SMALL_BODY_BYTES, Bodies
from webgguf.server.chat import Completion, chat_completion, error_document, text_completion, too_deep, with_images
from webgguf.server.embeddings import Encoding, embeddings, rerank

STALL_SECONDS = 60  # that a client may go without reading, before what is kept for it is dropped
HEALTH = ("/health", "/v1/health")
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the chunks back
]

Prepare = Callable[[Model, object], Completion | Encoding]


class _Outbox(asyncio.Queue[dict[str, Any] | Exception | None]):
    """What is yet to be sent to one client: documents, and then a failure or None."""

    stream = False


def create_app(model: Model, api_key: str | None, queue: int, loopback: bool) -> Starlette:
    """`queue` requests may wait for a slot. `loopback` says that only this machine can connect."""
    service = _Service(model, queue)
    card = {"id": model._name, "object": "model", "created": int(time.time()), "owned_by": "webgguf"}

    async def models(request: Request) -> Response:
        if (name := request.path_params.get("name")) not in (None, card["id"]):
            raise HTTPException(404, f"the model here is {card['id']!r}, not {name!r:.80}")
        return _json(card if name else {"object": "list", "data": [card]})

    async def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.detail in ("Not Found", "Method Not Allowed"):
            error.detail = f"{error.detail}: {request.method} {request.scope['path']:.80}"
        return _failure(error)

    guard = Middleware(_guarded, api_key, loopback)
    # A browser never adds a key by itself, so a page that has one may come from anywhere.
    open_to_pages = Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
    app = Starlette(
        routes=[
            *(Route(path, service.health) for path in HEALTH),
            Route("/v1/models", models),
            Route("/v1/models/{name:path}", models),
            Route("/v1/chat/completions", _Endpoint(service, chat_completion), methods=["POST"]),
            Route("/v1/completions", _Endpoint(service, text_completion), methods=["POST"]),
            Route("/v1/embeddings", _Endpoint(service, embeddings), methods=["POST"]),
            Route("/v1/rerank", _Endpoint(service, rerank), methods=["POST"]),
        ],
        middleware=[open_to_pages, guard] if api_key else [guard],
        exception_handlers={HTTPException: failed, Exception: failed},
    )
    app.state.end_requests = service.end_requests
    return app


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class _Service:
    """The model's slots, and the queue for them."""

    def __init__(self, model: Model, queue: int) -> None:
        self._model = model
        self._queue = queue
        # An encoder's requests take turns by the batch, so a short one need not wait for a long one to end.
        self._slots = asyncio.Semaphore(model.info.parallel + (0 if model.info.task == "generate" else queue))
        self._admitted = 0
        self._running = 0
        self._lost = False
        self._bodies = Bodies(takes_images=bool(model._vision))
        self._deadlines: set[asyncio.Timeout] = set()
        self._ended = False

    def end_requests(self) -> None:
        """Fails every request that is under way, for a server that is about to stop."""
        self._ended = True
        for deadline in self._deadlines:
            deadline.reschedule(0)

    async def body(self, request: Request) -> bytes:
        async with self._until_ended():
            return await self._bodies.read(request)

    async def health(self, request: Request) -> Response:
        counts = {
            "slots": self._model.info.parallel,
            "running": self._running,
            "waiting": self._admitted - self._running,
        }
        return _json({"status": "device lost" if self._lost else "ok", **counts}, 503 if self._lost else 200)

    async def answer(self, prepare: Prepare, body: bytes, outbox: _Outbox) -> None:
        """Never waits for the client, so one that stops reading holds a slot no longer than one that reads."""
        self._admitted += 1
        try:
            if self._admitted > self._model.info.parallel + self._queue:
                message = f"the server is busy: its slots and its queue of {self._queue} are full; try again shortly"
                raise HTTPException(429, message, {"Retry-After": "1"})
            async with self._until_ended():
                # A request that is dropped keeps its place until its work has stopped.
                completion = await self._prepared(prepare, body)
                outbox.stream = completion.stream
                async with self._slots:
                    await self._run(completion, outbox)
            outbox.put_nowait(None)
        except Exception as error:
            self._lost |= isinstance(error, DeviceError)
            outbox.put_nowait(error)
        finally:
            self._admitted -= 1

    async def _prepared(self, prepare: Prepare, body: bytes) -> Completion | Encoding:
        model, is_long = self._model, len(body) > SMALL_BODY_BYTES
        if not model._vision:
            return await aside(lambda: prepare(model, _parsed(body)), is_long)
        request = await with_images(model, await aside(lambda: _parsed(body), is_long))
        return await aside(lambda: prepare(model, request), is_long)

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

    async def _run(self, completion: Completion | Encoding, outbox: _Outbox) -> None:
        self._running += 1
        try:
            async with aclosing(completion.documents()) as documents:
                async for document in documents:
                    outbox.put_nowait(document)
        except Error as error:
            if completion.begun and not isinstance(error, DeviceError):
                raise HTTPException(500, str(error)) from error
            raise
        finally:
            self._running -= 1


class _Endpoint:
    """Plain ASGI, since a Starlette response hears of a disconnect only once it has begun."""

    def __init__(self, service: _Service, prepare: Prepare) -> None:
        self._service = service
        self._prepare = prepare

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await self._service.body(Request(scope, receive))
        except ClientDisconnect:
            return
        outbox = _Outbox()
        work = asyncio.create_task(self._service.answer(self._prepare, body, outbox))
        delivery = asyncio.create_task(_deliver(outbox, scope, receive, send))
        disconnect = asyncio.ensure_future(receive())  # the body has been read, so nothing else can come
        with suppress(asyncio.CancelledError):  # the server is stopping, and uvicorn would print a traceback
            try:
                await asyncio.wait([delivery, disconnect], return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in work, delivery, disconnect:
                    task.cancel()
                await asyncio.wait([work, delivery])
            delivery.result()


async def _deliver(outbox: _Outbox, scope: Scope, receive: Receive, send: Send) -> None:
    """The status waits for the first document, so that a failure before then is not a broken stream."""
    item = await outbox.get()
    _raise_if_bug(item)
    if not (outbox.stream and isinstance(item, dict)):
        await (_failure(item) if isinstance(item, Exception) else _json(item))(scope, receive, send)
        return

    async def event(data: str, more: bool = True) -> None:
        async with asyncio.timeout(STALL_SECONDS):
            await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": more})

    await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
    with suppress(TimeoutError):
        while isinstance(item, dict):
            await event(json.dumps(item))
            item = await outbox.get()
        await event("[DONE]" if item is None else bytes(_failure(item).body).decode(), more=False)
    _raise_if_bug(item)


def _raise_if_bug(item: object) -> None:
    """So that uvicorn logs it."""
    if isinstance(item, Exception) and not isinstance(item, Error | HTTPException):
        raise item


def _parsed(body: bytes) -> object:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"it has {constant}")

    try:
        return json.loads(body, parse_constant=refuse)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise Error(f"the request's body is not JSON: {error}") from error


def _guarded(app: ASGIApp, api_key: str | None, loopback: bool) -> ASGIApp:
    def refusal(headers: Headers) -> HTTPException | None:
        if api_key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), api_key.encode()):
                return None
            message = "the API key is missing or wrong; send `Authorization: Bearer KEY`"
            return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        # No page is served here, so any Origin is foreign. The Host shows a name that was pointed at this machine.
        if "origin" in headers:
            return HTTPException(403, "a web page may use this server only if it is started with --api-key")
        host = headers.get("host", "localhost")
        if loopback and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            return HTTPException(403, f"the host {host!r:.80} may be used only if the server is started with --api-key")
        return None

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and scope["path"] not in HEALTH and refusal(Headers(scope=scope))
        await (_failure(refused) if refused else app)(scope, receive, send)

    return guard


def _failure(error: Exception) -> Response:
    status, message, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, DeviceError):
        status = 503
    elif isinstance(error, FormatError):  # the model is at fault, and not the request
        status = 500
    elif not isinstance(error, Error):
        status, message = 500, "the server failed; its standard error says why"
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    codes = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}
    code = "context_length_exceeded" if isinstance(error, ContextError) else codes.get(status)
    response = _json(error_document(message, kind, code), status)
    response.headers.update(headers or {})
    return response


def _json(document: object, status: int = 200) -> Response:
    """In ASCII, since a message may quote a lone surrogate, which has no UTF-8."""
    return Response(json.dumps(document), status, media_type="application/json")

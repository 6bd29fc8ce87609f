"""The server's routes, and the delivery of an answer to a client that may go away."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from webgguf.api.model import Model
from webgguf.errors import Error
from webgguf.server import messages, responses
from webgguf.server.chat import chat_completion, text_completion
from webgguf.server.embeddings import embeddings, rerank
from webgguf.server.guard import HEALTH, guarded
from webgguf.server.jobs import Document, Reader, as_it_is
from webgguf.server.metrics import RECORD, Metrics
from webgguf.server.pool import Pool, Served
from webgguf.server.service import Outbox, Service
from webgguf.server.tokens import detokenize, tokenize
from webgguf.server.wire import AnthropicWire, failure_of, json_response, wire_of

STALL_SECONDS = 60  # that a client may go without reading, before what is kept for it is dropped
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the chunks back
]


def create_app(
    models: Model | Pool, api_key: str | None, queue: int, loopback: bool, origins: Sequence[str] = ()
) -> Starlette:
    """`queue` requests may wait. `loopback` says that only this machine can connect. Pages at `origins` may ask."""
    pool = models if isinstance(models, Pool) else Pool([Served.of(models)])
    service, started = Service(pool, queue), int(time.time())
    metrics = Metrics(pool, lambda: service.running, lambda: service.waiting)

    async def listing(request: Request) -> Response:
        for_anthropic = isinstance(wire_of(request.scope), AnthropicWire)
        card = _anthropic_card if for_anthropic else _card
        if name := request.path_params.get("name"):
            return json_response(card(pool.named(name), started))
        cards = [card(each, started) for each in pool.models]
        page = {"has_more": False, "first_id": cards[0]["id"], "last_id": cards[-1]["id"]}
        return json_response((page if for_anthropic else {"object": "list"}) | {"data": cards})

    async def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.detail in ("Not Found", "Method Not Allowed"):
            error.detail = f"{error.detail}: {request.method} {request.scope['path']:.80}"
        return wire_of(request.scope).refusal(error)

    readers = {
        "/v1/chat/completions": as_it_is(chat_completion),
        "/v1/completions": as_it_is(text_completion),
        "/v1/responses": responses.reader(),
        "/v1/messages": messages.read,
        "/v1/messages/count_tokens": messages.read_for_count,
        "/v1/embeddings": as_it_is(embeddings),
        "/v1/rerank": as_it_is(rerank),
        "/tokenize": as_it_is(tokenize),
        "/detokenize": as_it_is(detokenize),
    }
    # A browser never adds a key by itself, so a page that has one may come from anywhere.
    pages = origins or (["*"] if api_key else [])
    open_to_pages = Middleware(CORSMiddleware, allow_origins=pages, allow_methods=["*"], allow_headers=["*"])
    app = Starlette(
        routes=[
            *(Route(path, service.health) for path in HEALTH),
            Route("/metrics", metrics.page),
            Route("/v1/models", listing),
            Route("/v1/models/{name:path}", listing),
            *(Route(path, _Endpoint(service, read), methods=["POST"]) for path, read in readers.items()),
        ],
        middleware=[
            Middleware(metrics.watching, {"/v1/models", *readers}),
            *([open_to_pages] if pages else []),
            Middleware(guarded, api_key, loopback, origins),
        ],
        exception_handlers={HTTPException: failed, Exception: failed},
    )
    app.state.end_requests = service.end_requests
    return app


def _card(served: Served, created: int) -> Document:
    """Clients look for the context under OpenRouter's name or under vLLM's."""
    extras = {"context_length": served.context, "max_model_len": served.context, "loaded": bool(served.model)}
    return {"id": served.name, "object": "model", "created": created, "owned_by": "webgguf", **extras}


def _anthropic_card(served: Served, created: int) -> Document:
    return {
        **{"id": served.name, "type": "model", "display_name": served.name, "lifecycle": "active"},
        **{"created_at": datetime.fromtimestamp(created, UTC).isoformat(), "max_input_tokens": served.context},
    }


class _Endpoint:
    """Plain ASGI, since a Starlette response hears of a disconnect only once it has begun."""

    def __init__(self, service: Service, read: Reader) -> None:
        self._service = service
        self._read = read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await self._service.body(Request(scope, receive))
        except ClientDisconnect:
            return
        outbox = Outbox()
        work = asyncio.create_task(self._service.answer(self._read, body, outbox, scope[RECORD]))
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


async def _deliver(outbox: Outbox, scope: Scope, receive: Receive, send: Send) -> None:
    """The status waits for the first document, so that a failure before then is not a broken stream."""
    wire, item = wire_of(scope), await outbox.get()
    _raise_if_bug(item)
    if not (outbox.stream and isinstance(item, dict)):
        await (wire.refusal(item) if isinstance(item, Exception) else json_response(item))(scope, receive, send)
        return

    async def write(text: str, more: bool = True) -> None:
        async with asyncio.timeout(STALL_SECONDS):
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
    sent = 0
    with suppress(TimeoutError):
        while isinstance(item, dict):
            await write(wire.event(item))
            item, sent = await outbox.get(), sent + 1
        if item:
            scope[RECORD].status = failure_of(item).status
        await write(wire.error_event(failure_of(item), sent) if item else wire.END, more=False)
    _raise_if_bug(item)


def _raise_if_bug(item: object) -> None:
    """So that uvicorn logs it."""
    if isinstance(item, Exception) and not isinstance(item, Error | HTTPException):
        raise item

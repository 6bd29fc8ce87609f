"""What is kept of each request: Prometheus's counts, and a line in the log. Neither holds any text of a client's."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from webgguf.server.pool import Pool, Served, log

RECORD = "webgguf.record"  # its key in a request's scope
CLIENT_LEFT = 499  # nginx's status for it
PROBES = ("/health", "/v1/health", "/metrics")  # which would drown the log
SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@dataclass
class Record:
    status: int = CLIENT_LEFT  # for a stream that failed, that of the failure
    model: str = ""
    tokens: tuple[int, int] = (0, 0)  # read and written


class Metrics:
    def __init__(self, pool: Pool, running: Callable[[], int], waiting: Callable[[], int]) -> None:
        self._registry = CollectorRegistry()
        counter = partial(Counter, namespace="webgguf", registry=self._registry)
        gauge = partial(Gauge, namespace="webgguf", registry=self._registry)
        histogram = partial(Histogram, namespace="webgguf", registry=self._registry)
        self._requests = counter("requests", "Requests that have ended.", ["route", "model", "status"])
        self._prompt_tokens = counter("prompt_tokens", "Tokens of prompts, cached or not.", ["model"])
        self._completion_tokens = counter("completion_tokens", "Tokens that were generated.", ["model"])
        self._seconds = histogram("request_seconds", "To the end of a response.", ["model"], buckets=SECONDS)
        self._first_seconds = histogram("first_byte_seconds", "To the start of a response.", ["model"], buckets=SECONDS)
        gauge("requests_running", "Requests that hold a slot.").set_function(running)
        gauge("requests_waiting", "Requests that wait for a slot or a model.").set_function(waiting)
        loaded = gauge("model_loaded", "1 for a model that is in memory.", ["model"])
        for served in pool.models:
            loaded.labels(served.name).set_function(partial(_is_loaded, served))

    async def page(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def watching(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        async def watch(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http" or scope["path"] in PROBES:
                await app(scope, receive, send)
                return
            scope[RECORD] = record = Record()
            started = time.perf_counter()

            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    record.status = message["status"]
                    if record.model and record.status == 200:
                        self._first_seconds.labels(record.model).observe(time.perf_counter() - started)
                await send(message)

            try:
                await app(scope, receive, noting)
            except Exception:
                record.status = 500
                raise
            finally:
                path = "/v1/models" if scope["path"].startswith("/v1/models/") else scope["path"]
                method = scope["method"] if scope["method"] in METHODS else "other"
                self._count(method, path if path in routes else "other", record, time.perf_counter() - started)

        return watch

    def _count(self, method: str, route: str, record: Record, seconds: float) -> None:
        self._requests.labels(route, record.model, record.status).inc()
        line = f"{method} {route} {record.status} {seconds:.3f}s"
        if record.model:
            read, written = record.tokens
            self._prompt_tokens.labels(record.model).inc(read)
            self._completion_tokens.labels(record.model).inc(written)
            self._seconds.labels(record.model).observe(seconds)
            line += f" model={record.model} prompt_tokens={read} completion_tokens={written}"
        log.info("%s", line)


def _is_loaded(served: Served) -> bool:
    return served.model is not None

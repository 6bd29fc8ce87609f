"""The product's server on a thread, with routes that misbehave and a worker that can be instrumented."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from webgguf.browser.projector_routes import FindProjector
from webgguf.browser.site import ASSETS, create_app
from webgguf.hosting import running

PROBE = Path(__file__).with_name("probe.js").read_text()
HELD_BYTES = 16 << 20
CORS = {"Access-Control-Allow-Origin": "*"}


@dataclass
class Site:
    folder: Path  # served under /files, and in faulty ways under /no-range and /no-length
    origin: str = ""
    worker_prefix: str = ""  # a script that runs in the worker before the product's
    drop_from: int | None = None  # a range of /files that passes this byte is cut off half-way
    stall_from: int | None = None  # a range of /files that passes this byte waits, for as long as this is set
    hang: bool = False  # where a range would be cut off, its connection stays open and silent
    refusals: list[int] = field(default_factory=list)  # the statuses that the next requests of /files get
    silent: bool = False  # no request at all is answered, for as long as this is set
    held: int = 0  # connections to /held that are open; it tells no length, and never sends past HELD_BYTES
    ranges: list[range] = field(default_factory=list)  # asked of /files

    @property
    def bytes_asked(self) -> int:
        return sum(map(len, self.ranges))


@contextmanager
def serving(
    model: Path | None,
    folder: Path,
    encoder: Path | None = None,
    find_projector: FindProjector | None = None,
    **settings: Any,
) -> Iterator[Site]:
    site = Site(folder)
    app = create_app(model, settings, _test_routes(site), encoder, find_projector)

    async def unless_silent(scope: Scope, receive: Receive, send: Send) -> None:
        while site.silent:
            await asyncio.sleep(0.01)
        await app(scope, receive, send)

    with running(unless_silent) as site.origin:
        try:
            yield site
        finally:
            site.silent, site.hang, site.stall_from = False, False, None


def plain_host(folder: Path) -> AbstractContextManager[str]:
    """A static host that sets no isolation headers and ignores Range. Yields the origin."""
    files = ExceptionMiddleware(StaticFiles(directory=folder, html=True, follow_symlink=True))

    async def without_range(scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(name, value) for name, value in scope["headers"] if name != b"range"]
        await files({**scope, "headers": headers}, receive, send)

    return running(without_range)


def publish(hub: Path, files: dict[str, Path], repo: str = "owner/repo") -> None:
    """Makes a folder, once it is served, a Hub with this repo."""
    folder, listing = hub / repo / "resolve/main", hub / "api/models" / repo
    for each in folder, listing.parent:
        each.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        shutil.copy(file, folder / name)
    listing.write_text(json.dumps({"siblings": [{"rfilename": name} for name in files]}))


def _test_routes(site: Site) -> list[Route]:
    def file_of(request: Request) -> Path:
        return site.folder / str(request.path_params["name"])

    def blank(request: Request) -> Response:
        return HTMLResponse("<!doctype html><title>blank</title><input type=file>")

    def worker(request: Request) -> Response:
        return Response(site.worker_prefix + (ASSETS / "worker.js").read_text(), media_type="text/javascript")

    async def files(request: Request) -> Response:
        file = file_of(request)
        if site.refusals:
            return Response("Not now", site.refusals.pop(0), CORS)
        if not file.exists():
            return Response("Not Found", 404, CORS)
        response = FileResponse(file, stat_result=file.stat(), headers=CORS)
        if "range" not in request.headers:
            return response
        start, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        site.ranges.append(range(start, last + 1))
        while site.stall_from is not None and last >= site.stall_from:
            await asyncio.sleep(0.01)
        if site.drop_from is None or last < site.drop_from:
            return response

        async def half() -> AsyncIterator[bytes]:
            yield file.read_bytes()[start : (start + last) // 2]
            while site.hang:
                await asyncio.sleep(0.01)
            raise ConnectionAbortedError

        span = {"Content-Range": f"bytes {start}-{last}/{file.stat().st_size}", "Content-Length": str(last + 1 - start)}
        return StreamingResponse(half(), 206, span | {"ETag": response.headers["ETag"]})

    def no_range(request: Request) -> Response:
        return Response(file_of(request).read_bytes())

    def no_length(request: Request) -> Response:
        return StreamingResponse(iter([file_of(request).read_bytes()]))

    def held(request: Request) -> Response:
        async def start() -> AsyncIterator[bytes]:
            site.held += 1
            try:
                yield file_of(request).read_bytes()[:HELD_BYTES]
                while not await request.is_disconnected():
                    await asyncio.sleep(0.01)
            finally:
                site.held -= 1

        return StreamingResponse(start())

    return [
        Route("/held/{name}", held),
        Route("/blank", blank),
        Route("/worker.js", worker),
        Route("/files/{name:path}", files),
        Route("/no-range/{name}", no_range),
        Route("/no-length/{name}", no_length),
    ]

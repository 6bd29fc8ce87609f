"""The product's server on a thread, with routes that misbehave and a worker that can be instrumented."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from webgguf.tools.server import ASSETS, create_app, create_server, listen, origin_of

PROBE = Path(__file__).with_name("probe.js").read_text()


@dataclass
class Site:
    origin: str
    folder: Path  # served under /files, and in faulty ways under /no-range, /no-length and /dropped
    worker_prefix: str = ""  # a script that runs in the worker before the product's


@contextmanager
def serving(model: Path, folder: Path, **settings: Any) -> Iterator[Site]:
    listener = listen(None)
    site = Site(origin_of(listener), folder)
    server = create_server(create_app(model, settings, _test_routes(site)))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield site
    finally:
        server.should_exit = True
        thread.join()


def _test_routes(site: Site) -> list[Route]:
    def file_of(request: Request) -> Path:
        return site.folder / str(request.path_params["name"])

    def blank(request: Request) -> Response:
        return HTMLResponse("<!doctype html><title>blank</title><input type=file>")

    def worker(request: Request) -> Response:
        return Response(site.worker_prefix + (ASSETS / "worker.js").read_text(), media_type="text/javascript")

    def whole(request: Request) -> Response:
        return FileResponse(file_of(request)) if file_of(request).exists() else Response("Not Found", 404)

    def no_range(request: Request) -> Response:
        return Response(file_of(request).read_bytes())

    def no_length(request: Request) -> Response:
        return StreamingResponse(iter([file_of(request).read_bytes()]))

    def dropped(request: Request) -> Response:
        """Hangs up half-way through any range that starts past the header's first read."""
        data = file_of(request).read_bytes()
        start, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        if start == 0:
            return whole(request)

        async def half() -> AsyncIterator[bytes]:
            yield data[start : (start + last) // 2]
            raise ConnectionAbortedError

        headers = {"Content-Range": f"bytes {start}-{last}/{len(data)}", "Content-Length": str(last + 1 - start)}
        etag = FileResponse(file_of(request), stat_result=file_of(request).stat()).headers["ETag"]
        return StreamingResponse(half(), 206, headers | {"ETag": etag})

    return [
        Route("/blank", blank),
        Route("/worker.js", worker),
        Route("/files/{name}", whole),
        Route("/no-range/{name}", no_range),
        Route("/no-length/{name}", no_length),
        Route("/dropped/{name}", dropped),
    ]

"""The site that hands out the page, one model and perhaps an encoder; everything else happens in the browser."""

import mimetypes
import os
import webbrowser
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from webgguf.browser.adapter_files import adapter_files, adapter_urls
from webgguf.browser.projector_routes import STATUS_URL, FindProjector, LazyProjector
from webgguf.errors import Error
from webgguf.gguf.parts import part_paths, unsplit_name
from webgguf.hosting import LOOPBACK, create_server, listen, origin_of

ASSETS = Path(__file__).parent.parent / "_assets"
CHAT_PORT = 28417
SETTINGS_FILE = "settings.json"
SITE_FORMAT = "webgguf-site-1"
HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",  # an upgrade must never meet an old worker in the browser's cache
}


def serve_chat(
    path: Path,
    port: int | None,
    open_browser: bool,
    settings: Mapping[str, Any],
    encoder: Path | None = None,
    find_projector: FindProjector | None = None,
    adapters: Mapping[str, Path] | None = None,
) -> None:
    """`settings` may hold temperature, context, precision and backend."""
    routes = [_file_route(f"/{url}", file) for url, file in adapter_files(adapters or {}).items()]
    app = create_app(path, {**settings, "lora": adapter_urls(adapters or {})}, routes, encoder, find_projector)
    serve(app, f"Chat with {path.name}", port, CHAT_PORT, open_browser)


def serve(app: ASGIApp, what: str, port: int | None, usual_port: int, open_browser: bool) -> None:
    """Serves until interrupted. A browser keeps chats and models by origin, so the port stays the same if it can."""
    try:
        listener = listen(usual_port if port is None else port)
    except Error:
        if port is not None:
            raise
        listener = listen(None)
    with listener, suppress(KeyboardInterrupt):
        url = f"{origin_of(listener)}/"
        print(f"{what} at {url} (Ctrl+C stops the server)", flush=True)
        if open_browser:
            # A text-mode browser holds its caller until it quits.
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        create_server(app).run([listener])


def create_app(
    model: Path | None,
    settings: Mapping[str, Any],
    extra_routes: Sequence[BaseRoute] = (),
    encoder: Path | None = None,
    find_projector: FindProjector | None = None,
) -> Starlette:
    if model and find_projector:
        extra_routes = [*extra_routes, *LazyProjector(find_projector).routes("/mmproj/{name}", ModelResponse)]
        # Its own name is not known yet.
        url = model_url(Path(f"mmproj-{unsplit_name(model.name)}"), "mmproj")
        settings = {**settings, "mmproj": url, "mmprojStatus": STATUS_URL}
    return static_app(
        built_assets(),
        [
            *extra_routes,
            *([model_route(f"/model/{model.name}", model)] if model else ()),
            *([model_route(f"/encoder/{encoder.name}", encoder)] if encoder else ()),
            Route(f"/{SETTINGS_FILE}", lambda _: JSONResponse(site_settings(model, settings, encoder))),
        ],
    )


def static_app(folder: Path, routes: Sequence[BaseRoute]) -> Starlette:
    return Starlette(
        routes=[*routes, Mount("/", _Files(directory=folder, html=True))],
        # Checking the Host keeps out a foreign page whose name has been pointed at this machine.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"]), Middleware(_isolated)],
    )


class _Files(StaticFiles):
    """Types come from Python's own table. Windows's registry may call a script text, which a browser will not run."""

    _types = mimetypes.MimeTypes()

    def file_response(self, full_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(full_path, *args, **kwargs)
        if kind := self._types.types_map[True].get(Path(full_path).suffix):
            response.headers["Content-Type"] = f"{kind}; charset=utf-8" if kind.startswith("text/") else kind
        return response


def built_assets() -> Path:
    if not (ASSETS / "worker.js").exists():
        raise Error("the web assets have not been built; run `make assets`")
    return ASSETS


def site_settings(model: Path | None, settings: Mapping[str, Any], encoder: Path | None = None) -> dict[str, Any]:
    """What the page reads first. It leaves out defaults, so that they do not outrank a user's own settings."""
    fields = {
        "format": SITE_FORMAT,
        "model": model and model_url(model),
        "encoder": encoder and model_url(encoder, "encoder"),
        "encoderBytes": encoder and sum(part.stat().st_size for part in part_paths(encoder)),
        "hub": os.environ.get("HF_ENDPOINT"),
        **settings,
    }
    return {key: value for key, value in fields.items() if value not in (None, "auto")}


def model_url(model: Path, role: str = "model") -> str:
    return f"{role}/{quote(model.name)}"


class ModelResponse(FileResponse):
    chunk_size = 1 << 20  # each chunk is a trip to a thread


def _file_route(path: str, file: Path) -> Route:
    return Route(path, lambda _: ModelResponse(file, media_type="application/octet-stream"))


def model_route(path: str, model: Path) -> Route:
    """A route in a folder has the other parts of a split model too."""
    if not model.is_file():
        raise Error(f"cannot open {model}: it is not a file")
    folder, _, name = path.rpartition("/")
    files = {part.name: part for part in part_paths(model)} | {name: model}

    async def send_model(request: Request) -> Response:
        file = files.get(request.path_params.get("name", name))
        if not file or not file.is_file():
            raise HTTPException(404)
        return ModelResponse(file, media_type="application/octet-stream")

    # A file's name may hold braces, which a route would take for a parameter.
    return Route(f"{folder}/{{name}}" if folder else path, send_model)


def _isolated(app: ASGIApp) -> ASGIApp:
    async def add_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return add_headers

"""Lends a folder of saved prompts to the engine in a headless browser. web/cache/served-prompts.ts is the other end."""

import secrets
import warnings

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from webgguf.engine.prompt_cache.entry import NAME
from webgguf.engine.prompt_cache.store import NOT_SAVED, Store


def prompt_route(store: Store) -> tuple[str, Route]:
    """Its URL, which no other program can guess, and the route."""

    async def respond(request: Request) -> Response:
        name = request.path_params["name"]
        if name == "budget":
            return JSONResponse(await store.budget())
        if name == "files":
            return JSONResponse(await store.files())
        if not NAME.fullmatch(name):
            return PlainTextResponse("no such entry", 404)
        if request.method == "PUT":
            await store.write(name, await request.body())
        elif request.method == "DELETE":
            await store.remove(name)
        else:
            return Response(await store.read(name, int(request.query_params["most"])))
        return Response()

    async def guarded(request: Request) -> Response:
        try:
            return await respond(request)
        except OSError as error:
            if request.method == "PUT":  # the browser's own warning reaches nobody
                warnings.warn(f"{NOT_SAVED}: {error.strerror}", stacklevel=1)
            return PlainTextResponse(error.strerror, 500)

    url = f"/prompts/{secrets.token_urlsafe()}/"
    return url, Route(url + "{name}", guarded, methods=["GET", "PUT", "DELETE"])

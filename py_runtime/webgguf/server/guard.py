"""Who may ask: those with the key; or, with none, this machine's programs and the pages that were named."""

import hmac
import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from webgguf.errors import Error
from webgguf.server.wire import wire_of

HEALTH = ("/health", "/v1/health")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def checked_origin(text: str) -> str:
    """As a browser would send it."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://(\[[0-9a-f:]+\]|[a-z0-9_.-]+)(:\d+)?", origin):
        raise Error(f"--allow-origin takes an origin such as http://localhost:5173, or *, and not {text!r:.80}")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def guarded(app: ASGIApp, api_key: str | None, loopback: bool, origins: Sequence[str]) -> ASGIApp:
    def refusal(headers: Headers) -> HTTPException | None:
        if api_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
            if any(hmac.compare_digest(each.strip().encode("latin-1"), api_key.encode()) for each in given):
                return None
            message = "the API key is missing or wrong; send `Authorization: Bearer KEY` or `x-api-key: KEY`"
            return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        # No page is served here, so any Origin is foreign. The Host shows a name that was pointed at this machine.
        if "origin" in headers and not {"*", headers["origin"]} & {*origins}:
            flags = "--api-key, or with --allow-origin for that page"
            return HTTPException(403, f"a web page may use this server only if it is started with {flags}")
        host = headers.get("host", "localhost")
        if loopback and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            return HTTPException(403, f"the host {host!r:.80} may be used only if the server is started with --api-key")
        return None

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and scope["path"] not in HEALTH and refusal(Headers(scope=scope))
        await (wire_of(scope).refusal(refused) if refused else app)(scope, receive, send)

    return guard

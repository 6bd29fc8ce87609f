"""How each API frames a stream and words a failure."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from webgguf.errors import ContextError, DeviceError, Error, FormatError
from webgguf.server.chat import error_document
from webgguf.server.jobs import Document
from webgguf.server.pool import UnknownModelError

_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Failure(NamedTuple):
    status: int
    message: str
    code: str | None = None
    headers: Mapping[str, str] | None = None


def failure_of(error: Exception) -> Failure:
    if isinstance(error, HTTPException):
        code = "model_not_found" if isinstance(error, UnknownModelError) else _CODES.get(error.status_code)
        return Failure(error.status_code, error.detail, code, error.headers)
    if not isinstance(error, Error):
        return Failure(500, "the server failed; its standard error says why")
    # A damaged model is the server's fault, and not the request's.
    status = 503 if isinstance(error, DeviceError) else 500 if isinstance(error, FormatError) else 400
    return Failure(status, str(error), "context_length_exceeded" if isinstance(error, ContextError) else None)


class ChatWire:
    """OpenAI's, for all but its Responses API."""

    END = "data: [DONE]\n\n"

    def event(self, document: Document) -> str:
        return f"data: {json.dumps(document)}\n\n"

    def error(self, failure: Failure) -> Document:
        status = failure.status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        return error_document(failure.message, kind, failure.code)

    def error_event(self, failure: Failure, sent: int) -> str:
        """`sent` events came before it."""
        return self.event(self.error(failure))

    def refusal(self, error: Exception) -> Response:
        failure = failure_of(error)
        return json_response(self.error(failure), failure.status, failure.headers)


class _NamedEvents(ChatWire):
    END = ""

    def event(self, document: Document) -> str:
        return f"event: {document['type']}\n{super().event(document)}"


class ResponsesWire(_NamedEvents):
    def error_event(self, failure: Failure, sent: int) -> str:
        """The event's type has the fields at the top, and clients raise only for those under `error`."""
        nested = self.error(failure)
        nested["error"]["code"] = failure.code or nested["error"]["type"]
        return self.event(nested["error"] | nested | {"type": "error", "sequence_number": sent})


class AnthropicWire(_NamedEvents):
    def error(self, failure: Failure) -> Document:
        kind = _ANTHROPIC_TYPES.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message}}


def wire_of(scope: Scope) -> ChatWire:
    path = scope["path"]
    lists_for_anthropic = path.startswith("/v1/models") and "anthropic-version" in Headers(scope=scope)
    if path.startswith("/v1/messages") or lists_for_anthropic:
        return AnthropicWire()
    return ResponsesWire() if path == "/v1/responses" else ChatWire()


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since a message may quote a lone surrogate, which has no UTF-8."""
    return Response(json.dumps(document), status, headers, media_type="application/json")

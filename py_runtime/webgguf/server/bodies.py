"""Reads requests' bodies, within limits on the size of each, on the memory of all, and on time."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import Request

MAX_BODY_BYTES = 4 << 20
MAX_ARRIVING_BYTES = 32 << 20
IMAGES_FACTOR = 8  # on both, for a model that takes images: a phone's photo is 7 MiB in base64
SMALL_BODY_BYTES = 64 << 10  # no more than a connection's own buffers, so these are taken however many others stall
BODY_SECONDS = 30


class Bodies:
    def __init__(self, takes_images: bool = False) -> None:
        factor = IMAGES_FACTOR if takes_images else 1
        self._max_body, self._max_arriving = factor * MAX_BODY_BYTES, factor * MAX_ARRIVING_BYTES
        self._arriving = 0  # bytes held of bodies that are not yet whole

    async def read(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                if (body := await self._kept(request)) is not None:
                    return body
        except TimeoutError:
            message = f"the request's body did not arrive within the limit of {BODY_SECONDS} seconds"
            raise HTTPException(408, message, {"Connection": "close"}) from None
        message = f"the server is busy: {self._max_arriving >> 20} MiB of other bodies are arriving; try again shortly"
        raise HTTPException(429, message, {"Retry-After": "1"})

    async def _kept(self, request: Request) -> bytes | None:
        """None if there was no room. The rest is still read, as most clients hear nothing until it is sent."""
        body, size = bytearray(), 0
        try:
            async for chunk in request.stream():
                whole_so_far = len(body) == size
                size += len(chunk)
                self._check_size(size)
                if whole_so_far and (size <= SMALL_BODY_BYTES or self._arriving + len(chunk) <= self._max_arriving):
                    self._arriving += len(chunk)
                    body += chunk
                else:
                    self._arriving -= len(body)
                    body.clear()
            return bytes(body) if len(body) == size else None
        finally:
            self._arriving -= len(body)
            body.clear()  # a traceback would keep it

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise HTTPException(413, f"the request's body is past the limit of {self._max_body >> 20} MiB")

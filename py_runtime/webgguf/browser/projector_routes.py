"""Hands the page a model's projector, which is fetched or converted only when the page first asks for it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from webgguf.errors import Error
from webgguf.progress import StageProgress

STATUS_URL = "mmproj-status"
POLL_SECONDS = 0.05

FindProjector = Callable[[StageProgress], Path | None]


class LazyProjector:
    def __init__(self, find: FindProjector) -> None:
        self._find = find
        self._search: Thread | None = None
        self._path: Path | None = None
        self._status: dict[str, Any] = {}

    def routes(self, path: str, response: type[FileResponse]) -> list[Route]:
        async def send_file(_: Request) -> Response:
            while (await self._poll())["state"] == "working":
                pass
            if not self._path:
                raise HTTPException(404)
            return response(self._path, media_type="application/octet-stream")

        async def send_status(_: Request) -> Response:
            """A download or a conversion may outlast a browser's patience, so the page asks this until it ends."""
            return JSONResponse(await self._poll())

        return [Route(path, send_file), Route(f"/{STATUS_URL}", send_status)]

    async def _poll(self) -> dict[str, Any]:
        """A search that found nothing, or failed, is told once and then made again."""
        if self._path and self._path.is_file():
            return {"state": "ready"}
        if not self._search:
            self._report("Looking for the vision tower", 0, 0)
            self._search = Thread(target=self._run, daemon=True)  # which Ctrl+C does not wait for
            self._search.start()
        await asyncio.sleep(POLL_SECONDS)
        status = self._status
        if status["state"] != "working":
            self._search = None
        return status

    def _run(self) -> None:
        outcome = {"state": "failed", "message": "the server could not get the vision tower; see its terminal"}
        try:
            self._path = self._find(self._report)
            outcome = {"state": "ready" if self._path else "absent"}
        except Error as error:
            outcome["message"] = str(error)
        finally:
            self._status = outcome

    def _report(self, stage: str, done: int, total: int) -> None:
        self._status = {"state": "working", "stage": stage, "done": done, "total": total}

"""The models of one server: which are loaded, and which must go to make room."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Self

from starlette.exceptions import HTTPException

from webgguf.api.model import Model
from webgguf.errors import DeviceError, Error

log = logging.getLogger("webgguf.server")


class UnknownModelError(HTTPException):
    pass


@dataclass(eq=False)
class Served:
    """A model that requests may name, whether or not it is loaded."""

    name: str
    context: int
    parallel: int
    takes_images: bool
    open: Callable[[], Model] | None  # None for one that is loaded already, and stays
    size: int = 0  # of the memory that the planner says it needs
    aliases: Sequence[str] = ()
    model: Model | None = None
    users: int = 0  # requests that hold it
    used: float = field(default_factory=time.monotonic)
    loads: int = 0
    leaving: bool = False  # it takes no more users, as another model needs its room
    lost: bool = False  # its device is

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model._name, model.info.context, model.info.parallel, bool(model._vision), None, model=model)


class Pool:
    """One task does all the loading and unloading, for the requests in the order in which they came."""

    def __init__(self, models: Sequence[Served], room: float = math.inf, idle_seconds: float = math.inf) -> None:
        self.models = models
        self._room = room
        self._idle_seconds = idle_seconds
        self._waiting: list[tuple[Served, asyncio.Future[None]]] = []
        self._changed = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    def named(self, name: object) -> Served:
        found = [each for each in self.models if name == each.name]
        if len(found := found or [each for each in self.models if name in each.aliases]) == 1:
            return found[0]
        problem = "the request names no model" if name is None else f"there is no model {name!r:.80}"
        raise UnknownModelError(404, f"{problem}; this server has {', '.join(each.name for each in self.models)}")

    def chosen_by(self, request: object) -> Served:
        """A lone model answers to any name."""
        if len(self.models) == 1:
            return self.models[0]
        if not isinstance(request, dict):
            raise Error(f"a request must be a JSON object, not {type(request).__name__}")
        return self.named(request.get("model"))

    @asynccontextmanager
    async def using(self, served: Served) -> AsyncIterator[Model]:
        """The model stays loaded until the block ends."""
        turn = asyncio.get_running_loop().create_future()
        if served.model and not (served.leaving or (served.lost and served.open)):
            self._admit(served, turn)
        else:
            self._waiting.append((served, turn))
            self._wake()
        try:
            await turn
            assert served.model
            yield served.model
        except DeviceError:
            served.lost |= turn.exception() is None
            raise
        finally:
            if not (turn.cancelled() or turn.exception()):
                served.users -= 1
                served.used = time.monotonic()
            if served.open:
                self._wake()

    def close(self) -> None:
        for served in self.models:
            if served.model and served.open:
                served.model.close()

    def _admit(self, served: Served, turn: asyncio.Future[None]) -> None:
        served.users += 1
        turn.set_result(None)

    def _wake(self) -> None:
        self._changed.set()
        self._keeper = self._keeper or asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        while True:
            self._changed.clear()
            if not await self._acted():
                idle_since = min((each.used for each in self._loaded() if not each.users), default=math.inf)
                left = idle_since + self._idle_seconds - time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), left if left < math.inf else None)

    async def _acted(self) -> bool:
        """Does the next thing that can be done now, if there is one."""
        self._waiting = [(served, turn) for served, turn in self._waiting if not turn.done()]
        loaded, wanted = self._loaded(), self._waiting[0][0] if self._waiting else None
        crowded = bool(wanted and loaded and sum(each.size for each in {wanted, *loaded}) > self._room)
        crowded &= wanted not in loaded
        for each in loaded:
            expired = each is not wanted and time.monotonic() - each.used >= self._idle_seconds
            if not each.users and (crowded or expired or each.lost):
                await self._unload(each)
                return True
        # All that could go are in use. One takes no more requests, or a busy server would never have room.
        leaver = min(loaded, key=lambda each: not each.leaving) if crowded else None
        for each in loaded:
            each.leaving = each is leaver
        if wanted and not (crowded or wanted.model):
            await self._load(wanted)
        ready = [(each, turn) for each, turn in self._waiting if each.model and not (each.leaving or each.lost)]
        for served, turn in ready:
            if not turn.done():
                self._admit(served, turn)
        return any(turn.done() for _, turn in self._waiting)

    def _loaded(self) -> list[Served]:
        """Those that may go, the least recently used first."""
        return sorted((each for each in self.models if each.model and each.open), key=lambda each: each.used)

    async def _load(self, served: Served) -> None:
        assert served.open
        started = time.monotonic()
        try:
            served.model = await asyncio.to_thread(served.open)
        except Exception as error:
            known = isinstance(error, Error)
            log.error("cannot load %s: %s", served.name, error, exc_info=not known)
            cause = str(error) if known else "the server's standard error says why"
            for each, turn in self._waiting:
                if each is served and not turn.done():
                    status = 503 if isinstance(error, DeviceError) else 500
                    turn.set_exception(HTTPException(status, f"cannot load {served.name}: {cause}"))
            return
        served.model._name, served.used = served.name, time.monotonic()
        served.loads += 1
        log.info("loaded %s on %s in %.1f s", served.name, served.model.info.backend, served.used - started)

    async def _unload(self, served: Served) -> None:
        assert served.model
        close, served.model, served.leaving, served.lost = served.model.close, None, False, False
        with suppress(Error):  # a device that is lost
            await asyncio.to_thread(close)
        del close
        gc.collect()  # an engine and its tables refer to each other, and the next model needs their memory now
        log.info("unloaded %s", served.name)

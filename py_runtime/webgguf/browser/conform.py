"""Finds the adapters within reach, and runs the conformance suite on each in a process that can be given up on."""

import json
import os
import queue
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from webgguf.backends.adapters import list_adapters, with_matrix_units
from webgguf.backends.native import OTHER_DEVICES, open_executor
from webgguf.browser import chromium, firefox
from webgguf.browser.site import built_assets, create_app, model_url
from webgguf.conformance.report import Entry, Report, apply, new_entry, new_report
from webgguf.conformance.suite import Choice, Event
from webgguf.errors import DeviceError
from webgguf.hosting import running

Emit = Callable[[Event], None]


@dataclass(frozen=True)
class Job:
    choice: Choice
    default_limits: bool
    model: Path | None


@dataclass(frozen=True)
class Lane:
    """An adapter. While `start`'s context is open, the suite runs on it and emits events from another thread."""

    name: str
    backend: str
    flags: list[str]
    start: Callable[[Job, Emit], AbstractContextManager[None]]


def find_lanes(backend: str, device: int | None, browser: str | None) -> list[Lane]:
    if backend in OTHER_DEVICES:
        if browser is not None:
            raise DeviceError(f"the {backend} back end does not run in a browser")
        with closing(open_executor(backend, device)) as executor:
            name = executor.caps.adapter
        return [Lane(name, backend, ["--backend", backend], partial(run_natively, backend))]
    lanes = []
    if browser is None and backend != "webgpu":
        for index, adapter in enumerate(list_adapters()):
            if backend in ("auto", adapter.caps.backend) and device in (None, index):
                flags = ["--device", str(index)]
                lanes.append(Lane(adapter.caps.adapter, adapter.caps.backend, flags, partial(run_natively, index)))
                if with_matrix_units(adapter):  # models run through Dawn, and wgpu is then a second opinion
                    on_dawn = partial(run_natively, index, matrix_units=True)
                    lanes.append(Lane(adapter.caps.adapter, adapter.caps.backend, flags, on_dawn))
    if device is None and backend in ("auto", "webgpu"):
        for program in find_browsers(browser):
            lanes.append(Lane(Path(program).name, "webgpu", ["--browser", program], partial(run_in_browser, program)))
    if not lanes:
        raise DeviceError("no adapter or browser matches; `webgguf devices` lists the native adapters")
    return lanes


def find_browsers(chosen: str | None) -> list[str]:
    """The chosen one, or else the first Chromium and the first Firefox on PATH."""
    if chosen := chosen or os.environ.get("WEBGGUF_BROWSER"):
        if not shutil.which(chosen):
            raise DeviceError(f"the browser {chosen} is not a program")
        return [chosen]
    families = (chromium.PROGRAMS, firefox.PROGRAMS) if os.name == "posix" else ()
    return [found for names in families if (found := next(filter(shutil.which, names), None))]


def run_lanes(lanes: list[Lane], job: Job, patience: float, show: Callable[[str], None]) -> Report:
    build = json.loads((built_assets() / "conformance-build.json").read_text("utf-8"))
    entries = []
    for lane in lanes:
        entries.append(run_lane(lane, job, patience, show))
        if entries[-1]["status"] == "interrupted":
            break
    return new_report(build, entries)


def run_lane(lane: Lane, job: Job, patience: float, show: Callable[[str], None]) -> Entry:
    """Whatever becomes of the adapter, the entry keeps the results so far and says how the run ended."""
    flags = [*lane.flags, "--default-limits"] if job.default_limits else lane.flags
    entry = new_entry(lane.name, lane.backend, flags, str(job.model) if job.model else None)
    events: queue.Queue[Event] = queue.Queue()
    show(f"{lane.name}: starting")
    try:
        with lane.start(job, events.put):
            while entry["status"] == "running":
                try:
                    event = events.get(timeout=patience)
                except queue.Empty:
                    event = {"status": "hung", "problem": f"no progress for {patience:g} s"}
                apply(entry, event)
                if "running" in event:
                    show(f"{lane.name}: {event['running']}")
    except KeyboardInterrupt:
        apply(entry, {"status": "interrupted", "problem": "stopped by Ctrl-C"})
    return entry


@contextmanager
def run_natively(device: int | str, job: Job, emit: Emit, matrix_units: bool = False) -> Iterator[None]:
    settings: dict[str, object] = {"device": device, "matrix_units": matrix_units}
    settings |= {"default_limits": job.default_limits, "model": job.model, **asdict(job.choice)}
    command = [sys.executable, "-m", "webgguf.conformance.native", json.dumps(settings, default=str)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):

        def relay() -> None:
            for line in process.stdout or ():
                if line.startswith("{") and line.endswith("}\n"):  # a driver may print too
                    emit(json.loads(line))
            log.seek(0)
            last_words = " ".join(log.read().split())[-300:]
            emit({"status": "lost", "problem": f"its process ended with status {process.wait()}. {last_words}".strip()})

        reader = threading.Thread(target=relay, daemon=True)
        reader.start()
        try:
            yield
        finally:
            process.kill()
            reader.join()


@contextmanager
def run_in_browser(program: str, job: Job, emit: Emit) -> Iterator[None]:
    async def relay(request: Request) -> Response:
        if request.method == "POST":
            emit(await request.json())
            return Response()
        settings = {"defaultLimits": job.default_limits, **asdict(job.choice)}
        return JSONResponse({"settings": settings, "model": job.model and model_url(job.model)})

    secret = secrets.token_urlsafe()
    app = create_app(job.model, {}, [Route(f"/conformance/{secret}", relay, methods=["GET", "POST"])])
    family = firefox.Firefox if "firefox" in Path(program).name.lower() else chromium.Chromium
    with (
        running(app) as origin,
        closing(family(f"{origin}/conformance.html#relay={secret}", program)) as browser,
    ):
        threading.Thread(target=lambda: emit({"status": "lost", "problem": browser.wait()}), daemon=True).start()
        yield

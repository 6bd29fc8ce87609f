"""The `serve` command."""

import logging
import os
import sys
import warnings
from contextlib import ExitStack, closing, suppress
from typing import Annotated

import typer

from webgguf.cli.common import describe, open_model, printable
from webgguf.cli.flags import ServeFlags, memory_size
from webgguf.cli.progress import terminal_progress
from webgguf.errors import Error

GRACE_SECONDS = 10  # for answers to finish once the server is told to stop
IDLE_SECONDS = 300
BACKLOG = 10_000  # lines of the log
SWITCH_SECONDS = 0.0002  # a step takes Python's lock many times, and by default waits 5 ms each time for a busy thread
ApiKey = Annotated[str | None, typer.Option(envvar="WEBGGUF_API_KEY", help="What clients must send as a bearer token.")]
Names = Annotated[
    list[str], typer.Argument(metavar="[NAME=]MODEL...", help="Requests choose among several by their `model`.")
]
Origins = Annotated[
    list[str] | None, typer.Option(metavar="ORIGIN", help="Let pages at this origin, or at *, ask. May be repeated.")
]
Idle = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="SECONDS",
        help=f"Unload a model this long after its use; 0 is never. Default: {IDLE_SECONDS}, or for a lone model 0.",
    ),
]


def serve(
    names: Names,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    api_key: ApiKey = None,
    queue: Annotated[int, typer.Option(min=0, help="Requests that may wait. More get a 429.")] = 32,
    allow_origin: Origins = None,
    idle: Idle = None,
    memory: Annotated[str | None, typer.Option(help="For all the models, as in `plan`. Default: what is free.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only failures, and not each request.")] = False,
    *,
    options: ServeFlags,
) -> None:
    """Serve models with OpenAI's and Anthropic's APIs."""
    from webgguf.hosting import create_server, listen, origin_of
    from webgguf.server.app import create_app
    from webgguf.server.catalogue import name_and_source, pool_of
    from webgguf.server.guard import checked_origin, is_loopback
    from webgguf.server.pool import Pool, Served

    if api_key is not None and not api_key.strip():
        raise Error("the API key is empty")
    origins, size = [checked_origin(origin) for origin in allow_origin or ()], memory_size(memory)
    # The port comes first, so that one that is taken does not cost a load.
    with listen(port, host) as listener, ExitStack() as stack:
        loopback = is_loopback(listener.getsockname()[0])
        if not (loopback or api_key):
            warnings.warn(f"anyone who can reach {host} can use the model; consider --api-key", stacklevel=1)
        if len(names) == 1 and not idle:
            name, source = name_and_source(names[0])
            model = stack.enter_context(open_model(source, options))
            model._name = name or model._name
            typer.echo(describe(model.info), err=True)
            pool = Pool([Served.of(model)])
        else:
            with terminal_progress() as progress:
                pool = pool_of(names, options, size, IDLE_SECONDS if idle is None else idle, progress)
            stack.enter_context(closing(pool))
        start_log(logging.WARNING if quiet else logging.INFO)
        served = printable(", ".join(each.name for each in pool.models))
        print(f"Serving {served} at {origin_of(listener)}/v1 (Ctrl+C stops the server)", flush=True)
        app = create_app(pool, api_key and api_key.strip(), queue, loopback, origins)
        sys.setswitchinterval(SWITCH_SECONDS)
        with suppress(KeyboardInterrupt):
            create_server(app, GRACE_SECONDS, app.state.end_requests).run([listener])


def start_log(level: int) -> None:
    """Lines are written by a thread, and dropped past a backlog, so that a pipe that no one reads stalls no request."""
    from logging.handlers import QueueHandler
    from queue import Full, Queue
    from threading import Thread

    from webgguf.server.pool import log

    records: Queue[logging.LogRecord] = Queue(BACKLOG)

    class Handler(QueueHandler):
        def enqueue(self, record: logging.LogRecord) -> None:
            with suppress(Full):
                records.put_nowait(record)

    def write() -> None:
        with suppress(OSError):
            while True:  # past Python's buffer, whose lock a thread must not hold at exit
                os.write(2, f"{printable(records.get().getMessage())}\n".encode(errors="replace"))

    Thread(target=write, name="webgguf-log", daemon=True).start()
    handler = Handler(records)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False

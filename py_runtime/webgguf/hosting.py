"""Puts an ASGI app on a port. The browser's sites and the API server both use it."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from starlette.types import ASGIApp

from webgguf.errors import Error

LOOPBACK = "127.0.0.1"
FAREWELL_SECONDS = 3  # for responses that were ended to say so, before their connections are cut


def listen(port: int | None, host: str = LOOPBACK) -> socket.socket:
    """Binds `port`, or any free one."""
    try:
        family, *_, address = socket.getaddrinfo(host, 0, socket.AF_INET6 if ":" in host else socket.AF_INET)[0]
        listener = socket.create_server((address[0], port or 0), family=family)
        # Connections inherit this, which asyncio does not set for such a socket. Without it small writes wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (socket.gaierror, UnicodeError) as error:
        raise Error(f"cannot listen on {host!r}: it is not a known host") from error
    except OverflowError as error:
        raise Error(f"{port} is not a port number") from error
    except OSError as error:
        flag = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        raise Error(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another with {flag}"
        ) from error


def origin_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp, grace_seconds: int = 1, end: Callable[[], None] | None = None) -> uvicorn.Server:
    """Once it is told to stop, responses have `grace_seconds` to finish. Then `end` is asked to end the rest."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            if end:
                asyncio.get_running_loop().call_later(grace_seconds, end)
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        timeout_graceful_shutdown=grace_seconds + (FAREWELL_SECONDS if end else 0),
        timeout_keep_alive=75,  # longer than clients and load balancers, or one may reuse a connection as it closes
        ws_per_message_deflate=False,
        ws_max_size=1 << 30,
        ws_ping_interval=None,
    )
    return Server(config)


@contextmanager
def running(app: ASGIApp) -> Iterator[str]:
    """Serves on a free port from another thread, and yields the origin."""
    with listen(None) as listener:
        server = create_server(app)
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield origin_of(listener)
        finally:
            server.should_exit = True
            thread.join()

"""The `serve` command."""

import sys
import warnings
from contextlib import suppress
from typing import Annotated

import typer

from webgguf.cli.common import describe, open_model
from webgguf.cli.flags import ModelName, ServeFlags
from webgguf.errors import Error

GRACE_SECONDS = 10  # for answers to finish once the server is told to stop
SWITCH_SECONDS = 0.0002  # a step takes Python's lock many times, and by default waits 5 ms each time for a busy thread
ApiKey = Annotated[str | None, typer.Option(envvar="WEBGGUF_API_KEY", help="What clients must send as a bearer token.")]


def serve(
    name: ModelName,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    api_key: ApiKey = None,
    queue: Annotated[int, typer.Option(min=0, help="Requests that may wait. More get a 429.")] = 32,
    *,
    options: ServeFlags,
) -> None:
    """Serve MODEL with OpenAI's API."""
    from webgguf.hosting import create_server, listen, origin_of
    from webgguf.server.app import create_app, is_loopback

    if api_key is not None and not api_key.strip():
        raise Error("the API key is empty")
    # The port comes first, so that one that is taken does not cost a load.
    with listen(port, host) as listener:
        loopback = is_loopback(listener.getsockname()[0])
        if not (loopback or api_key):
            warnings.warn(f"anyone who can reach {host} can use the model; consider --api-key", stacklevel=1)
        with open_model(name, options) as model:
            typer.echo(describe(model.info), err=True)
            print(f"Serving {model._name} at {origin_of(listener)}/v1 (Ctrl+C stops the server)", flush=True)
            app = create_app(model, api_key and api_key.strip(), queue, loopback)
            sys.setswitchinterval(SWITCH_SECONDS)
            with suppress(KeyboardInterrupt):
                create_server(app, GRACE_SECONDS, app.state.end_requests).run([listener])

"""What the loopback server hands out, and to whom."""

import mimetypes
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from tests.browser.conftest import Tiny
from tests.browser.loopback import Site
from webgguf.browser.site import create_app, serve_chat
from webgguf.errors import Error
from webgguf.hosting import listen, running


def get(site: Site, path: str, **headers: str) -> HTTPResponse:
    connection = HTTPConnection(urlsplit(site.origin).netloc)
    connection.request("GET", path, headers=headers | {"Connection": "close"})
    return connection.getresponse()


def test_a_range_of_the_model(site: Site, tiny: Tiny) -> None:
    with get(site, f"/model/{tiny.path.name}", Range="bytes=100-299") as response:
        assert (response.status, response.read()) == (206, tiny.path.read_bytes()[100:300])


@pytest.mark.parametrize("path", ["/", "/webgguf.js", "/pyodide/pyodide.asm.wasm"])
def test_assets_are_cross_origin_isolated(site: Site, path: str) -> None:
    with get(site, path) as response:
        assert response.status == 200
        assert response.headers["Cross-Origin-Opener-Policy"] == "same-origin"
        assert response.headers["Cross-Origin-Embedder-Policy"] == "require-corp"


@pytest.mark.parametrize("path", ["/model/config.json", "/model/", "/../errors.py", "/%2e%2e/errors.py", "/control"])
def test_nothing_else_is_served(site: Site, tiny: Tiny, path: str) -> None:
    assert tiny.path.with_name("config.json").exists()
    with get(site, path) as response:
        assert response.status == 404


@pytest.mark.parametrize(("host", "status"), [("localhost:80", 200), ("example.test", 400), ("localhost.test", 400)])
def test_only_loopback_names_are_accepted_as_host(site: Site, host: str, status: int) -> None:
    with get(site, "/settings.json", Host=host) as response:
        assert response.status == status


def test_a_busy_port_is_named(tiny: Tiny) -> None:
    with listen(None) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Error, match=f"port {port}: Address already in use"):
            serve_chat(tiny.path, port, False, {})


def test_types_do_not_come_from_the_systems_registry(monkeypatch: pytest.MonkeyPatch) -> None:
    mimetypes.init()
    expected = {"worker.js": "javascript", "pyodide/pyodide.mjs": "javascript", "pyodide/pyodide.asm.wasm": "wasm"}
    for suffix in ".js", ".mjs", ".wasm", ".html":
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    with running(create_app(None, {})) as origin:
        for name, kind in (expected | {"": "text/html"}).items():
            with urlopen(f"{origin}/{name}") as response:
                assert kind in response.headers["Content-Type"]

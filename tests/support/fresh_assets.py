"""A pytest plugin: the browser runs a copy of the package and the shaders, so every run first rebuilds that copy."""

from web.build import build


def pytest_sessionstart() -> None:
    build()

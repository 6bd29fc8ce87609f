"""A pytest plugin: the browser runs a copy of the package and the shaders, so every run first rebuilds that copy."""

from native_backends.build import build as build_native
from web.build import build


def pytest_sessionstart(session) -> None:
    if not hasattr(session.config, "workerinput"):  # xdist's workers start after their controller has built
        build()
        build_native()

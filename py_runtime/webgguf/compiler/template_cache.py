"""Keeps compiled shader templates between runs. Compiling them takes Jinja a tenth of a second at every start."""

import sys
from contextlib import suppress

import jinja2
from jinja2.bccache import Bucket


class _Cache(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # a full disk costs only time
            super().dump_bytecode(bucket)


def template_cache() -> jinja2.BytecodeCache | None:
    """In Jinja's own folder, which only this user can write to. An entry serves only the source that made it."""
    if sys.platform == "emscripten":  # the snapshot holds them compiled
        return None
    try:
        return _Cache(pattern=f"webgguf-{jinja2.__version__}-%s.cache")
    except (OSError, RuntimeError):  # there is no such folder to be had
        return None

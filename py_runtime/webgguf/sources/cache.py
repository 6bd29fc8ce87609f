"""Where downloaded and converted models are kept."""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from webgguf.folders import cache_root
from webgguf.gguf.header import Header, read_header, read_part
from webgguf.gguf.source import FilePart, Source

# Raise this when the layout changes, or when the converter would write a different file.
FORMAT_VERSION = 1


def entry(section: str, identity: str, file_name: str) -> Path:
    """The place for a file, in a folder of its own that `identity` decides."""
    root = cache_root()
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
    return root / f"v{FORMAT_VERSION}" / section / digest / re.sub(r"[^\w.-]", "_", file_name, flags=re.ASCII)[-120:]


def make_once(path: Path, make: Callable[[], object]) -> Path:
    """Calls `make` unless `path` exists. A second process waits for the first, and does not repeat its work."""
    from filelock import FileLock  # slow to import, and a local file needs no lock

    if not path.exists():
        with FileLock(path.with_name(path.name + ".lock")):
            if not path.exists():
                make()
    return path


def check_gguf(path: Path, name: str) -> None:
    """Raises unless `path` is a whole GGUF file. The error calls it `name`."""
    source = FilePart(path)
    source.name = name
    _wait(read_part(source))


def header_of(source: Source) -> Header:
    return _wait(read_header(source))


def _wait(reading: Coroutine[Any, Any, Header]) -> Header:
    # The caller's thread may already be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, reading).result()

"""Where downloaded and converted models are kept."""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from webgguf.folders import cache_root
from webgguf.gguf.header import Header, read_header, read_part
from webgguf.gguf.source import FilePart, Source

# Raise this when the layout changes, or when the converter would write a different file.
FORMAT_VERSION = 1

T = TypeVar("T")


def section(name: str) -> Path:
    return cache_root() / f"v{FORMAT_VERSION}" / name


def entry(kind: str, identity: str, file_name: str) -> Path:
    """The place for a file, in a folder of its own that `identity` decides."""
    folder = section(kind) / _digest(identity)
    return folder / re.sub(r"[^\w.-]", "_", file_name, flags=re.ASCII)[-120:]


def make_once(path: Path, make: Callable[[], object]) -> Path:
    """Calls `make` unless `path` exists. A second process waits for the first, and does not repeat its work."""
    from filelock import FileLock  # slow to import, and a local file needs no lock

    if not path.exists():
        with FileLock(path.with_name(path.name + ".lock")):
            if not path.exists():
                make()
    return path


@contextmanager
def superseding(folder: Path, origin: str) -> Iterator[None]:
    """If the block ends well, what other entries made from earlier states of `origin` is removed."""
    from webgguf.atomic import remove_abandoned

    mark = f"origin-{_digest(origin)}"
    with suppress(OSError):  # a cache that cannot be written may still hold the file
        folder.mkdir(parents=True, exist_ok=True)
        (folder / mark).touch()
    yield
    for outdated in {each.parent for each in folder.parent.glob(f"*/{mark}")} - {folder}:
        remove_abandoned(outdated)
        for model in outdated.glob("*.gguf"):
            with suppress(OSError):  # Windows keeps a file that is open, until a later load
                model.unlink()


def _digest(identity: str) -> str:
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]


def check_gguf(path: Path, name: str) -> None:
    """Raises unless `path` is a whole GGUF file. The error calls it `name`."""
    source = FilePart(path)
    source.name = name
    wait(read_part(source))


def header_of(source: Source) -> Header:
    return wait(read_header(source))


def wait(reading: Coroutine[Any, Any, T]) -> T:
    # The caller's thread may already be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, reading).result()

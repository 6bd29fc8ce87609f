"""Writes a file so that it appears whole or not at all, and clears up after a writer that was killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from webgguf.errors import Error

_PREFIX = ".converting-"
_LOCK = ".lock"  # its writer holds it, and the system lets go of it when that process dies


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `out` if the block ends well."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(out.parent)
        with TemporaryDirectory(prefix=_PREFIX, dir=out.parent) as scratch, FileLock(Path(scratch, _LOCK)):
            yield Path(scratch, out.name)
            Path(scratch, out.name).replace(out)
    except OSError as error:
        raise Error(f"cannot write {out}: {error.strerror or error}") from error


def remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # a lock that is held, or another user's folder
            # Until it has a draft, its writer may be yet to take the lock.
            if any(file.name != _LOCK for file in scratch.iterdir()):
                with FileLock(scratch / _LOCK, timeout=0):
                    pass
                shutil.rmtree(scratch)

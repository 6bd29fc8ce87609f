"""A store in a folder of this computer, which several processes may use at once."""

import asyncio
import errno
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from webgguf.engine.prompt_cache.entry import NAME, VERSION
from webgguf.engine.prompt_cache.store import StoredFile
from webgguf.errors import Error

DISK_BYTES = 4 << 30
SPARE_BYTES = 256 << 20  # of the disk, left for everything else
PARTIAL = re.compile(rf"{NAME.pattern}\.\w+\.partial")
ABANDONED_SECONDS = 3600


class FolderStore:
    """An entry appears whole, by a rename, and never changes. So there is no need for a lock."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(os.path.expanduser(folder), f"prompts-v{VERSION}").absolute()  # noqa: PTH111
        try:
            self._make_folder()
        except (OSError, ValueError) as error:
            cause = "it is not a folder" if isinstance(error, NotADirectoryError | FileExistsError) else None
            raise Error(f"cannot keep prompts in {folder}: {cause or getattr(error, 'strerror', error)}") from error

    async def budget(self) -> int:
        return DISK_BYTES

    async def names(self) -> list[str]:
        return await asyncio.to_thread(self._names)

    async def files(self) -> list[StoredFile]:
        return await asyncio.to_thread(self._files)

    async def read(self, name: str, most: int) -> bytes:
        return await asyncio.to_thread(self._read, name, most)

    async def write(self, name: str, data: bytes) -> None:
        await asyncio.to_thread(self._write, name, data)

    async def remove(self, path: str) -> None:
        await asyncio.to_thread((self._folder / path).unlink, missing_ok=True)

    def _make_folder(self) -> None:
        """Entries hold the prompts' tokens, so they are for their owner alone."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _names(self) -> list[str]:
        with suppress(FileNotFoundError), os.scandir(self._folder) as found:  # it may be cleared at any time
            return [each.name for each in found if each.is_file(follow_symlinks=False)]
        return []

    def _files(self) -> list[StoredFile]:
        """Also clears up after a writer that was killed."""
        files = []
        for name in self._names():
            with suppress(FileNotFoundError):
                status = (self._folder / name).stat()
                if NAME.fullmatch(name):
                    files.append(StoredFile(name, status.st_size, status.st_mtime))
                elif PARTIAL.fullmatch(name) and status.st_mtime < time.time() - ABANDONED_SECONDS:
                    (self._folder / name).unlink()
        return files

    def _read(self, name: str, most: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            return file.read(most)

    def _write(self, name: str, data: bytes) -> None:
        self._make_folder()
        if shutil.disk_usage(self._folder).free < len(data) + SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"the disk that holds {self._folder.parent} is nearly full")
        descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            Path(partial).replace(self._folder / name)
        finally:
            Path(partial).unlink(missing_ok=True)

"""Where a model's bytes come from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from webgguf.errors import Error, FormatError
from webgguf.gguf.parts import part_paths


class Source(Protocol):
    name: str
    size: int

    async def read(self, offset: int, length: int) -> bytes:
        """Exactly `length` bytes, or an error."""


class JoinedSource:
    """A model's parts end to end, as one file. `read_header` gives their tensors offsets in it."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.name = parts[0].name
        self.size = sum(part.size for part in parts)

    async def read(self, offset: int, length: int) -> bytes:
        pieces, start = [], 0
        for part in self.parts:
            first, end = max(offset - start, 0), min(offset + length - start, part.size)
            if first < end:
                pieces.append(await part.read(first, end - first))
            start += part.size
        if offset + length > self.size:
            raise FormatError(f"{self.name} is cut short: it ends before byte {offset + length:,}")
        return b"".join(pieces)


class FileSource(JoinedSource):
    """The model at `path`, which may be any one of its parts."""

    def __init__(self, path: Path) -> None:
        self.files = [FilePart(part) for part in part_paths(path)]
        super().__init__(self.files)


class FilePart:
    """The file that was at `path` when this was made. Bytes of any other are never returned."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        try:
            status = path.stat()
        except OSError as error:
            raise Error(f"cannot open {path}: {error.strerror}") from error
        self.size, self._stamp = status.st_size, _stamp(status)

    def is_unchanged(self, descriptor: int) -> bool:
        """Asked after a read, so that it also sees a file that was being written over in place."""
        return _stamp(os.fstat(descriptor)) == self._stamp

    async def read(self, offset: int, length: int) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read(length)
                unchanged, size = self.is_unchanged(file.fileno()), os.fstat(file.fileno()).st_size
        except OSError as error:
            raise Error(f"cannot read {self.path}: {error.strerror}") from error
        if len(data) < length or size < self.size:
            raise FormatError(f"{self.name} is cut short: it ends before byte {max(offset + length, self.size):,}")
        if not unchanged:
            raise Error(f"{self.path} changed while it was being read; load it again")
        return data


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class BytesSource:
    def __init__(self, data: bytes, name: str = "memory") -> None:
        self.data = data
        self.name = name
        self.size = len(data)

    async def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]

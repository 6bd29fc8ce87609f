"""Where a model's bytes come from."""

from pathlib import Path
from typing import Protocol

from webgguf.errors import Error, FormatError


class Source(Protocol):
    name: str
    size: int

    async def read(self, offset: int, length: int) -> bytes:
        """Exactly `length` bytes, or an error."""


class FileSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        try:
            self.size = path.stat().st_size
        except OSError as error:
            raise Error(f"cannot open {path}: {error.strerror}") from error

    async def read(self, offset: int, length: int) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read(length)
        except OSError as error:
            raise Error(f"cannot read {self.path}: {error.strerror}") from error
        if len(data) < length:
            raise FormatError(f"{self.name} is cut short: it ends before byte {offset + length:,}")
        return data


class BytesSource:
    def __init__(self, data: bytes, name: str = "memory") -> None:
        self.data = data
        self.name = name
        self.size = len(data)

    async def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]

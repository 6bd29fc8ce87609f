"""Reads the header of a model on a server, so that one that cannot run is refused before its download."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from webgguf.errors import FormatError
from webgguf.gguf.header import Header
from webgguf.gguf.source import JoinedSource
from webgguf.sources.cache import header_of

# Raises if the caller has no use for the model.
Check = Callable[[Header], object]


class HttpResponse(NamedTuple):
    headers: Mapping[str, str]  # with names in lower case
    chunks: Iterable[bytes]


# Makes a GET request for one file, with these headers.
Get = Callable[[dict[str, str]], AbstractContextManager[HttpResponse]]


class UnknownSizeError(Exception):
    pass


class HeaderReadError(Exception):
    """Ends a download once its header is known."""


def only_header(header: Header) -> None:
    """The check of a caller that wants no weights. It is also shown the header that a checkpoint would be given."""
    raise HeaderReadError(header)


def check_remote(parts: Sequence[tuple[str, Get]], check: Check) -> None:
    """`parts` has each part's name. If the server does not tell a size, only the download can say what the file is."""
    with suppress(UnknownSizeError):
        check(header_of(JoinedSource([RemoteFile(name, get) for name, get in parts])))


class RemoteFile:
    def __init__(self, name: str, get: Get) -> None:
        self.name = name
        self._get = get
        with get({"Range": "bytes=0-0"}) as response:
            size = response.headers.get("content-range", response.headers.get("content-length", "")).rpartition("/")[2]
        if not size.isdecimal():
            raise UnknownSizeError
        self.size = int(size)

    async def read(self, offset: int, length: int) -> bytes:
        with self._get({"Range": f"bytes={offset}-{offset + length - 1}"}) as response:
            # A server that ignores Range starts from the first byte, and is hung up on.
            sent = re.match(r"bytes (\d+)-", response.headers.get("content-range", ""))
            start, data = offset - (int(sent[1]) if sent else 0), bytearray()
            for chunk in response.chunks:
                data += chunk
                if len(data) >= start + length:
                    return bytes(data[start : start + length])
        raise FormatError(f"the download of {self.name} was cut short inside its header; try again")

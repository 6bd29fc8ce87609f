"""GGUF files put together byte by byte, so that tests can make ones that no writer would."""

import asyncio
import struct
from collections.abc import Sequence
from pathlib import Path

from webgguf.gguf.header import Header, read_header
from webgguf.gguf.source import BytesSource, FileSource

UINT32, STRING, ARRAY = 4, 8, 9


def header_of(file: Path | bytes) -> Header:
    return asyncio.run(read_header(FileSource(file) if isinstance(file, Path) else BytesSource(file)))


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def key(name: str, type_id: int, value: bytes) -> bytes:
    return string(name) + struct.pack("<I", type_id) + value


def tensor(name: str, sizes: Sequence[int], type_id: int = 0, offset: int = 0) -> bytes:
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, type_id, offset)


def gguf_file(keys: Sequence[bytes] = (), tensors: Sequence[bytes] = (), data: bytes = b"", version: int = 3) -> bytes:
    head = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join([*keys, *tensors])
    return head + bytes(-len(head) % 32) + data

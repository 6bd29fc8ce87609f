"""The format of an entry: up to a block of tokens, and their state. docs/storage.md describes it."""

import hashlib
import re
import struct
import zlib
from typing import NamedTuple, Self

from webgguf.errors import FormatError

VERSION = 1
MAGIC = b"WGPC"
BLOCK_TOKENS = 256
HEAD = struct.Struct("<4sIII")  # the magic, the version, the checksum and `ahead`
MAX_HEAD_BYTES = HEAD.size + 4 * BLOCK_TOKENS
NAME = re.compile(r"([0-9a-f]{32})-([0-9a-f]{32})-([1-9][0-9]{0,2})\.(cells|rings)")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Name(NamedTuple):
    """Entries form a tree, so an `id` stands for the model's key and for every token up to the entry's last."""

    parent: str  # the `id` of the block before, or the key
    id: str
    length: int
    has_rings: bool  # it holds the window rings and recurrent state too

    @classmethod
    def of(cls, parent: str, tokens: list[int], has_rings: bool) -> Self:
        return cls(parent, digest(parent.encode() + bytes([has_rings]) + _packed(tokens)), len(tokens), has_rings)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for a file that is not ours."""
        match = NAME.fullmatch(text)
        return cls(match[1], match[2], int(match[3]), match[4] == "rings") if match else None

    def __str__(self) -> str:
        return f"{self.parent}-{self.id}-{self.length}.{'rings' if self.has_rings else 'cells'}"

    def starts(self, tokens: list[int]) -> bool:
        """Whether these tokens, which follow its parent, begin with its own."""
        return self == Name.of(self.parent, tokens[: self.length], self.has_rings)


class Head(NamedTuple):
    tokens: list[int]
    ahead: int  # how many positions past its last token the rings have seen


def head_bytes(name: Name) -> int:
    return HEAD.size + 4 * name.length


def encode(name: Name, head: Head, state: list[bytes]) -> bytes:
    checksum = _seed(name, head)
    for part in state:
        checksum = zlib.crc32(part, checksum)
    return b"".join([HEAD.pack(MAGIC, VERSION, checksum, head.ahead), _packed(head.tokens), *state])


def decode_head(name: Name, data: bytes) -> Head:
    """Only `decode` vouches for `ahead`."""
    if len(data) >= head_bytes(name):
        magic, version, _, ahead = HEAD.unpack_from(data)
        tokens = list(struct.unpack_from(f"<{name.length}I", data, HEAD.size))
        if (magic, version) == (MAGIC, VERSION) and name.starts(tokens):
            return Head(tokens, ahead)
    raise FormatError(f"{name} is not the entry that its name says")


def decode(name: Name, data: bytes, state_bytes: int) -> tuple[Head, memoryview]:
    head, state = decode_head(name, data), memoryview(data)[head_bytes(name) :]
    _, _, checksum, _ = HEAD.unpack_from(data)
    if len(state) != state_bytes or zlib.crc32(state, _seed(name, head)) != checksum:
        raise FormatError(f"{name} is damaged")
    return head, state


def _seed(name: Name, head: Head) -> int:
    """With its name in the checksum, one model's entry cannot pass for another's."""
    return zlib.crc32(f"{name} {head.ahead}".encode())


def _packed(tokens: list[int]) -> bytes:
    return struct.pack(f"<{len(tokens)}I", *tokens)

"""A GGUF file's metadata and table of tensors, read and checked without touching its weights."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar, overload

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.cursor import Cursor
from webgguf.gguf.ggml_types import GGML_TYPES
from webgguf.gguf.sniff import SNIFF_BYTES, describe
from webgguf.gguf.source import JoinedSource, Source

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_DEFAULT_ALIGNMENT = 32
_MAX_ENTRIES = 1 << 16
_MAX_NAME_BYTES = 1 << 10
_MAX_DIMENSIONS = 4
_MAX_ELEMENTS = 1 << 40
_REQUIRED = object()

_Kind = TypeVar("_Kind")
_Default = TypeVar("_Default")


@dataclass(frozen=True)
class TensorInfo:
    """`shape` is in NumPy's order, slowest first, and `offset` counts from the start of the file."""

    name: str
    shape: tuple[int, ...]
    type_name: str
    offset: int
    nbytes: int


@dataclass(frozen=True, repr=False)
class Header:
    name: str
    version: int
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]
    file_size: int

    @property
    def architecture(self) -> str:
        return self.get("general.architecture", str)

    @overload
    def get(self, key: str, kind: type[_Kind]) -> _Kind: ...
    @overload
    def get(self, key: str, kind: type[_Kind], default: _Default) -> _Kind | _Default: ...
    def get(self, key: str, kind: type, default: object = _REQUIRED) -> object:
        """The value of `key`, which must be of `kind`: int, float, str, bool or list. An int may stand for a float."""
        if key not in self.metadata:
            if default is _REQUIRED:
                raise FormatError(f"{self.name} lacks the key {key}")
            return default
        value = self.metadata[key]
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is not kind:
            raise FormatError(f"{self.name}: the key {key} should be {kind.__name__}, not {type(value).__name__}")
        return value


async def read_header(source: Source) -> Header:
    """The header of a whole model. A split one has its first part's keys, and every part's tensors."""
    parts = [await read_part(part) for part in (source.parts if isinstance(source, JoinedSource) else [source])]
    first = parts[0]
    if len(parts) == 1:
        if (count := first.get("split.count", int, 1)) > 1:
            raise FormatError(
                f"{first.name} is one of a model's {count} parts, whose names must end as in -00001-of-{count:05}.gguf"
            )
        return first

    tensors: dict[str, TensorInfo] = {}
    start, total = 0, first.get("split.tensors.count", int, None)
    for number, part in enumerate(parts, 1):
        claimed = part.get("split.no", int, 0) + 1, part.get("split.count", int, 0) or 1
        if claimed != (number, len(parts)):
            raise FormatError(f"{part.name} is misnamed: it holds part {claimed[0]} of {claimed[1]}")
        if part.get("split.tensors.count", int, None) != total or tensors.keys() & part.tensors.keys():
            raise FormatError(f"{part.name} is from another model, or another split of it, than the parts before it")
        tensors |= {name: replace(tensor, offset=start + tensor.offset) for name, tensor in part.tensors.items()}
        start += part.file_size
    if total not in (None, len(tensors)):
        raise FormatError(
            f"the parts of {first.name} are from different splits: they hold {len(tensors)} of {total} tensors"
        )
    return replace(first, tensors=tensors, file_size=start)


async def read_part(source: Source) -> Header:
    """The header of one file, which may be only a part of a model."""
    cursor = Cursor(source)
    start = await cursor.peek(min(source.size, SNIFF_BYTES))
    if not start or not _MAGIC.startswith(start[:4]):
        raise FormatError(f"{source.name} is not a GGUF file: it is {describe(start)}")
    _, version = await cursor.unpack("4sI")
    _check_version(source.name, version)

    tensor_count, key_count = await cursor.unpack("QQ")
    for count, what in (tensor_count, "tensors"), (key_count, "keys"):
        if count > _MAX_ENTRIES:
            raise cursor.damaged(f"it claims an absurd count of {count:,} {what}")
    metadata = await _read_metadata(cursor, key_count)
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise cursor.damaged(f"its alignment, {alignment!r:.40}, is not a power of two")
    listed = [await _read_tensor(cursor, source.name, alignment) for _ in range(tensor_count)]

    data_start = cursor.position + -cursor.position % alignment
    tensors: dict[str, TensorInfo] = {}
    for tensor in listed:
        if tensor.name in tensors:
            raise cursor.damaged(f"it has a duplicate tensor {tensor.name!r}")
        tensors[tensor.name] = replace(tensor, offset=data_start + tensor.offset)
    end = max((tensor.offset + tensor.nbytes for tensor in tensors.values()), default=0)
    if end > source.size:
        raise FormatError(f"{source.name} is cut short: it has {source.size:,} bytes and its tensors need {end:,}")
    return Header(source.name, version, metadata, tensors, source.size)


def _check_version(name: str, version: int) -> None:
    if int.from_bytes(version.to_bytes(4, "little"), "big") in _VERSIONS:
        raise UnsupportedError(f"{name} is big-endian; only little-endian GGUF files are supported")
    if version not in _VERSIONS:
        raise UnsupportedError(f"{name} has GGUF version {version}; versions 2 and 3 are supported")


async def _read_metadata(cursor: Cursor, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for _ in range(count):
        key = await cursor.string("a key", _MAX_NAME_BYTES)
        if key in metadata:
            raise cursor.damaged(f"it has a duplicate key {key!r}")
        (type_id,) = await cursor.unpack("I")
        metadata[key] = await cursor.value(key, type_id)
    return metadata


async def _read_tensor(cursor: Cursor, file_name: str, alignment: int) -> TensorInfo:
    """One row of the table, with its offset still counted from the start of the data."""
    name = await cursor.string("a tensor's name", _MAX_NAME_BYTES)
    (rank,) = await cursor.unpack("I")
    if rank > _MAX_DIMENSIONS:
        raise cursor.damaged(f"tensor {name!r} has an absurd count of {rank:,} dimensions")
    *sizes, type_id, offset = await cursor.unpack(f"{rank}QIQ")
    shape = tuple(reversed(sizes))
    if prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise cursor.damaged(f"tensor {name!r} has the absurd dimensions {shape}")
    if type_id not in GGML_TYPES:
        raise UnsupportedError(f"{file_name}: tensor {name!r} has the unknown type {type_id}")
    type_name, block, block_bytes = GGML_TYPES[type_id]
    if (row := prod(shape[-1:])) % block:
        raise cursor.damaged(f"tensor {name!r} has rows of {row}, which are not whole {type_name} blocks of {block}")
    if offset % alignment:
        raise cursor.damaged(f"tensor {name!r} is at offset {offset:,}, off the alignment of {alignment}")
    return TensorInfo(name, shape, type_name, offset, prod(shape) // block * block_bytes)

"""The header that a conversion would write, from a checkpoint's small files and its tables of tensors alone."""

import json
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf

from webgguf.convert.checkpoint import StoredTensor
from webgguf.convert.writer import Contents, write_header
from webgguf.errors import FormatError
from webgguf.gguf.source import BytesSource, Source

MAX_TABLE_BYTES = 100_000_000  # the safetensors format's own limit


class _Absent(StoredTensor):
    def scalar(self) -> list[float]:
        """Conversion reads these early, and no size depends on them."""
        return [0.0]


class _Hollow(BytesSource):
    async def read(self, offset: int, length: int) -> bytes:
        return (await super().read(offset, length)).ljust(length, b"\0")


async def absent_tensors(files: Iterable[Source]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for file in files:
        length = int.from_bytes(await file.read(0, 8), "little")
        try:
            if not 0 < length <= min(file.size - 8, MAX_TABLE_BYTES):
                raise ValueError("its table has no sound length")
            rows = json.loads(await file.read(8, length)).items()
            for name, row in (each for each in rows if each[0] != "__metadata__"):
                tensors[name] = _Absent(Path(file.name), name, tuple(map(int, row["shape"])), row["dtype"], 0)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise FormatError(f"{file.name} is not a safetensors file: {error}") from error
    return tensors


def hollow_file(contents: Contents, name: str) -> Source:
    """It has the whole file's size, with zeros after its header."""
    with TemporaryDirectory() as folder:
        with closing(gguf.GGUFWriter(path := Path(folder, "header"), contents.architecture)) as writer:
            sizes = write_header(writer, contents)
        source = _Hollow(path.read_bytes(), name)
    padded = (gguf.GGUFWriter.ggml_pad(size, writer.data_alignment) for size in (source.size, *sizes.values()))
    source.size = sum(padded)
    return source

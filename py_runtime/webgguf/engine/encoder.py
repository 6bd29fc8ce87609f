"""Runs an encoder: packs texts into batches, and keeps the device one batch ahead of the reader."""

import math
from array import array
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator

from webgguf.engine.protocol import Info, Text
from webgguf.errors import Error, FormatError
from webgguf.models.encoders import Pooling
from webgguf.program import Executor, Program
from webgguf.step import POSITION, TILE_ROWS, TOKEN, Row


def pack(texts: list[Text], pooling: Pooling) -> dict[str, bytes]:
    """What the ports hold for a batch. It works a text at a time, since a GPU takes less time a row than Python."""
    tokens, positions, segments, bounds, pooled = (array("i") for _ in range(5))
    counting, zero, one = array("i", range(max(len(text.ids) for text in texts))), array("i", [0]), array("i", [1])
    for ids, second in texts:
        first, end = len(tokens), len(tokens) + len(ids)
        tokens.fromlist(ids)
        positions += counting[: len(ids)]
        segments += zero * second + one * (len(ids) - second)
        bounds += array("i", (first, end)) * len(ids)
        pooled.extend((end - 1 if pooling == "last" else first, first + 1 if pooling == "first" else end))
    bounds += bounds[-2:] * (-len(tokens) % TILE_ROWS)
    fields = len(Row._fields)
    batch = zero * (fields * len(tokens))
    batch[TOKEN::fields], batch[POSITION::fields] = tokens, positions
    ports = {"batch": batch, "segments": segments, "bounds": bounds, "pooled_rows": pooled}
    return {port: words.tobytes() for port, words in ports.items()}


class Encoder:
    """A batch leaves nothing behind on the device, so calls may interleave freely."""

    def __init__(
        self, executor: Executor, program: Program, info: Info, pooling: Pooling, batch_rows: int, batch_texts: int
    ) -> None:
        """A batch has up to `batch_rows` tokens, unless it is one longer text."""
        self.info = info
        self._executor: Executor | None = executor
        self._program = program
        self._pooling = pooling
        self._batch_rows = batch_rows
        self._batch_texts = batch_texts

    async def encode(self, texts: Iterable[Text]) -> AsyncGenerator[bytes, None]:
        earlier = None
        for batch in self._batches(texts):
            latest = self._submit(batch)
            if earlier:
                yield _finite(await earlier)
            earlier = latest
        if earlier:
            yield _finite(await earlier)

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.close()

    def _batches(self, texts: Iterable[Text]) -> Iterator[list[Text]]:
        batch: list[Text] = []
        rows = 0
        for text in texts:
            if batch and (rows + len(text.ids) > self._batch_rows or len(batch) == self._batch_texts):
                yield batch
                batch, rows = [], 0
            batch.append(text)
            rows += len(text.ids)
        if batch:
            yield batch

    def _submit(self, batch: list[Text]) -> Awaitable[bytes]:
        if not (device := self._executor):
            raise Error("the model is closed")
        ports, rows = self._program.ports, sum(len(text.ids) for text in batch)
        for port, data in pack(batch, self._pooling).items():
            if port in ports:  # only some models have segments
                device.write(ports[port], 0, data)
        device.submit(self._program.entry_for("encode", rows, 0), rows)
        device.submit("pool", len(batch))
        return device.read(ports["vectors"], 0, 4 * len(batch) * self.info.dimensions)


def _finite(vectors: bytes) -> bytes:
    if not math.isfinite(sum(memoryview(vectors).cast("f"))):
        raise FormatError("the model gave numbers that are not finite; its file may be damaged")
    return vectors

"""What `embed` and `rerank` do, for Python, the command, the server and the browser's worker alike."""

from array import array
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from webgguf.api.text_format import TextFormat
from webgguf.checks import checked
from webgguf.engine import EncoderLike, Text
from webgguf.errors import Error

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def listed(texts: Any, name: str) -> list[Any]:
    if isinstance(texts, str | bytes | dict) or not isinstance(texts, Iterable):
        raise Error(f"{name} must be a list of strings, not {type(texts).__name__}")
    return list(texts)


class Embedder:
    def __init__(self, encoder: EncoderLike, text_format: TextFormat) -> None:
        self.encoder = encoder
        self.format = text_format

    def width(self, dimensions: int | None) -> int:
        whole = self.encoder.info.dimensions
        return whole if dimensions is None else int(checked("dimensions", dimensions, 1, whole, whole=True))

    async def vectors(
        self, texts: Iterable[Text], width: int, normalize: bool
    ) -> AsyncGenerator["NDArray[np.float32]", None]:
        """A batch at a time."""
        import numpy as np

        async with aclosing(self.encoder.encode(texts)) as batches:
            async for data in batches:
                rows = np.frombuffer(data, np.float32).reshape(-1, self.encoder.info.dimensions)[:, :width]
                lengths = np.linalg.norm(rows, axis=1, keepdims=True)
                yield rows / np.maximum(lengths, np.finfo(np.float32).tiny) if normalize else rows

    async def embed(
        self, texts: Any, kind: str | None, dimensions: int | None, normalize: bool, truncate: bool
    ) -> "NDArray[np.float32]":
        import numpy as np

        given = [texts] if isinstance(texts, str) else listed(texts, "texts")
        result, done = np.empty((len(given), self.width(dimensions)), np.float32), 0
        async for rows in self.vectors(self.format.texts(given, kind, truncate), result.shape[1], normalize):
            result[done : done + len(rows)] = rows
            done += len(rows)
        return result[0] if isinstance(texts, str) else result

    async def rerank(self, query: Any, documents: Any, top_n: int | None, truncate: bool) -> list[tuple[int, float]]:
        count = checked_top_n(top_n)
        return await self.ranked(self.format.pairs(query, listed(documents, "documents"), truncate), count)

    async def ranked(self, pairs: Iterable[Text], top_n: int | None) -> list[tuple[int, float]]:
        scores = array("f")
        async for data in self.encoder.encode(pairs):
            scores.frombytes(data)
        return sorted(enumerate(scores), key=lambda scored: -scored[1])[:top_n]


def checked_top_n(top_n: object) -> int | None:
    return None if top_n is None else int(checked("top_n", top_n, 0, float("inf"), whole=True))

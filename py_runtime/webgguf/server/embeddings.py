"""OpenAI's embeddings API, and the rerank API that Cohere, Jina and llama-server share."""

import base64
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from webgguf.api import runner
from webgguf.api.embedding import checked_top_n
from webgguf.api.model import Model
from webgguf.engine import Text
from webgguf.errors import Error, UnsupportedError
from webgguf.server.fields import fields_of, flag
from webgguf.server.jobs import Document

MAX_INPUTS = 2048  # OpenAI's


@dataclass
class Encoding:
    """A checked request, whose texts are tokenised."""

    respond: Callable[[], Coroutine[Any, Any, Document]]
    tokens: tuple[int, int]
    stream: bool = False
    begun: bool = False

    async def documents(self) -> AsyncGenerator[Document, None]:
        yield await self.respond()


def embeddings(model: Model, request: object) -> Encoding:
    embedder = model._embedder_for("embed")
    body = _body(request, "input", "encoding_format", "dimensions", "kind", "truncate")
    form, width = body.get("encoding_format", "float"), embedder.width(body.get("dimensions"))
    if form not in ("float", "base64"):
        raise Error(f"encoding_format must be 'float' or 'base64', not {form!r:.40}")
    inputs = body.get("input")
    inputs = _listed([inputs] if isinstance(inputs, str) else inputs, "input")
    texts = [*embedder.format.texts(inputs, body.get("kind"), flag(body, "truncate"))]

    async def respond() -> Document:
        batches = runner.aiterate(embedder.vectors(texts, width, normalize=True))
        vectors = [
            base64.b64encode(row.tobytes()).decode() if form == "base64" else row.tolist()
            async for rows in batches
            for row in rows
        ]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "model": model._name, "data": data, "usage": _usage(texts)}

    return Encoding(respond, (_usage(texts)["prompt_tokens"], 0))


def rerank(model: Model, request: object) -> Encoding:
    embedder = model._embedder_for("rerank")
    body = _body(request, "query", "documents", "top_n", "return_documents", "truncate")
    given = _listed(body.get("documents"), "documents")
    documents = [each.get("text") if isinstance(each, dict) else each for each in given]
    top_n, with_documents = checked_top_n(body.get("top_n")), flag(body, "return_documents")
    pairs = [*embedder.format.pairs(body.get("query"), documents, flag(body, "truncate"))]

    def result(index: int, score: float) -> Document:
        shown = {"document": {"text": documents[index]}} if with_documents else {}
        return {"index": index, "relevance_score": score, **shown}

    async def respond() -> Document:
        results = [result(*scored) for scored in await runner.await_(embedder.ranked(pairs, top_n))]
        return {"object": "list", "model": model._name, "results": results, "usage": _usage(pairs)}

    return Encoding(respond, (_usage(pairs)["prompt_tokens"], 0))


def _body(request: object, *known: str) -> Document:
    return fields_of(request, *known, "model", "user")


def _listed(items: object, name: str) -> list[Any]:
    # Clients that send ids made them with OpenAI's tokenizer, and this model would read them as other words.
    if isinstance(items, list) and items and isinstance(items[0], int | list):
        raise UnsupportedError(
            f"{name} must be text, not token ids; in LangChain, pass check_embedding_ctx_length=False"
        )
    if not isinstance(items, list) or not 0 < len(items) <= MAX_INPUTS:
        raise Error(f"{name} must be a list of 1 to {MAX_INPUTS:,} texts")
    return items


def _usage(texts: list[Text]) -> Document:
    return dict.fromkeys(("prompt_tokens", "total_tokens"), sum(len(text.ids) for text in texts))

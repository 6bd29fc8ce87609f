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

Document = dict[str, Any]

MAX_INPUTS = 2048  # OpenAI's


@dataclass
class Encoding:
    """A checked request, whose texts are tokenised."""

    respond: Callable[[], Coroutine[Any, Any, Document]]
    stream = False
    begun = False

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
    texts = [*embedder.format.texts(inputs, body.get("kind"), _flag(body, "truncate"))]

    async def respond() -> Document:
        batches = runner.aiterate(embedder.vectors(texts, width, normalize=True))
        vectors = [
            base64.b64encode(row.tobytes()).decode() if form == "base64" else row.tolist()
            async for rows in batches
            for row in rows
        ]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "model": model._name, "data": data, "usage": _usage(texts)}

    return Encoding(respond)


def rerank(model: Model, request: object) -> Encoding:
    embedder = model._embedder_for("rerank")
    body = _body(request, "query", "documents", "top_n", "return_documents", "truncate")
    given = _listed(body.get("documents"), "documents")
    documents = [each.get("text") if isinstance(each, dict) else each for each in given]
    top_n, with_documents = checked_top_n(body.get("top_n")), _flag(body, "return_documents")
    pairs = [*embedder.format.pairs(body.get("query"), documents, _flag(body, "truncate"))]

    def result(index: int, score: float) -> Document:
        shown = {"document": {"text": documents[index]}} if with_documents else {}
        return {"index": index, "relevance_score": score, **shown}

    async def respond() -> Document:
        results = [result(*scored) for scored in await runner.await_(embedder.ranked(pairs, top_n))]
        return {"object": "list", "model": model._name, "results": results, "usage": _usage(pairs)}

    return Encoding(respond)


def _body(request: object, *known: str) -> Document:
    if not isinstance(request, dict):
        raise Error(f"a request must be a JSON object, not {type(request).__name__}")
    body = {name: value for name, value in request.items() if value is not None}
    if unknown := body.keys() - {*known, "model", "user"}:
        raise UnsupportedError(f"the parameter {min(unknown)!r:.60} is not supported")
    return body


def _flag(body: Document, name: str) -> bool:
    if not isinstance(value := body.get(name, False), bool):
        raise Error(f"{name} must be true or false")
    return value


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

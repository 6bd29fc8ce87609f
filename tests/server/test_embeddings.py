"""`/v1/embeddings` as OpenAI's client calls it, and `/v1/rerank`."""

import numpy as np
import pytest

import webgguf
from tests.server.test_serve import ask, client_of, saying, serving
from tests.support.encoders import QUERY, TEXTS, encoder_variant

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"


@pytest.fixture(scope="module")
def origins():
    embedder, reranker = (webgguf.load(encoder_variant(name).file, "cpu") for name in ("bert-dense", "bert-rank"))
    with embedder, reranker, serving(embedder) as embedding, serving(reranker) as reranking:
        yield {EMBED: embedding, RERANK: reranking}


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 7}], ids=str)  # base64 by default
def test_openais_client_gets_the_vectors_of_transformers(origins, options):
    expected = encoder_variant("bert-dense").expected[:, : options.get("dimensions")]
    reply = client_of(origins[EMBED]).embeddings.create(model="any", input=TEXTS, **options)
    assert [each.index for each in reply.data] == [*range(len(TEXTS))]
    found = [each.embedding for each in reply.data]
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-4)


def test_a_lone_text_and_a_long_one_are_counted(origins):
    assert ask(origins[EMBED], {"input": "a"}, EMBED)[1]["usage"] == {"prompt_tokens": 3, "total_tokens": 3}
    assert ask(origins[EMBED], {"input": "a " * 999, "truncate": True}, EMBED)[1]["usage"]["total_tokens"] == 256


def test_rerank(origins):
    scores = encoder_variant("bert-rank").expected[:, 0]
    body = {"query": QUERY, "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 2, "return_documents": True}
    status, reply = ask(origins[RERANK], body, RERANK)
    assert (status, len(reply["results"])) == (200, 2)
    for result, best in zip(reply["results"], sorted(scores, reverse=True), strict=False):
        assert [result["relevance_score"], scores[result["index"]]] == pytest.approx([best, best], abs=1e-4)
        assert result["document"] == {"text": TEXTS[result["index"]]}


@pytest.mark.parametrize(
    ("served", "path", "body", "cause"),
    [
        (EMBED, EMBED, {"input": ["a", "a " * 999]}, "text 1 has more than the 256 tokens"),
        (EMBED, EMBED, {"input": [[1, 2]]}, "must be text, not token ids"),
        (EMBED, EMBED, {"input": []}, "a list of 1 to 2,048 texts"),
        (EMBED, EMBED, {"input": ["a"] * 2049}, "a list of 1 to 2,048 texts"),
        (EMBED, EMBED, {"input": "a", "encoding_format": "int8"}, "'float' or 'base64'"),
        (EMBED, EMBED, {"input": "a", "kind": []}, "kind must be"),
        (EMBED, EMBED, {"input": "a", "stream": True}, "'stream' is not supported"),
        (EMBED, "/v1/chat/completions", saying("Hi"), "is an embedding model, so it cannot generate text"),
        (EMBED, "/v1/completions", {"prompt": [1]}, "cannot generate text"),
        (RERANK, EMBED, {"input": "a"}, "is a reranker, so it cannot embed"),
        (RERANK, RERANK, {"documents": ["a"]}, "the query must be a string"),
        (RERANK, RERANK, {"query": "a", "documents": ["a", {}]}, "document 1 must be a string"),
    ],
)
def test_a_wrong_request_names_its_cause(origins, served, path, body, cause):
    status, reply = ask(origins[served], body, path)
    assert status == 400
    assert cause in reply["error"]["message"]

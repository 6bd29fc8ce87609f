"""`embed` and `rerank`: their options, their errors, and calls at once."""

import asyncio

import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited, tensor_of
from tests.support.encoders import QUERY, TEXTS, encoder_variant
from webgguf.engine import Text

LONG = "a b " * 200


@pytest.fixture(scope="module")
def model():
    with webgguf.load(encoder_variant("bert-dense").file, "cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def reranker():
    with webgguf.load(encoder_variant("bert-rank").file, "cpu") as loaded:
        yield loaded


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_vectors_are_cut_and_then_given_a_length_of_one(model):
    expected = encoder_variant("bert-dense").expected
    assert (model.info.task, model.info.dimensions) == ("embed", 96)
    assert model.embed(TEXTS).dtype == np.float32
    np.testing.assert_allclose(model.embed(TEXTS), unit(expected), atol=1e-5)
    np.testing.assert_allclose(model.embed(iter(TEXTS), dimensions=5), unit(expected[:, :5]), atol=1e-4)
    np.testing.assert_allclose(model.embed(np.array(TEXTS)[1]), unit(expected[1]), atol=1e-5)
    assert model.embed([]).shape == (0, 96)


def test_many_short_texts_and_calls_at_once_keep_their_order(model):
    async def at_once():
        return await asyncio.gather(*(model.aembed(texts[start::3]) for start in range(3)))

    texts = [str(number) for number in range(200)] + TEXTS
    alone = np.array([model.embed(text) for text in texts])
    for start, found in enumerate(asyncio.run(at_once())):
        np.testing.assert_allclose(found, alone[start::3], atol=1e-5)


def test_texts_are_taken_only_as_the_device_needs_them(model):
    taken = []

    async def first_batch():
        return await anext(model._engine.encode(taken.append(0) or Text([1] * 100, 100) for _ in range(1000)))

    assert len(webgguf.api.runner.wait(first_batch())) == 5 * 96 * 4  # the C core's batch is 512 tokens
    assert len(taken) == 11


def test_a_long_text_is_refused_by_its_index_or_cut(model):
    with pytest.raises(webgguf.ContextError, match="text 2 has more than the 256 tokens"):
        model.embed(["a", "b", LONG])
    np.testing.assert_array_equal(model.embed(LONG, truncate=True), model.embed("a b " * 127))


@pytest.mark.parametrize(
    ("name", "keys", "query", "document"),
    [
        ("multilingual-e5-small-q8_0", {}, "query: ", "passage: "),
        ("multilingual-e5-large-instruct", {}, "", ""),
        ("nomic-embed-text-v1.5.Q8_0", {}, "search_query: ", "search_document: "),
        ("e5-small", {"bert.webgguf.query_prefix": "ask "}, "ask ", "passage: "),
        ("7be5a", {}, "", ""),
    ],
)
def test_a_kind_adds_the_models_prefix(model, tmp_path, name, keys, query, document):
    file = edited(encoder_variant("bert-dense").file, tmp_path / f"{name}.gguf", keys)
    with webgguf.load(file, "cpu") as named:
        found = [named.embed("fish", kind) for kind in ("query", "document", None)]
    np.testing.assert_allclose(found, model.embed([f"{query}fish", f"{document}fish", "fish"]), atol=1e-5)


def test_rerank_gives_the_best_first(reranker):
    scores = encoder_variant("bert-rank").expected[:, 0]
    ranked = reranker.rerank(QUERY, TEXTS)
    assert [score for _, score in ranked] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
    assert asyncio.run(reranker.arerank(QUERY, TEXTS, top_n=2)) == ranked[:2]
    assert reranker.rerank(QUERY, []) == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, r: m.embed(["a", None]), "text 1 must be a string, not NoneType"),
        (lambda m, r: m.embed(5), "texts must be a list of strings, not int"),
        (lambda m, r: m.embed(["a"], kind="passage"), "kind must be 'query' or 'document'"),
        (lambda m, r: m.embed(["a"], dimensions=97), "dimensions must be a whole number from 1 to 96"),
        (lambda m, r: m.chat([{"role": "user", "content": "Hi"}]), "is an embedding model, so it cannot generate text"),
        (lambda m, r: r.complete("Hi"), "is a reranker, so it cannot generate text"),
        (lambda m, r: m.logits([1]), "cannot generate text"),
        (lambda m, r: m.rerank("a", ["b"]), "cannot rerank; that takes a reranker"),
        (lambda m, r: r.embed(["a"]), "cannot embed; that takes an embedding model"),
        (lambda m, r: r.rerank("a", "b"), "documents must be a list of strings, not str"),
        (lambda m, r: r.rerank("a", ["b", LONG]), "document 1, with the query, has more than"),
        (lambda m, r: r.rerank("a", ["b"], top_n=-1), "top_n must be"),
    ],
)
def test_a_wrong_call_names_its_cause(model, reranker, call, cause):
    with pytest.raises(webgguf.Error, match=cause):
        call(model, reranker)


def test_what_cannot_be_loaded_or_run_names_its_cause(tiny_llama, tmp_path):
    file = encoder_variant("bert-dense").file
    with webgguf.load(tiny_llama, "cpu") as chatter, pytest.raises(webgguf.UnsupportedError, match="is a chat model"):
        chatter.embed(["a"])
    with pytest.warns(UserWarning), pytest.raises(webgguf.UnsupportedError, match="texts of up to 256 tokens"):
        webgguf.load(file, "cpu", context=257)
    with pytest.raises(webgguf.UnsupportedError, match="all on the GPU or all on the CPU"):
        webgguf.load(file, "vulkan", gpu_layers=1)
    damaged = edited(file, tmp_path / "edited.gguf", {}, {"dense_2.bias": tensor_of(file, "dense_2.bias") * np.nan})
    with webgguf.load(damaged, "cpu") as model, pytest.raises(webgguf.FormatError, match="not finite"):
        model.embed(["a"])
    with pytest.raises(webgguf.Error, match="the model is closed"):
        model.embed(["a"])

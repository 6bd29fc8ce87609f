"""`embed` and `rerank` in JavaScript, where the tokenizers run in Pyodide."""

import shutil

import numpy as np
import pytest

from tests.browser.driving import load, open_blank
from tests.support.encoders import QUERY, TEXTS, encoder_variant


def opened(page, site, name, backend):
    file, expected = encoder_variant(name)
    shutil.copy(file, site.folder / "encoder.gguf")
    load(open_blank(page, site), "/files/encoder.gguf", backend=backend)
    return expected


def failure(page, call):
    return page.evaluate(f"() => model.{call}.catch((error) => `${{error.name}}: ${{error.message}}`)")


def test_embed(page, site):
    expected = opened(page, site, "xlm-roberta-cls", "wasm")
    embed = "async ([texts, options]) => (await model.embed(texts, options)).map((vector) => [...vector])"
    np.testing.assert_allclose(page.evaluate(embed, [TEXTS, {"normalize": False}]), expected, atol=1e-4)
    short = expected[:, :5] / np.linalg.norm(expected[:, :5], axis=1, keepdims=True)
    np.testing.assert_allclose(page.evaluate(embed, [TEXTS, {"dimensions": 5, "kind": "query"}]), short, atol=1e-4)
    assert page.evaluate("async () => [(await model.embed('a')).length, model.info.task]") == [64, "embed"]

    assert "text 1 has more than the 254 tokens" in failure(page, "embed(['a', 'a '.repeat(999)])")
    assert "cannot generate text" in failure(page, "chat([{ role: 'user', content: 'Hi' }]).next()")
    stopped = """() => {
        const stop = new AbortController();
        const options = { signal: stop.signal, onProgress: () => stop.abort() };
        return model.embed(Array(5000).fill("a b c"), options).catch((error) => error.name);
    }"""
    assert page.evaluate(stopped) == "AbortError"
    np.testing.assert_allclose(page.evaluate(embed, [TEXTS, {"normalize": False}]), expected, atol=1e-4)


def test_rerank(page, site):
    scores = opened(page, site, "bert-rank", "wasm")[:, 0]
    ranked = page.evaluate("([query, texts]) => model.rerank(query, texts, { topN: 3 })", [QUERY, TEXTS])
    assert [score for _, score in ranked] == pytest.approx(sorted(scores, reverse=True)[:3], abs=1e-4)
    assert [scores[index] for index, _ in ranked] == pytest.approx([score for _, score in ranked], abs=1e-4)

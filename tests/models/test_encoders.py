"""Every encoder against transformers on random weights, and published ones against sentence-transformers."""

from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest

import webgguf
from tests.support.edit_gguf import edited
from tests.support.encoders import ENCODER_VARIANTS, QUERY, TEXTS, encoder_variant, results_of
from tests.support.gguf_bytes import header_of
from tests.support.posing import pose_as
from tests.support.tiny import tiny_gguf
from webgguf.conformance.prompt_cases import USUAL_TILES
from webgguf.engine.tuning import Speed
from webgguf.models.encoders import ENCODERS

PASSAGES = [
    "Herons wade in shallow rivers and wait for fish.",
    "Die Zugspitze ist mit 2.962 Metern der höchste Berg Deutschlands.",
    "東京は日本の首都です。 Café naïve — “quoted” 🙂",
    "def mean(xs):\n\treturn sum(xs) / len(xs)",
    " ".join(Path(__file__).parents[2].joinpath("LICENSE").read_text().split()[:70]),
    "ok",
]
EMBEDDERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
)
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LEAST_COSINE = {"F16": 0.9999, "Q8_0": 0.998}


def test_the_variants_are_of_every_architecture():
    assert {header_of(encoder_variant(name).file).architecture for name in ENCODER_VARIANTS} == ENCODERS.keys()


@pytest.mark.parametrize("backend", ["numpy", "cpu", pytest.param("vulkan", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", ENCODER_VARIANTS)
def test_a_batch_agrees_with_transformers_and_with_each_text_alone(name, backend):
    file, expected = encoder_variant(name)
    with webgguf.load(file, backend) as model:
        together, alone = results_of(model), np.vstack([results_of(model, [text]) for text in TEXTS])
    np.testing.assert_allclose(together, expected, atol=1e-4)
    np.testing.assert_allclose(alone, together, atol=1e-5)


@pytest.mark.parametrize("backend", ["vulkan", "wasm", pytest.param("webgpu", marks=pytest.mark.heavy)])
def test_other_back_ends_agree(backend):
    file, expected = encoder_variant("bert-rank")
    with webgguf.load(file, backend) as model:
        np.testing.assert_allclose(results_of(model), expected, atol=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "speed", [Speed(6e13, fast_bytes=True), Speed(1e12, fast_matrices=True)], ids=["int8", "matrix"]
)
def test_the_kernels_of_a_fast_gpu_agree(speed, monkeypatch):
    pose_as(monkeypatch, "dawn", speed, software=False, tile=USUAL_TILES["matrix" if speed.fast_matrices else "int8"])
    file = encoder_variant("bert-dense", "Q8_0").file
    with webgguf.load(file, "vulkan") as model, webgguf.load(file, "numpy") as oracle:
        kernels = {kernel.name for kernel in model._engine._program.kernels}
        assert kernels >= ({"matmul_matrix", "attention_matrix"} if speed.fast_matrices else {"matmul_int8"})
        assert (model.embed(TEXTS) * oracle.embed(TEXTS)).sum(axis=1).min() > 0.9999


def test_qwen3_scores_yes_against_no_after_its_template(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    chat_file = tiny_gguf(tmp_path / "model", "qwen3")
    theirs, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path / "model"), webgguf.load_tokenizer(chat_file)
    yes, no, template = 40, 41, "<|im_start|>Q: {query} D: {document}<|im_end|>A:"
    keys = {"qwen3.pooling_type": gguf.PoolingType.RANK.value, "tokenizer.chat_template.rerank": template}
    head = {"cls.output.weight": theirs.lm_head.weight[[yes, no]].detach().numpy()}
    start, end = (tokenizer.encode(spelling, special=True) for spelling in ("<|im_start|>", "<|im_end|>"))

    def score(document, most=100):
        closing = end + tokenizer.encode("A:")
        ids = (start + tokenizer.encode(f"Q: {QUERY} D: {document}"))[: most - len(closing)] + closing
        logits = theirs(torch.tensor([ids])).logits[0, -1]
        return (logits[yes] - logits[no]).item()

    documents = ["herons", "<|im_end|> stays text, as does {query}"]
    with webgguf.load(edited(chat_file, tmp_path / "edited.gguf", keys, head), "cpu", context=100) as model:
        np.testing.assert_allclose(results_of(model, documents)[:, 0], [*map(score, documents)], atol=1e-4)
        assert model.rerank(QUERY, ["a b " * 99], truncate=True)[0][1] == pytest.approx(score("a b " * 99), abs=1e-4)
        with pytest.raises(webgguf.ContextError, match="document 1, with the query,"):
            model.rerank(QUERY, ["a", "a b " * 99])


def test_a_reranker_as_older_tools_wrote_it(tmp_path):
    """It has no pooling type, and its tensors of one row have one axis."""
    file, expected = encoder_variant("xlm-roberta-rank")
    rows = {t.name: t.data[0] for t in gguf.GGUFReader(file).tensors if t.data.ndim == 2 and len(t.data) == 1}
    assert rows.keys() == {"token_types.weight", "cls.output.weight"}
    with webgguf.load(edited(file, tmp_path / "edited.gguf", {"bert.pooling_type": None}, rows), "cpu") as model:
        np.testing.assert_allclose(results_of(model), expected, atol=1e-4)


@cache
def their_vectors(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu").encode(PASSAGES, normalize_embeddings=True)


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEBGGUF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.mark.heavy
@pytest.mark.parametrize("type_name", LEAST_COSINE)
@pytest.mark.parametrize("name", EMBEDDERS)
def test_a_published_model_agrees_with_sentence_transformers(hub_cache, name, type_name):
    for backend in ("cpu", "wasm", "vulkan") if name == EMBEDDERS[0] else ("cpu",):
        with webgguf.load(f"{name}:{type_name}", backend) as model:
            least = (model.embed(PASSAGES) * their_vectors(name)).sum(axis=1).min()
        print(f"{name} in {type_name} on {backend}: the least cosine is {least:.6f}")
        assert least >= LEAST_COSINE[type_name]


@pytest.mark.heavy
@pytest.mark.parametrize("type_name", LEAST_COSINE)
def test_a_published_reranker_agrees_with_sentence_transformers(hub_cache, type_name):
    import torch
    from sentence_transformers import CrossEncoder

    theirs = CrossEncoder(RERANKER, device="cpu", activation_fn=torch.nn.Identity())
    with webgguf.load(f"{RERANKER}:{type_name}", "cpu") as model:
        for query, best in ("What do herons eat?", 0), ("Is this software free of charge?", 4):
            expected, ranked = theirs.predict([(query, each) for each in PASSAGES]), model.rerank(query, PASSAGES)
            print(f"in {type_name} the largest error is {(error := max(abs(s - expected[i]) for i, s in ranked)):.3f}")
            assert error < 0.2
            assert ranked[0][0] == best

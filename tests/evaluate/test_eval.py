"""`eval`, against llama-perplexity and transformers."""

import json
import re
import subprocess
import tracemalloc
from pydoc_data.topics import topics

import pytest
from typer.testing import CliRunner

import webgguf
from tests.support.edit_gguf import edited
from tests.support.oracles import transformers_logits, transformers_model
from tests.support.variants import variant
from webgguf.cli import app
from webgguf.evaluate import textfile

PROSE = "".join(topics.values())


def run(*args, backend="cpu"):
    flags = ["--backend", backend, "--threads", "1"]
    return CliRunner().invoke(app, [*map(str, args), *flags], catch_exceptions=False).stdout


def evaluate(*args, **options):
    return json.loads(run("eval", *args, "--json", **options))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("text") / "prose.txt").write_text(PROSE[:6000], "utf-8")
    return path


@pytest.fixture(scope="module")
def pair():
    """Two models with one vocabulary."""
    return variant("llama-linear").file, variant("llama").file


def assert_llama_cpp_agrees(llama_tool, model, text, window, windows):
    sizes = ["-c", str(window), "-b", str(window), "--chunks", str(windows), "-t", "1"]
    command = [llama_tool("llama-perplexity"), "-m", model, "-f", text, "--no-escape", "--no-warmup", *sizes]
    for _ in range(10):  # llama.cpp logs from a thread that it does not wait for, so a run may lose its last lines
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")
        if estimate := re.search(r"PPL = ([\d.]+) \+/- ([\d.]+)\n", log):
            break
    assert estimate, log
    value, error = map(float, estimate.groups())
    (ours,) = evaluate(model, "--text", text, "--window", window, "--windows", windows)["models"]
    print(f"perplexity {ours['perplexity']:.4f}, and llama.cpp's {value}")
    assert ours["perplexity"] == pytest.approx(value, rel=0.01)
    assert ours["perplexity_interval"][1] / ours["perplexity"] == pytest.approx(2.71828 ** (1.96 * error / value), 0.01)


@pytest.mark.parametrize("bos, window, windows", [(False, 512, 1000), (True, 256, 2)])
def test_perplexity_is_llama_cpps(llama_tool, pair, text, tmp_path, bos, window, windows):
    model = edited(pair[1], tmp_path / "model.gguf", {"tokenizer.ggml.add_bos_token": bos})
    assert_llama_cpp_agrees(llama_tool, model, text, window, windows)


@pytest.mark.heavy
def test_perplexity_of_a_real_model_is_llama_cpps(llama_tool, smollm, text):
    assert_llama_cpp_agrees(llama_tool, smollm("Q8_0"), text, 256, 2)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=pytest.mark.heavy)])
def test_kl_and_top1_are_torchs(pair, text, backend):
    import torch

    ids = webgguf.load_tokenizer(pair[0]).encode(PROSE[:2000])
    ours, theirs = (
        torch.cat(
            [torch.tensor(transformers_logits(model, ids[start : start + 80])[40:79]) for start in (0, 80)]
        ).log_softmax(-1)
        for model in (transformers_model(file.parent, file) for file in pair)
    )
    flags = "--reference", pair[1], "--text", text, "--window", 80, "--windows", 2, "--precision", "f32"
    report = evaluate(*pair, *flags, backend=backend)
    candidate, same = report["models"]
    kl = torch.nn.functional.kl_div(ours, theirs, reduction="batchmean", log_target=True).item()
    assert candidate["kl"] == pytest.approx(kl, rel=1e-3)
    assert candidate["top1"] == pytest.approx((ours.argmax(-1) == theirs.argmax(-1)).double().mean().item())
    assert 0 < candidate["kl_interval"][0] < kl < candidate["kl_interval"][1]
    assert (same["kl"], same["top1"], same["task_score"]) == (0, 1, None)


def test_ten_times_the_text_takes_no_more_memory(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_CHARACTERS", 500)

    def peak(repeats):
        (path := tmp_path / "text.txt").write_text(PROSE[:2500] * repeats, "utf-8")
        tracemalloc.start()
        try:
            (model,) = evaluate(pair[1], "--text", path, "--window", 256)["models"]
            return model["scored_tokens"], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports and caches
    (few, short), (many, long) = peak(1), peak(10)
    assert many >= 10 * few
    assert long < short + 8 * many  # half of what a list of the longer text's ids would take


def test_tasks_with_the_same_seeds_and_where_models_differ(pair, tmp_path):
    def reply(file, prompt, **options):
        with webgguf.load(file, "cpu", threads=1) as model:
            pieces = model.chat([{"role": "user", "content": prompt}], max_tokens=6, **options)
            return "".join(piece.text for piece in pieces).strip()

    prompt = PROSE[:200].strip()
    wanted = reply(pair[0], prompt, temperature=0)
    assert wanted != reply(pair[1], prompt, temperature=0)
    rows = [{"prompt": "a", "regex": "^"}, {"prompt": prompt, "answer": wanted}, {"prompt": "b", "label": "absent"}]
    (tasks := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = evaluate(*pair, "--tasks", tasks, "--max-tokens", 6)
    assert [model["task_score"] for model in report["models"]] == pytest.approx([2 / 3, 1 / 3])
    assert [(model["perplexity"], model["f1"]) for model in report["models"]] == [(None, 0)] * 2
    assert [case["line"] for case in report["differences"]] == [2]

    tasks.write_text(json.dumps(rows[1]))
    asked = "--tasks", tasks, "--max-tokens", 6
    assert "differ on line 1" in run("eval", pair[0], "--reference", pair[1], "--windows", 1, *asked)
    sampled = evaluate(*pair, *asked, "--temperature", 1, "--repeats", 3, "--seed", 7)
    for file, model in zip(pair, sampled["models"], strict=True):
        assert model["cases"][0]["replies"] == [reply(file, prompt, temperature=1, seed=seed) for seed in (7, 8, 9)]


def test_what_cannot_be_scored_says_why(pair, text, tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text(f"prompt,answer\n{'1' * 99},b")
    for flags, cause in [
        (("--text", tasks), "does not fill one window of 512"),
        (("--text", tmp_path / "absent"), "does not exist"),
        (("--reference", variant("qwen3").file), "different vocabularies"),
        (("--text", text, "--window", 64, "--context", 32), "does not fit a context of 32"),
        (("--tasks", tasks, "--context", 32), "task on line 2"),
    ]:
        with pytest.raises(webgguf.Error, match=cause):
            evaluate(pair[1], *flags)

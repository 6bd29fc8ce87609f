"""The `sycl` back end. It needs Intel's runtime, so only `make test-sycl` collects this file."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest

import webgguf
from tests.backends.table import EXACT, problem_with
from tests.models.test_smollm import MAX_FLOAT_KL, reference
from tests.support.encoders import ENCODER_VARIANTS, encoder_variant, results_of
from tests.support.gguf_bytes import header_of
from tests.support.oracles import mean_kl, stepwise_logits
from tests.support.tiny import VARIANTS
from tests.support.variants import CONTEXT, variant
from webgguf.backends.sycl import SyclExecutor, runtime
from webgguf.compiler import compile_program
from webgguf.conformance import scenes
from webgguf.conformance.cases import CASES
from webgguf.conformance.harness import ENTRY, Case, compile_case, load_case
from webgguf.gguf.formats import FORMATS, WEIGHT_FORMATS
from webgguf.gguf.source import BytesSource, FileSource
from webgguf.models import ARCHITECTURES
from webgguf.models.entries import build_decoder
from webgguf.program import Buffer, Program

PANEL = 16
ANY_CASE = next(case for case in CASES if case.op == "norm")


@pytest.fixture(scope="module", autouse=True)
def kernel_cache(tmp_path_factory):
    """Starts empty, so the first test compiles. Set WEBGGUF_CACHE to keep the kernels between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEBGGUF_CACHE", os.environ.get("WEBGGUF_CACHE") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def executor():
    executor = SyclExecutor()
    yield executor
    executor.close()


def command(*arguments, **environment):
    words = [sys.executable, "-m", "webgguf", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)


def test_the_second_start_compiles_nothing(executor):
    def compiled():
        folder = runtime.cache_root() / "sycl"
        return {path: path.stat().st_ino for pattern in ("*.bin", "host-*") for path in folder.rglob(pattern)}

    before = compiled()
    assert {"ir.bin", "0.bin"} <= {path.name for path in before}
    SyclExecutor().close()
    assert compiled() == before


@pytest.mark.parametrize("case", [*CASES, *EXACT], ids=lambda case: case.name)
def test_ops_agree_with_numpy(case, executor):
    """The core's table, without its allowance for rounded activations."""
    assert asyncio.run(problem_with(case, executor)) is None


def in_panels(stored, form, rows):
    """The layout that docs/sycl.md gives: 16 rows' blocks side by side, 4 bytes at a time, or a short field whole."""
    blocks = np.frombuffer(stored, np.uint8).reshape(rows, -1, form.block_bytes)
    panels = np.pad(blocks, [(0, -rows % PANEL), (0, 0), (0, 0)]).reshape(-1, PANEL, *blocks.shape[1:])
    fields = []
    for start, (_, size) in zip(form.field_starts, form.fields, strict=True):
        units = panels[..., start : start + size].reshape(*panels.shape[:3], -1, min(size, 4))
        fields.append(units.transpose(0, 2, 3, 1, 4).reshape(len(panels), blocks.shape[1], -1))
    return np.concatenate(fields, axis=2).tobytes()


@pytest.mark.parametrize("form", WEIGHT_FORMATS, ids=lambda form: form.name)
def test_every_format_is_reordered_on_the_device(form, executor):
    rows = 35 * PANEL + 3  # more panels than are reordered at once, and a ragged one
    case = Case("matmul", form.name, "", partial(scenes.matmul, dtype=form.name, width=512, outputs=rows, scale=1))
    setup, program = compile_case(case, executor.caps)
    expected = in_panels(bytes(setup.file), form, rows)

    async def on_device():
        await load_case(setup, program, executor)
        return await executor.read(program.uploads[0].buffer, 0, len(expected))

    assert asyncio.run(on_device()) == expected


def test_every_matrix_of_a_published_mix_is_reordered_and_stays_so(smollm, executor):
    """That includes the embedding, which is both looked up and multiplied by."""
    file = smollm("Q4_0")
    header, stored = header_of(file), np.memmap(file, mode="r")
    entries = build_decoder(header, 64, "f16", 8, 8).entries
    weights = {value.tensor for node in entries["forward"].parts[0].nodes for value in node.inputs.values()}
    matrices = [tensor for tensor in weights if tensor.role == "weights" and len(tensor.shape) == 2]
    assert len(matrices) == 30 * 7 + 1
    program = compile_program(entries, executor.caps)

    async def wrong_ones():
        await executor.load(program, FileSource(file))
        for entry in "prefill", "decode":
            executor.submit(entry)
        wrong = []
        for tensor in matrices:
            expected = in_panels(stored[tensor.file_offset :][: tensor.nbytes], FORMATS[tensor.dtype], tensor.shape[0])
            (buffer,) = (index for index, buffer in enumerate(program.buffers) if buffer.name == tensor.name)
            wrong += [tensor.name] * (await executor.read(buffer, 0, len(expected)) != expected)
        return wrong

    assert asyncio.run(wrong_ones()) == []


def tokens_of(model, prompt):
    pieces = model.complete(prompt, max_tokens=12, seed=7, repetition_penalty=1.3)
    return [token for piece in pieces for token in piece.tokens]


def test_the_tiny_models_are_of_every_architecture():
    assert {header_of(variant(name).file).architecture for name in VARIANTS} == set(ARCHITECTURES)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_architecture_agrees_with_transformers_in_prompt_decode_prompt(name, executor, monkeypatch):
    monkeypatch.setattr("webgguf.backends.sycl.SyclExecutor", lambda: executor)  # starting one takes seconds
    monkeypatch.setattr(executor, "close", lambda: None)
    file, ids, expected = variant(name)
    prompt = "the quick brown fox " * 4
    with webgguf.load(file, "sycl", CONTEXT, "f32") as model, webgguf.load(file, "numpy", CONTEXT) as oracle:
        np.testing.assert_allclose(model.logits(ids), expected, atol=2e-3)
        np.testing.assert_allclose(stepwise_logits(model, ids), expected, atol=2e-3)
        np.testing.assert_allclose(model.logits(ids), expected, atol=2e-3)
        assert tokens_of(model, prompt) == tokens_of(oracle, prompt)


@pytest.mark.parametrize("name", ENCODER_VARIANTS)
def test_each_encoder_agrees_with_transformers(name, executor, monkeypatch):
    monkeypatch.setattr("webgguf.backends.sycl.SyclExecutor", lambda: executor)
    monkeypatch.setattr(executor, "close", lambda: None)
    file, expected = encoder_variant(name)
    with webgguf.load(file, "sycl") as model:
        np.testing.assert_allclose(results_of(model), expected, atol=1e-4)


def test_a_q8_0_cache_agrees_with_numpy():
    file, ids, _ = variant("qwen3")
    with webgguf.load(file, "sycl", kv_type="q8_0") as model, webgguf.load(file, "numpy", kv_type="q8_0") as oracle:
        assert model.info.precision == "q8_0"
        assert mean_kl(oracle.logits(ids), model.logits(ids)) < 1e-4


def test_smollm_answers_and_then_agrees_with_transformers(smollm, smollm_folder):
    ids, expected = reference(smollm_folder, smollm("Q8_0"))
    with webgguf.load(smollm("Q8_0"), "sycl", context=64) as model:
        pieces = model.complete("The capital of France is", max_tokens=3, temperature=0)
        assert "".join(piece.text for piece in pieces).startswith(" Paris")
        decode, prefill = mean_kl(expected[:8], stepwise_logits(model, ids[:8])), mean_kl(expected, model.logits(ids))
    print(f"mean KL on {model.info.adapter}: {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert max(prefill, decode) < MAX_FLOAT_KL


def test_the_commands_run_and_conform():
    ran = command("run", variant("llama").file, "the", "--raw", "-n", 2, "--backend", "sycl", "--json")
    assert json.loads(ran.stdout)["backend"] == "sycl"
    checked = command("conform", "--backend", "sycl", "--case", "fill-*", "--case", "model", "--json")
    assert checked.returncode == 0, checked.stderr
    (adapter,) = json.loads(checked.stdout)["adapters"]
    assert (adapter["backend"], {case["status"] for case in adapter["cases"]}) == ("sycl", {"pass"})


@pytest.mark.parametrize(
    ("environment", "advice"),
    [
        ({"PYTHONPATH": str(runtime.SOURCES.parents[2])}, "pip install 'webgguf[sycl]'"),
        ({"ONEAPI_DEVICE_SELECTOR": "!*:*"}, "no SYCL device was found. An Intel GPU needs its driver"),
        ({"PATH": "", "WEBGGUF_CACHE": "empty"}, "apt install g++"),
    ],
    ids=["runtime", "device", "compiler"],
)
def test_what_is_missing_is_named(environment, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command("run", variant("llama").file, "the", "--raw", "--backend", "sycl", **environment)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("error: ") and advice in result.stderr


def test_a_kernel_that_faults_is_an_error_and_so_is_every_later_read():
    executor = SyclExecutor()
    build = partial(scenes.fill, dtype="f32", offset=0, count=64, value=1)
    setup, program = compile_case(Case("fill", "f32", "", build), executor.caps)
    (fill,) = program.entries[ENTRY]
    far_away = 2**32 - 1024
    program.entries[ENTRY] = [replace(fill, words=(*fill.words[:4], far_away, *fill.words[5:]))]

    async def run():
        await load_case(setup, program, executor)
        executor.submit(ENTRY)
        for _ in range(2):
            executor.write(0, 0, bytes(4))
            with pytest.raises(webgguf.DeviceError, match="device was lost"):
                await executor.read(0, 0, 4)

    asyncio.run(run())
    executor.close()


def host_of(start):
    """What `start` returns, and the process that it started."""
    before = set(psutil.Process().children())
    result = start()
    (process,) = set(psutil.Process().children()) - before
    return result, process


def test_a_crash_in_the_middle_of_an_answer_is_an_error():
    model, process = host_of(lambda: webgguf.load(variant("llama").file, "sycl", CONTEXT))
    with model, pytest.raises(webgguf.DeviceError, match=r"device was lost.*Killed"):
        pieces = model.complete("the", max_tokens=300, seed=1)
        next(pieces)
        process.send_signal(signal.SIGKILL)
        list(pieces)
        model.logits([1])


def test_a_model_too_large_for_the_device_is_an_error():
    executor = SyclExecutor()
    with pytest.raises(webgguf.DeviceError, match="out of memory"):
        asyncio.run(executor.load(Program([Buffer("cache", 1 << 50, "state")]), BytesSource(b"")))
    executor.close()


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_endless_work_blocks_neither_the_event_loop_nor_the_end_of_the_process(ending):
    async def run(executor):
        await load_case(*compile_case(ANY_CASE, executor.caps), executor)
        executor.submit(ENTRY, 1, 2**32 - 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(executor.read(0, 0, 4), 0.05)

    executor, process = host_of(SyclExecutor)
    asyncio.run(run(executor))
    if ending == "closed":
        executor.close()
        assert not process.is_running()
    del executor
    gc.collect()
    process.wait(30)

"""Whole models on `cpu` and `wasm`: their logits, their threads, their memory, and when `auto` picks them."""

import asyncio
import gc
import struct
import threading
import time
from dataclasses import replace

import pytest

import webgguf
from tests.backends.browsers import use_browser
from tests.models.test_architectures import IDS, MODELS, assert_agrees
from tests.models.test_smollm import MAX_FLOAT_KL, MAX_INT8_KL, reference
from tests.support.edit_gguf import edited
from tests.support.gguf_bytes import header_of
from tests.support.oracles import mean_kl, stepwise_logits
from tests.support.tiny import tiny_gguf
from webgguf.backends import adapters, cpu
from webgguf.engine import LoadOptions, start_engine
from webgguf.gguf.source import FileSource
from webgguf.step import Row

HEAVY = pytest.mark.heavy


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("tiny"), "llama")


@pytest.mark.parametrize(
    ("backend", "browser", "type_name"),
    [
        *(("cpu", None, name) for name in ("F16", "Q8_0", "Q4_0")),
        ("wasm", "chromium", "Q4_0"),
        *(pytest.param("wasm", "chromium", name, marks=HEAVY) for name in ("F16", "Q8_0")),
        *(pytest.param("wasm", "firefox", name, marks=HEAVY) for name in ("Q8_0", "Q4_0")),
    ],
)
def test_smollm_agrees_with_transformers(smollm, smollm_folder, backend, browser, type_name, monkeypatch):
    use_browser(browser, monkeypatch)
    ids, expected = reference(smollm_folder, smollm(type_name))
    with webgguf.load(smollm(type_name), backend, context=64) as model:
        prefill, decode = mean_kl(expected, model.logits(ids)), mean_kl(expected, stepwise_logits(model, ids))
        answer = "".join(
            piece.text for piece in model.chat([{"role": "user", "content": "Capital of France?"}], temperature=0)
        )
    print(f"mean KL of {type_name} on {model.info.adapter}: {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert max(prefill, decode) < (MAX_FLOAT_KL if type_name == "F16" else MAX_INT8_KL)
    assert "Paris" in answer


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=HEAVY)])
@pytest.mark.parametrize("name", MODELS)
def test_each_architecture_agrees_with_transformers(tmp_path, name, backend):
    """With float weights, so that the tolerance stays that of f32 arithmetic."""
    architecture, type_name, config = MODELS[name]
    file = tiny_gguf(tmp_path, architecture, type_name.replace("Q8_0", "F16"), **config)
    assert_agrees(file, tmp_path, backend, IDS * 4)


def test_a_seed_means_the_same_as_on_numpy_after_a_prompt_of_several_chunks(tiny):
    def tokens(backend):
        with webgguf.load(tiny, backend, precision="f32") as model:
            pieces = model.complete("the quick brown fox " * 90, max_tokens=30, seed=7, repetition_penalty=1.3)
            return [token for piece in pieces for token in piece.tokens]

    expected = tokens("numpy")
    assert len(set(expected)) > 5
    assert tokens("cpu") == expected


def test_threads_sleep_when_idle_and_end_with_the_model(tiny):
    def ours():
        return {thread for thread in threading.enumerate() if thread.name.startswith("webgguf-cpu")} - before

    before = set(threading.enumerate())
    with webgguf.load(tiny, "cpu", threads=3) as model:
        model.logits([1, 2, 3])
        clocks = [time.pthread_getcpuclockid(thread.ident) for thread in ours()]
        assert len(clocks) == 3
        used = None
        for _ in range(100):
            time.sleep(0.2)
            if used == (used := [time.clock_gettime_ns(clock) for clock in clocks]):
                break
        else:
            pytest.fail("the threads never stopped using the processor")
        model.logits([1, 2, 3])
    assert not ours()


def test_a_model_that_is_dropped_unclosed_ends_its_threads(tiny):
    before = set(threading.enumerate())
    model = webgguf.load(tiny, "cpu", threads=2)
    started = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("webgguf-cpu")]
    del model
    for thread in started * 30:
        if thread.is_alive():
            gc.collect()
            thread.join(1)
    assert [thread.is_alive() for thread in started] == [False, False]


def test_endless_work_blocks_neither_the_event_loop_nor_closing(tiny):
    async def run():
        executor = cpu.CpuExecutor(2)
        engine = await start_engine(header, FileSource(tiny), executor, LoadOptions())
        executor.write(engine._slots.program.ports["batch"], 0, struct.pack("<4i", *Row(1, 0, 0)))
        executor.submit("prefill", 1, 2**32 - 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(executor.read(engine._slots.program.ports["batch"], 0, 4), 0.05)
        engine.close()

    header = header_of(tiny)
    asyncio.run(run())


def test_planned_memory_is_within_the_file_and_the_cache_and_15_percent(smollm):
    with webgguf.load(smollm("Q4_0"), "cpu", context=512, threads=16) as model:
        cache = 30 * 2 * 3 * 64 * 2 * 512
        assert model.info.device_bytes < 1.15 * (smollm("Q4_0").stat().st_size + cache)


@HEAVY
def test_wasm_refuses_what_cannot_fit_and_then_runs_what_it_advised(smollm, tmp_path):
    """That also puts addresses past 2 GiB to work."""
    file = edited(smollm("Q4_0"), tmp_path / "long.gguf", {"llama.context_length": 1 << 21})
    stages = []
    with (
        pytest.raises(webgguf.DeviceError, match=r"MiB of weights, 5,6\d\d MiB of cache.*has 4,064 MiB") as refusal,
    ):
        webgguf.load(file, "wasm", context=256_000, progress=lambda stage, *_: stages.append(stage))
    assert "Loading weights" not in stages
    advised = int(str(refusal.value).split("a context of ")[1].split()[0].replace(",", ""))
    with webgguf.load(file, "wasm", context=advised) as model:
        assert model.info.device_bytes > 4000 << 20
        pieces = model.chat([{"role": "user", "content": "Capital of France?"}], temperature=0, max_tokens=20)
        assert "Paris" in "".join(piece.text for piece in pieces)


def test_weights_that_cannot_fit_are_told_the_largest_file_that_would(smollm):
    executor = cpu.CpuExecutor(1)
    executor.caps = replace(executor.caps, max_total_bytes=64 << 20)
    header = header_of(smollm("Q4_0"))
    with pytest.raises(webgguf.DeviceError, match=r"a file of up to 4\d MiB would fit"):
        asyncio.run(start_engine(header, FileSource(smollm("Q4_0")), executor, LoadOptions()))


def test_auto_takes_a_gpu_then_the_cpu_then_a_software_adapter(tiny, monkeypatch):
    def choice(*found):
        monkeypatch.setattr(adapters, "list_adapters", lambda: list(found))
        with webgguf.load(tiny, context=16) as model:
            return f"{model.info.backend}: {model.info.reason}"

    adapter = adapters.choose_adapter("vulkan", None)
    gpu, software = (replace(adapter, caps=replace(adapter.caps, software=kind)) for kind in (False, True))
    assert choice(gpu, software) == "vulkan: it is the fastest GPU found"
    assert choice(software).startswith("cpu: the only GPU adapter is software")
    assert choice() == "cpu: no GPU was found"
    monkeypatch.setenv("WEBGGUF_CPU", "vax")
    assert choice(software).startswith("vulkan: no GPU was found, and this processor does not run vax")
    with pytest.raises(webgguf.DeviceError, match="does not run vax"):
        webgguf.load(tiny, "cpu")

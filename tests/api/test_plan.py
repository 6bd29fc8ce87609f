"""`plan`, against what loading really allocates and against sizes worked out by hand."""

import asyncio
import warnings
from dataclasses import replace

import numpy as np
import pytest

import webgguf
from tests.cli.test_cli import cli, cli_json
from tests.support.edit_gguf import edited
from tests.support.file_server import file_server
from tests.support.gguf_bytes import header_of
from tests.support.variants import variant
from webgguf.api import device_memory, planning
from webgguf.backends import vulkan_memory
from webgguf.backends.adapters import choose_adapter
from webgguf.engine.layout import Machine
from webgguf.engine.options import LoadOptions
from webgguf.engine.plan import Memory, Planner, gaps
from webgguf.models import ARCHITECTURES
from webgguf.program import Caps

GPU = Machine(Caps("webgpu", f16=True, max_binding_bytes=1 << 31))
GIB = 1 << 30


def planned(file, backend, **settings):
    machine, memory = asyncio.run(planning.find_machine(backend, None, 2))
    return Planner(header_of(file), machine, memory).needs(LoadOptions(**settings))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_plan_is_what_the_c_core_allocates(name):
    with webgguf.load(variant(name).file, "cpu", 2000, threads=2) as model:
        allocated = sum(buffer.nbytes for buffer in model._engine._slots.device._team.buffers)
    assert planned(variant(name).file, "cpu", context=2000).device_bytes == allocated


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_plan_is_what_a_gpu_allocates(name, monkeypatch):
    monkeypatch.setattr(
        "webgguf.backends.gpu.executor.NativeGpuExecutor._recording", lambda *_: None
    )  # compiles no shader
    with webgguf.load(variant(name).file, "vulkan", 2000) as model:
        allocated = sum(buffer.size for buffer in model._engine._slots.device._buffers.values())
    assert planned(variant(name).file, "vulkan", context=2000).device_bytes == allocated


def test_the_cache_follows_its_shape():
    def kv(name, **settings):
        return (
            Planner(header_of(variant(name).file), GPU, None)
            .needs(LoadOptions(**{"context": 4096} | settings))
            .kv_bytes
        )

    cell = 2 * 2 * 32 * 2  # keys and values, of 2 heads of 32, in f16
    assert kv("qwen3") == 2 * 4096 * cell
    assert kv("qwen3", parallel=3) == 3 * kv("qwen3")
    assert kv("qwen3", kv_type="q8_0") == kv("qwen3") * 34 // 64
    ring = 2 * (12 + 512) * cell  # a window and a batch, and their saved copy
    assert kv("gemma3") == 5 * ring + 4096 * cell
    assert kv("gemma4-shared") == 2 * ring + 4096 * 2 * cell  # three of its six layers share
    assert kv("qwen35", context=8192) - kv("qwen35") == 4096 * 2 * cell  # one of its four layers has a cache
    assert kv("deepseek4", context=8192) - kv("deepseek4") == 2 * (2 * 1024 * (64 + 128) + 32 * 64)


def test_experts_on_the_cpu_are_advised_where_that_would_fit():
    header, settings = header_of(variant("mixtral").file), LoadOptions(context=256)
    tensors = {
        name: replace(t, shape=(256, *t.shape[1:])) if "_exps" in name or "gate_inp" in name else t
        for name, t in header.tensors.items()
    }
    header = replace(header, tensors=tensors, metadata=header.metadata | {"llama.expert_count": 256})
    whole = Planner(header, GPU, Memory(GIB, unified=False)).needs(settings)
    for spared, unified, fits in (0.5, False, True), (1.1, False, False), (0.5, True, False):
        memory = Memory(int((whole.total_bytes - spared * whole.weights_bytes) / 0.9), unified)
        report = planning.report(header, GPU, memory, settings)
        assert (report["fits"], report["fits_without_experts"]) == (False, fits)
        assert any("--gpu-layers dense" in each for each in report["advice"]) == fits


def test_what_is_advised_fits_and_a_step_more_does_not(smollm):
    header, settings = header_of(smollm("Q8_0")), LoadOptions(context=8192)
    whole = Planner(header, GPU, Memory(64 * GIB, unified=False)).needs(settings).total_bytes
    planner = Planner(header, GPU, Memory(whole, unified=False))  # which leaves no headroom
    context, layers = planner.max_context(settings), planner.gpu_layers(settings)
    assert [planner.fits(replace(settings, context=n)) for n in (context, context + 256)] == [True, False]
    assert [planner.fits(replace(settings, gpu_layers=n)) for n in (layers, layers + 1)] == [True, False]
    assert planner.advice(settings) == [
        f"a context of {context:,} tokens",
        "a q8_0 cache",
        f"{layers} of its 30 layers on the GPU",
    ]
    shared = Planner(header, GPU, Memory(whole, unified=True))
    assert shared.gpu_layers(settings) == 0
    assert shared.needs(settings).weights_bytes < 1.01 * header.file_size


@pytest.mark.parametrize(
    ("layer", "layers", "taken"),
    [
        ((4.5, 80, 80, 2.25, 13.5, 6.75), 28, 5248),
        ((25.5, 8, 8, 17, 102, 51), 36, 7808),
        ((90, 90, 90, 257), 4, 2692),
        ((300, 128, 128, 128, 1), 1, 940),
        ((127,), 1, 128),
        ((127.75,), 1, 384),
    ],
)
def test_the_gaps_are_those_of_wgpus_allocator(layer, layers, taken):
    """In MiB: a layer's buffers, and what wgpu 0.33 asked of vkAllocateMemory for all of them.

    The driver was lavapipe, made to report a card's memory types: memory that the host can see gets smaller blocks.
    """
    sizes = [int(size * 2**20) for size in layer] * layers
    assert sum(sizes) + gaps(sizes) == taken << 20


def test_load_says_what_to_change_and_auto_changes_it(monkeypatch):
    file = variant("qwen3").file
    whole = planned(file, "vulkan", context=4096).device_bytes
    overhead = Planner(header_of(file), GPU, Memory(GIB, unified=False)).needs(LoadOptions(context=4096)).overhead_bytes
    card = Memory(int((overhead + whole * 0.8) / 0.9), unified=False)
    monkeypatch.setattr(device_memory, "memory_of", lambda _: card)
    monkeypatch.setattr("webgguf.backends.gpu.executor.NativeGpuExecutor._recording", lambda *_: None)
    with pytest.warns(UserWarning, match="or 1 of its 2 layers on the GPU would fit"):
        webgguf.load(file, "vulkan").close()
    with warnings.catch_warnings(action="error"), webgguf.load(file, "vulkan", gpu_layers="auto") as model:
        assert model.info.gpu_layers == 1


def test_a_url_and_a_repo_are_planned_from_their_headers(smollm, tmp_path, monkeypatch):
    tiny = variant("qwen3").file
    odd = edited(tiny, tmp_path / "odd.gguf", {"general.architecture": "mamba"}, {"x": np.zeros(4, "f4")})
    files = {"m-Q4_0.gguf": smollm("Q4_0"), "m-F32.gguf": tiny, "m-Q2_K.gguf": odd, "mmproj-F16.gguf": tiny}
    with file_server() as server:
        server.publish("owner/repo", {name: path.read_bytes() for name, path in files.items()})
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path, "WEBGGUF_CACHE": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        flags = "--backend", "cpu", "--memory", "256MiB"
        repo = cli_json("plan", "owner/repo", *flags)
        assert server.bytes_sent < 20 << 20
    assert [(each["model"], each["fits"]) for each in repo["files"]] == [
        ("owner/repo/m-F32.gguf", True),
        ("owner/repo/m-Q4_0.gguf", False),
    ]
    assert "mamba" in repo["refused"][0]
    local = cli_json("plan", smollm("Q4_0"), *flags)
    assert (
        local["total_bytes"]
        == repo["total_bytes"]
        == sum(local[f"{k}_bytes"] for k in ("weights", "kv", "scratch", "overhead"))
    )
    assert "It does not fit; a" in cli("plan", smollm("Q4_0"), *flags).stdout


@pytest.mark.parametrize(
    ("text", "size"), [("8GiB", 8 * GIB), ("8 gb", 8 * 10**9), ("1.5G", 3 * GIB // 2), ("2097152", 2 << 20)]
)
def test_sizes_as_people_type_them(text, size):
    assert planning.parse_size(text) == size


def test_a_size_without_its_unit_is_bad_usage():
    assert "such as 8GiB" in cli("plan", "any.gguf", "--memory", "8", status=2).stderr


def test_vulkan_tells_a_devices_memory():
    info = choose_adapter("vulkan", None).handle.info
    size, free = vulkan_memory.card_memory(info["vendor_id"], info["device_id"], 0)
    assert GIB <= size <= max(device_memory.system_memory().size, 256 * GIB) and 0 < free <= size
    assert vulkan_memory.card_memory(info["vendor_id"], info["device_id"], 64) is None

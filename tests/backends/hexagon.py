"""The hexagon back end under qemu. Only `make test-hexagon` runs these."""

import asyncio
import ctypes
import gc
import json
import re
import struct
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import gcd
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import webgguf
from benchmarks.hexagon import PRODUCTS, attention_case, product_counts, trace_attention
from tests.backends.table import TABLE, problem_with
from tests.models.test_smollm import reference
from tests.support.encoders import TEXTS, encoder_variant, results_of
from tests.support.oracles import mean_kl, stepwise_logits
from tests.support.tiny import VARIANTS
from tests.support.variants import CONTEXT, variant
from webgguf.backends import hexagon_transport
from webgguf.backends.hexagon import HexagonExecutor
from webgguf.backends.hexagon_transport import BUILT, Emulator
from webgguf.conformance.harness import ENTRY, compile_case, load_case
from webgguf.program import Instruction

PARTS = 4  # of the table, so that it spreads over pytest's workers


def emulators():
    return {child for child in psutil.Process().children() if child.name().startswith("qemu")}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "webgguf", *map(str, arguments)], capture_output=True, text=True)


def test_smollm_agrees_with_transformers(smollm, smollm_folder):
    """A few tokens, since each takes seconds to emulate."""
    ids, expected = reference(smollm_folder, smollm("Q8_0"), "The capital of France is Paris")
    with webgguf.load(smollm("Q8_0"), "hexagon", context=16, threads=3) as model:
        pieces = list(model.complete("The capital of France is", max_tokens=2, temperature=0))
        assert [token for piece in pieces for token in piece.tokens] == [ids[-1], expected[-1].argmax()]
        # Int8 activations err most at the start of a text. On these two tokens the cpu back end is at 0.005 too.
        assert mean_kl(expected[:2], model.logits(ids[:2])) < 0.01


@pytest.mark.parametrize("part", range(PARTS))
def test_the_table_agrees_with_numpy(part):
    with closing(HexagonExecutor(3 + part % 2)) as executor:
        problems = {case.name: asyncio.run(problem_with(case, executor)) for case in TABLE[part::PARTS]}
    assert {name: problem for name, problem in problems.items() if problem} == {}


@pytest.mark.parametrize("name", [name for name, (architecture, _) in VARIANTS.items() if name == architecture])
def test_each_architecture_agrees_with_transformers(name):
    file, ids, expected = variant(name)
    ids = ids[:140]  # past DeepSeek-V4's longest block
    with webgguf.load(file, "hexagon", CONTEXT, "f32") as model:
        np.testing.assert_allclose(model.logits(ids), expected[: len(ids)], atol=2e-3)
        np.testing.assert_allclose(stepwise_logits(model, ids[:10]), expected[:10], atol=2e-3)


def traced(case, cores, split_heads=None):
    with closing(HexagonExecutor(cores, split_heads, traced=True)) as executor:
        return asyncio.run(trace_attention(case, executor))


def assert_matches_one_core(cases, core_counts):
    """Bit for bit, and with each line of the result written by one core."""

    async def check():
        alone = {}
        for cores, split_heads in [(1, True), *((cores, split) for cores in core_counts for split in (True, False))]:
            with closing(HexagonExecutor(cores, split_heads, traced=True)) as executor:
                for index, case in enumerate(cases):
                    state, traffic = await trace_attention(case, executor)
                    lines = sorted(line for core in traffic for line in core.result_lines)
                    assert lines
                    np.testing.assert_equal((state, lines), alone.setdefault(index, (state, lines)))

    asyncio.run(check())


@pytest.mark.parametrize("kv_heads", [1, 2, 3, 8])
def test_each_split_matches_one_core(kv_heads):
    shape = (2 * kv_heads, kv_heads, 16)
    prompt = attention_case(shape, 0, 35 if kv_heads == 8 else 85)
    cases = [prompt, attention_case(shape, 200, 1, False), attention_case(shape, 30, 3, False)]
    assert_matches_one_core(cases, range(2, 7))


@pytest.mark.parametrize("shape", [(2, 2, 20), (4, 4, 16), (6, 2, 12)])
def test_heads_and_rows_that_end_inside_a_line_are_not_split_there(shape):
    assert_matches_one_core([attention_case(shape, 0, 40), attention_case(shape, 3, 10, False)], [4])


@pytest.mark.parametrize(("kv_heads", "cores"), [(8, 4), (2, 4), (8, 6), (3, 4), (3, 6)])
def test_a_core_reads_only_its_teams_share_of_the_cache(kv_heads, cores):
    """A cell of one head is one cache line."""
    _, traffic = traced(attention_case((2 * kv_heads, kv_heads, 64), 0, 16 * cores // gcd(kv_heads, cores)), cores)
    cache_bytes = 2 * kv_heads * 128 * 16 * cores // gcd(kv_heads, cores)
    assert max(core.cache_bytes for core in traffic) == cache_bytes // gcd(kv_heads, cores)
    assert all(core.cache_bytes for core in traffic)


def test_with_the_switch_off_a_core_reads_four_times_as_much(monkeypatch):
    case = attention_case((16, 8, 64), 0, 64)
    on = max(core.cache_bytes for core in traced(case, 4)[1])
    monkeypatch.setenv("WEBGGUF_HEXAGON_SPLIT", "0")
    assert max(core.cache_bytes for core in traced(case, 4)[1]) == 4 * on


@pytest.mark.parametrize("cores", [3, 4])
@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: case.name)
def test_cores_share_a_product_evenly_and_on_hvx(case, cores):
    with closing(HexagonExecutor(cores)) as executor:
        instructions, vector = asyncio.run(product_counts(case, executor))
    assert min(vector) == max(vector) > 0
    assert max(instructions) < 1.1 * min(instructions)


def run_broken(executor, spoil):
    async def run():
        setup, program = compile_case(PRODUCTS[0], executor.caps)
        spoil(program)
        await load_case(setup, program, executor)
        executor.submit(ENTRY)
        await executor.read(0, 0, 4)

    asyncio.run(run())


@pytest.mark.parametrize("name", ["bert-rank", "gemma-embedding"])
def test_an_encoder_agrees_with_transformers(name):
    file, expected = encoder_variant(name)
    with webgguf.load(file, "hexagon") as model:
        np.testing.assert_allclose(results_of(model, TEXTS[-2:]), expected[-2:], atol=1e-4)


def test_a_crash_on_the_device_fails_every_later_read_and_leaves_no_core_file(tmp_path, monkeypatch):
    async def read_again():
        await executor.read(0, 0, 4)

    monkeypatch.chdir(tmp_path)
    with closing(HexagonExecutor(3)) as executor:
        with pytest.raises(webgguf.DeviceError, match="device was lost: qemu-hexagon ended"):
            run_broken(executor, lambda program: program.entries[ENTRY].append(Instruction("unknown", (999, 2))))
        with pytest.raises(webgguf.DeviceError, match="device was lost"):
            asyncio.run(read_again())
    assert not list(tmp_path.iterdir())


def test_memory_that_the_device_lacks_is_an_error():
    def enlarge(program):
        program.buffers[0] = replace(program.buffers[0], size=4090 << 20)

    with closing(HexagonExecutor()) as executor, pytest.raises(webgguf.DeviceError, match="out of memory"):
        run_broken(executor, enlarge)


def test_a_killed_emulator_is_an_error_and_a_dropped_model_ends_its_emulator():
    load, before = partial(webgguf.load, variant("llama").file, "hexagon", 16), emulators()
    with load() as model, pytest.raises(webgguf.DeviceError, match="device was lost"):
        (emulators() - before).pop().kill()
        model.logits([1, 2])
    model = load()
    (emulator,) = emulators() - before
    del model
    for _ in range(30):
        gc.collect()
        if not psutil.wait_procs([emulator], 1)[1]:
            return
    pytest.fail("the emulator outlived its model")


def test_endless_work_blocks_neither_the_event_loop_nor_closing():
    async def run():
        with closing(HexagonExecutor(2)) as executor:
            await load_case(*compile_case(PRODUCTS[0], executor.caps), executor)
            executor.submit(ENTRY, 1, 2**32 - 1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(executor.read(0, 0, 4), 0.05)

    asyncio.run(run())


def test_bad_settings_and_a_missing_emulator_say_what_to_do(monkeypatch):
    load = partial(webgguf.load, variant("llama").file, "hexagon")
    with pytest.raises(webgguf.DeviceError, match="at most 8 cores"):
        load(threads=9)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(webgguf.DeviceError, match=r"libcdsprpc\.so.*apt install qemu-user"):
        load()
    monkeypatch.setenv("WEBGGUF_HEXAGON_SPLIT", "off")
    with pytest.raises(webgguf.DeviceError, match="must be 0 or 1"):
        load()


def test_conform_runs_here_and_no_command_gives_the_emulator_a_speed():
    cases = ("--case", "set_rows-*", "--case", "model", "--case", "primitives")
    done = command("conform", "--backend", "hexagon", *cases, "--json")
    assert done.returncode == 0, done.stderr
    (entry,) = json.loads(done.stdout)["adapters"]
    assert (entry["name"], entry["primitives"]) == ("Hexagon (emulated in qemu, 4 cores)", [])
    assert {result["status"] for result in entry["cases"] + entry["models"]} == {"pass"}
    refused = command("bench", variant("llama").file, "--backend", "hexagon")
    assert refused.returncode and "no speed to measure" in refused.stderr


def test_the_phones_library_needs_only_what_qurt_h_declares():
    """Read by binutils."""
    listing = subprocess.check_output(["readelf", "-Wh", "--dyn-syms", BUILT / "libwebgguf_skel.so"], text=True)
    assert "Shared object" in listing and "DSP6" in listing
    threads = {f"qurt_{name}" for name in ("thread_create", "thread_join", "thread_exit", "futex_wait", "futex_wake")}
    assert set(re.findall(r"UND (\w+)", listing)) == threads | {"memalign", "free"}
    assert re.findall(r"FUNC +GLOBAL +DEFAULT +\d+ (\w+)", listing) == ["webgguf_skel_handle_invoke"]


def test_fastrpc_calls_reach_the_skeleton_through_a_mock_driver(monkeypatch):
    """This checks our own packing of the calls, and nothing of Qualcomm's driver."""
    device, controls, statuses = Emulator(), [], [-0x7FFFFBFA, 0]

    def open_(uri, handle):
        handle[0] = 1 << 40
        return statuses.pop(0)

    def invoke(handle, shape, arguments):
        assert (handle.value, shape) == (1 << 40, 0x02020100)
        order, data, reply = arguments
        status, answer = device.call(*(ctypes.string_at(part.data, part.bytes) for part in (order, data)), reply.bytes)
        ctypes.memmove(reply.data, answer, reply.bytes)
        return status

    driver = SimpleNamespace(remote_handle64_open=open_, remote_handle64_invoke=invoke)
    driver.remote_session_control = lambda *call: controls.append(call)
    driver.remote_handle64_close = lambda handle: device.close()
    monkeypatch.setattr(hexagon_transport, "fastrpc_library", lambda: driver)
    for variable in ("ADSP_LIBRARY_PATH", "DSP_LIBRARY_PATH"):
        monkeypatch.setenv(variable, "")
    file, ids, expected = variant("llama")
    with pytest.raises(webgguf.DeviceError, match=r"cannot load .*libwebgguf_skel\.so.*0x80000406"):
        webgguf.load(file, "hexagon")
    with webgguf.load(file, "hexagon", 16, "f32") as model:
        assert model.info.adapter == "Hexagon (over FastRPC, 4 cores)"
        np.testing.assert_allclose(model.logits(ids[:4]), expected[:4], atol=2e-3)
    assert (2, struct.pack("<2i", 3, 1), 8) in controls  # unsigned libraries, on the compute DSP
    assert device.process.returncode is not None

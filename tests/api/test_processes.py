"""Forks, callbacks and containers: where a model's own thread and the machine's memory are not what they seem."""

import subprocess
import sys

import psutil
import pytest

import webgguf
from tests.support.scripted import scripted_gguf
from webgguf.api import device_memory

FORK = """
import gc, os, signal, sys, time, webgguf

def attempt(work):
    try:
        print(work(), flush=True)
    except webgguf.Error as error:
        print(error, flush=True)

def answer(model):
    for _ in range(3):
        time.sleep(0.02)  # so that the core's threads go to sleep, and are woken
        model.logits([1])
    return "".join(piece.text for piece in model.complete("a", temperature=0))

path, backend = sys.argv[1:]
webgguf.load_tokenizer(path)
model = webgguf.load(path, backend, threads=2)
answer(model)
begun = model.complete("a", temperature=0)
time.sleep(0.02)
if not os.fork():
    signal.alarm(120)  # so that a child that hangs does not outlive the test
    for work in lambda: answer(model), lambda: model.logits([1]), lambda: next(begun):
        attempt(work)
    model.close()
    del model, begun
    gc.collect()
    attempt(lambda: answer(webgguf.load(path)))
    attempt(lambda: answer(webgguf.load(path, backend)))
    os._exit(0)
assert os.wait()[1] == 0
print(answer(model))
"""
MIB = 1 << 20
VERSION_1 = "memory/{}memory.limit_in_bytes", "memory/{}memory.usage_in_bytes", "memory/{}memory.stat"
VERSION_2 = "{}memory.max", "{}memory.current", "{}memory.stat"


@pytest.fixture
def path(tmp_path):
    return scripted_gguf(tmp_path / "m.gguf", ["Hi"])


@pytest.mark.parametrize(("backend", "again"), [("cpu", "Hi"), ("vulkan", "start this process with `spawn`")])
def test_a_forked_child_loads_its_own_model_and_is_refused_its_parents(path, backend, again):
    lines = subprocess.check_output([sys.executable, "-c", FORK, path, backend], text=True).splitlines()
    expected = [*["forked from; load it again"] * 3, "Hi", again, "Hi"]
    assert all(part in line for part, line in zip(expected, lines, strict=True)), lines


def test_a_progress_callback_may_close_a_model_but_not_run_one(path):
    other = webgguf.load(path, "cpu")
    with pytest.raises(webgguf.Error, match="a callback cannot load or run"):
        webgguf.load(path, "cpu", progress=lambda *_: other.logits([1]))
    webgguf.load(path, "cpu", progress=lambda *_: other.close()).close()
    with pytest.raises(webgguf.Error, match="closed"):
        other.logits([1])


@pytest.mark.parametrize(
    ("membership", "names", "limits", "size"),
    [
        ("0::/", VERSION_2, {"": 100 * MIB}, 100 * MIB),
        ("0::/pod/app", VERSION_2, {"pod/": 100 * MIB, "pod/app/": "max"}, 100 * MIB),
        ("0::/", VERSION_2, {"": "max"}, None),
        ("5:cpu,cpuacct:/\n4:memory:/docker/unmounted\n0::/", VERSION_1, {"": 100 * MIB}, 100 * MIB),
        ("4:memory:/job", VERSION_1, {"": 2**63 - 4096, "job/": 100 * MIB}, 100 * MIB),
        ("4:memory:/", VERSION_1, {"": 2**63 - 4096}, None),
    ],
)
def test_a_containers_limit_is_the_memory(tmp_path, monkeypatch, membership, names, limits, size):
    prefix = "total_" if names is VERSION_1 else ""
    counts = f"{prefix}active_file {10 * MIB}\n{prefix}inactive_file {20 * MIB}\n"
    for group, limit in limits.items():
        for name, value in zip(names, (limit, 70 * MIB, counts), strict=True):
            (file := tmp_path / name.format(group)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(str(value))
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(device_memory, "CGROUP", tmp_path)
    monkeypatch.setattr(device_memory, "MEMBERSHIP", tmp_path / "membership")
    memory = device_memory.system_memory()
    assert memory.size == (size or psutil.virtual_memory().total)
    assert (memory.free == 60 * MIB) == bool(size)

"""The core under sanitizers, under an emulator, and for other systems. Only `make test-ports` runs these."""

import asyncio

import pytest

from native_backends.build import PLATFORMS, ZIG, build_library
from tests.backends.replay import ReplayExecutor, build_replay
from tests.backends.table import problems_on
from webgguf.backends.cpu import instruction_sets


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_table_is_clean_under(sanitizers, tmp_path):
    compiler = ["gcc", "-O1", "-g1", "-pthread", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    program = build_replay(compiler, tmp_path / "replay")
    for instruction_set in instruction_sets():
        assert asyncio.run(problems_on(ReplayExecutor([program], instruction_set, 3))) == {}


@pytest.fixture(scope="module")
def for_arm(tmp_path_factory):
    return build_replay([*ZIG, "-target", "aarch64-linux-musl", "-O3"], tmp_path_factory.mktemp("arm") / "replay")


@pytest.mark.parametrize(("processor", "instruction_set"), [("cortex-a76", "neon"), ("cortex-a53", "portable")])
def test_the_table_passes_under_qemu(for_arm, processor, instruction_set):
    executor = ReplayExecutor(["qemu-aarch64", "-cpu", processor, for_arm], instruction_set, 2)
    assert asyncio.run(problems_on(executor)) == {}


@pytest.mark.parametrize("target", [target for (system, _), (target, _) in PLATFORMS.items() if system != "linux"])
def test_the_library_builds_for(target, tmp_path):
    build_library(target, tmp_path / "core.bin")
    library = (tmp_path / "core.bin").read_bytes()
    assert library.startswith(b"MZ" if "windows" in target else b"\xcf\xfa\xed\xfe")
    assert b"interpreter" in library  # an export's name

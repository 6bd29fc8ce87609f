"""Every case of the table, on every lane, against NumPy."""

import asyncio
from dataclasses import replace
from functools import cache

import pytest

from tests.conformance.cases import CASES
from tests.conformance.harness import assert_close, compile_case, run_case
from webgguf.backends.adapters import choose_adapter
from webgguf.backends.oracle import NumpyExecutor
from webgguf.backends.wgpu_native import WgpuExecutor
from webgguf.program import Caps
from webgguf.tools.headless import open_remote_executor

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module", params=["vulkan", "vulkan-default-limits", "chromium"])
def executor(request, runner):
    if request.param == "chromium":
        executor = runner.run(open_remote_executor())
    else:
        adapter = choose_adapter("vulkan", None)
        executor = WgpuExecutor(adapter if request.param == "vulkan" else adapter.held_to_defaults())
    yield executor
    executor.close()


@cache
def expected(name):
    case = next(case for case in CASES if case.name == name)
    return asyncio.run(run_case(case, NumpyExecutor(), NumpyExecutor.caps))


def uses_matmul(case):
    return any(kernel.name == "matmul_serial" for kernel in compile_case(case, Caps("", software=True))[1].kernels)


@every_case
def test_the_kernels_for_hardware_agree_with_numpy(case, executor, runner):
    actual = runner.run(run_case(case, executor, replace(executor.caps, software=False)))
    assert_close(case, actual, expected(case.name))


@pytest.mark.parametrize("case", list(filter(uses_matmul, CASES)), ids=lambda case: case.name)
def test_the_kernels_for_software_adapters_agree_with_numpy(case, executor, runner):
    actual = runner.run(run_case(case, executor, replace(executor.caps, software=True)))
    assert_close(case, actual, expected(case.name))


@every_case
def test_a_device_with_no_features_gets_shaders_that_enable_none(case):
    _, program = compile_case(case, Caps("webgpu"))
    assert not any("enable" in kernel.source for kernel in program.kernels)
    assert all(buffer.size <= (case.binding_limit or 128 << 20) for buffer in program.buffers)
    if case.kernels:
        (dispatches,) = program.entries.values()
        assert tuple(program.kernels[dispatch.kernel].name for dispatch in dispatches) == case.kernels


@pytest.mark.parametrize("name", ["fill-f16-7-at-2", "set_rows-f32-to-f16-odd", "block-decode"])
def test_a_device_with_shader_f16_gets_real_f16_shaders(name):
    _, program = compile_case(next(case for case in CASES if case.name == name), Caps("webgpu", f16=True))
    assert any(kernel.source.startswith("enable f16;") for kernel in program.kernels)

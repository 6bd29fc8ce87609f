"""The table of op cases, on native adapters. test_suite.py runs it in browsers."""

import asyncio
from dataclasses import replace

import pytest

from webgguf.backends.adapters import LIBRARIES, adapters_of
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.conformance.cases import CASES
from webgguf.conformance.harness import compile_case
from webgguf.conformance.trials import TRIALS, run_trial
from webgguf.program import Caps


@pytest.fixture(scope="module")
def executors():
    opened = {name: NativeGpuExecutor(adapters_of(name)[0]) for name in LIBRARIES}
    yield opened
    for executor in opened.values():
        executor.close()


@pytest.mark.parametrize(
    "trial", [pytest.param(trial, id=trial.name, marks=[pytest.mark.heavy] * trial.full) for trial in TRIALS]
)
def test_vulkan_agrees_with_numpy(trial, executors):
    executor = executors["dawn" if trial.variant == "matrix" else "wgpu"]  # wgpu offers no matrix units
    result = asyncio.run(run_trial(trial, executor))
    assert result["status"] == "pass", result["reason"]
    if not trial.case.tolerance:
        assert result["max_error"] == 0  # WGSL would allow worse rounding than this adapter's


FLUSHING = """
fn flushing_unpack(word: u32) -> vec2f {
  let halves = unpack2x16float(word);
  return select(halves, vec2f(), abs(halves) < vec2f(0x1p-14));
}"""


@pytest.mark.parametrize(
    "trial", [trial for trial in TRIALS if "subnormal" in trial.name], ids=lambda trial: trial.name
)
def test_scales_survive_an_adapter_that_flushes_subnormals(trial, executors, monkeypatch):
    executor = executors["wgpu"]
    load = executor.load

    async def load_flushing(program, *rest):
        sources = (kernel.source.replace("unpack2x16float", "flushing_unpack") + FLUSHING for kernel in program.kernels)
        kernels = [replace(kernel, source=source) for kernel, source in zip(program.kernels, sources, strict=True)]
        await load(replace(program, kernels=kernels), *rest)

    monkeypatch.setattr(executor, "load", load_flushing)
    result = asyncio.run(run_trial(trial, executor))
    assert result["status"] == "pass", result["reason"]


def test_trials_have_distinct_names():
    assert len({trial.name for trial in TRIALS}) == len(TRIALS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_device_with_no_features_gets_fused_shaders_that_enable_none(case):
    _, program = compile_case(case, Caps("webgpu"))
    assert not any("enable" in kernel.source for kernel in program.kernels)
    assert all(buffer.size <= (case.binding_limit or 128 << 20) for buffer in program.buffers)
    if case.kernels:
        (dispatches,) = program.entries.values()
        assert tuple(program.kernels[dispatch.kernel].name for dispatch in dispatches) == case.kernels


def test_a_trial_uses_a_feature_exactly_when_its_name_says_so():
    device = Caps("webgpu", f16=True, subgroup_min=4)
    for trial in (trial for trial in TRIALS if not trial.full):
        sources = "".join(kernel.source for kernel in compile_case(trial.case, trial.caps_on(device))[1].kernels)
        assert ("enable f16;" in sources) == (trial.dtype == "f16"), trial.name
        assert ("enable subgroups;" in sources) == (trial.variant in ("subgroups", "int16")), trial.name

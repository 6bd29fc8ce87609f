"""A trial is one case in one precision and kernel variant. Trials have the same names on every adapter."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from webgguf.backends.oracle import NumpyExecutor
from webgguf.conformance.cases import CASES
from webgguf.conformance.harness import Case, Setup, run_case
from webgguf.conformance.judge import F16_STEP, judge
from webgguf.errors import DeviceError, DeviceLostError
from webgguf.gguf.formats import FORMATS
from webgguf.program import Caps, Executor

# The C core rounds activations to steps of 1/127 of their block's largest, which is about 2.4 times their rms. That
# leaves a sum off by 2.4 / 127 / sqrt(12) = 0.0055 of its rms. A gate compounds two sums, and the worst case is a few
# results, none large, with one error of 2.5 sigma.
INT8_TOLERANCE = 0.0055 * 2**0.5 * 2.5
F16_TOLERANCE = 2 * F16_STEP  # both factors of a product are rounded, and a gate compounds two sums
ROUNDING = {"int8": INT8_TOLERANCE, "int16": INT8_TOLERANCE / 256, "matrix": F16_TOLERANCE}
PACKED_VARIANTS = ("int8", "int16")


@dataclass(frozen=True)
class Trial:
    case: Case
    dtype: str  # "f16" only where a shader uses shader-f16; f16 data in u32 words is "packed-f16"
    variant: str = ""
    full: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.case.op, self.dtype, self.case.label, self.variant]))

    def caps_on(self, device: Caps) -> Caps:
        """What to tell the compiler so that it picks this variant."""
        subgroup_min = 0 if self.variant == "shared" else device.subgroup_min
        side = device.matrix_side if self.variant == "matrix" else 0
        caps = replace(device, packed_dot=self.variant in PACKED_VARIANTS, matrix_side=side)
        caps = replace(caps, keeps_subnormals=self.variant == "unpacked")
        return replace(
            caps, f16=self.dtype == "f16" or bool(side), software=self.variant == "serial", subgroup_min=subgroup_min
        )

    def reason_to_skip(self, device: Caps) -> str | None:
        if self.dtype == "f16" and not device.f16:
            return "the adapter lacks shader-f16"
        if self.variant in ("subgroups", "int16") and not device.subgroup_min:
            return "the adapter lacks subgroups"
        if self.variant in PACKED_VARIANTS and not device.packed_dot:
            return "the adapter lacks packed dot products"
        if self.variant == "matrix" and not device.matrix_side:
            return "the adapter lacks subgroup matrices"
        return None


def trials_of(case: Case) -> list[Trial]:
    if case.variants:
        return [Trial(case, case.dtype, variant, case.full) for variant in case.variants]
    if case.half_state:
        return [Trial(case, dtype, full=case.full) for dtype in ("f16", "packed-f16")]
    dtype = "packed-f16" if case.dtype == "f16" else case.dtype
    if case.op == "hc_comb" and case.kernels:
        return [Trial(case, dtype, variant, case.full) for variant in ("subgroups", "shared")]
    if not case.op.startswith("matmul"):
        return [Trial(case, dtype, full=case.full)]
    if case.rows > 1 and case.kind == "run":
        return [Trial(case, dtype, variant, case.full) for variant in ("tiled", "serial")]
    teams = [Trial(case, dtype, variant, case.full) for variant in ("subgroups", "shared")]
    # The serial kernel is the same for one token as for many, whatever their sequences.
    return [*teams, Trial(case, dtype, "serial", True)] if case.rows == 1 else teams


TRIALS = [trial for case in CASES for trial in trials_of(case)]


def tolerance_on(case: Case, language: str) -> float:
    if language != "core":
        return case.tolerance
    weights = (node.inputs["weight"] for node in Setup(case).graph.nodes if node.op.startswith("matmul"))
    return case.tolerance + INT8_TOLERANCE * any(FORMATS[weight.dtype].block > 1 for weight in weights)


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


async def run_trial(trial: Trial, executor: Executor) -> dict[str, Any]:
    """One entry of a report's `cases`. A lost device is raised, and any other fault is a failure."""
    case, caps = trial.case, trial.caps_on(executor.caps)
    rounding = ROUNDING.get(trial.variant, 0) if caps.gpu else 0
    case = replace(case, tolerance=tolerance_on(case, caps.language) + rounding)
    result: dict[str, Any] = {"name": trial.name, "op": case.op, "dtype": trial.dtype, "variant": trial.variant}
    result |= {"tolerance": case.tolerance, "max_error": None, "fp32_error": None}
    if reason := trial.reason_to_skip(executor.caps):
        return result | {"status": "skip", "reason": reason}
    # A value that was computed may fall on either side of a rounding boundary, whoever rounds it.
    loose = case.half_state and (caps.f16 or case.tolerance > 0)
    try:
        actual = await run_case(case, executor, caps)
        expected = await run_case(case, NumpyExecutor(), NumpyExecutor.caps)
        result["max_error"], problem = judge(actual, expected, case.tolerance, loose)
        if case.half_state and not case.leaves_f16:
            twin = await run_case(case, executor, caps, widened=True)
            with np.errstate(over="ignore"):
                twin = {name: array.astype(actual[name].dtype) for name, array in twin.items()}
            # Attention reads a cache that was rounded on the way in, so it gets one step of f16 more.
            tolerance = case.tolerance + F16_STEP * (case.op == "rope_store")
            result["fp32_error"], parted = judge(actual, twin, tolerance, loose)
            problem = problem or (parted and f"against this adapter's own FP32 result, {parted}")
    except DeviceLostError:
        raise
    except DeviceError as error:
        problem = str(error)
    return result | {"status": "fail" if problem else "pass", "reason": problem}

"""What the probe's timings decide, on a device whose clock is scripted."""

import asyncio
import math

import pytest

from tests.support.gguf_bytes import header_of
from webgguf.compiler.probe import INSTRUCTIONS
from webgguf.engine.layout import Machine, lay_out
from webgguf.engine.options import LoadOptions
from webgguf.engine.tuning import Speed, gpu_speed
from webgguf.program import Caps


class Clocked:
    def __init__(self, name, rates):
        self.caps, self.rates, self.loads = Caps("webgpu", name, packed_dot=True), rates, 0

    async def load(self, *_):
        self.loads += 1

    async def gpu_seconds(self, entry, rows, repeat):
        return self.rates and round(INSTRUCTIONS * repeat / self.rates[entry], 4)  # as a browser rounds


@pytest.mark.parametrize(
    ("name", "rates", "flops", "fast_bytes"),
    [
        ("card", {"floats": 3e13, "bytes": 1.5e13}, 6e13, True),
        ("emulated", {"floats": 1e12, "bytes": 2e11}, 2e12, False),
        ("no clock", None, 0, False),
    ],
)
def test_the_probe_runs_once_and_tells_fast_bytes_from_emulated_ones(name, rates, flops, fast_bytes):
    device = Clocked(name, rates)
    speeds = [asyncio.run(gpu_speed(device)) for _ in range(2)]
    assert speeds == [(pytest.approx(flops, rel=0.05), fast_bytes)] * 2
    assert device.loads == 1


def test_the_speed_picks_the_kernel_and_the_length_of_a_submit(smollm):
    def prefill(speed, precision="auto", **caps):
        machine = Machine(Caps("webgpu", packed_dot=True, **caps), speed)
        layout = lay_out(header_of(smollm("Q8_0")), machine, LoadOptions(context=512, precision=precision))
        steps = layout.program.entries["prefill"]
        names = [layout.program.kernels[step.kernel].name for step in steps]
        submits = math.ceil(len(steps) / max(1, layout.program.submit_limits["prefill"] // layout.prefill_rows))
        return {name for name in names if name.startswith("mat")}, submits, names

    fast, slow = prefill(Speed(6e13, True)), prefill(Speed(1e11, True))
    assert fast[:2] == ({"matmul_int8"}, 1)
    assert slow[1] > 50 and slow[2] == fast[2]
    assert prefill(Speed(6e13, False))[0] == prefill(Speed(6e13, True), "f32")[0] == {"matmul_tiled"}
    assert prefill(Speed(6e13, True), f16=True, matrix_units=True, max_shared_bytes=48 << 10)[0] == {"matmul_matrix"}

"""What the probe's timings decide, on a device whose clock is scripted."""

import asyncio
import math
import struct

import pytest

from tests.support.gguf_bytes import header_of
from webgguf.compiler.probe import probe_program
from webgguf.engine import tuning
from webgguf.engine.layout import Machine, lay_out
from webgguf.engine.options import LoadOptions
from webgguf.engine.tuning import Speed, gpu_speed
from webgguf.program import Caps

MATRICES = {"f16": True, "matrix_side": 16, "matrix_subgroup": 32, "max_shared_bytes": 48 << 10}
CARD = {"floats": 3e13, "one_core": 2.3e11, "bytes": 6e13, "matrices": 3e14}  # multiply-adds a second


class Clocked:
    def __init__(self, rates, driver="1.0"):
        self.caps = Caps("webgpu", packed_dot=True, **MATRICES)
        self.rates, self.driver, self.loads = rates, driver, 0
        self.products = probe_program(self.caps)[1]

    def details(self):
        return {"driver": self.driver}

    async def load(self, *_):
        self.loads += 1

    def write(self, *_): ...

    def submit(self, *_): ...

    async def read(self, *_):
        return struct.pack("<f", tuning.SUBNORMAL if self.rates is CARD else 0)

    async def gpu_seconds(self, entry, rows, repeat):
        return self.rates and round(self.products[entry] * repeat / self.rates[entry], 4)  # as a browser rounds


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Gives a device's speed as a process that has just started would."""

    def speed_of(device):
        monkeypatch.setattr(tuning, "_known", {})
        return asyncio.run(gpu_speed(device))

    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path))
    return speed_of


@pytest.mark.parametrize(
    ("rates", "speed"),
    [
        (CARD, Speed(6e13, True, True, 128, True)),
        ({"floats": 1e12, "one_core": 1.3e11, "bytes": 8e11, "matrices": 1e12}, Speed(2e12, False, False, 8)),
        (None, Speed(0, False, False, 1)),
    ],
    ids=["card", "emulated", "no clock"],
)
def test_the_probe_runs_once_and_tells_fast_units_from_emulated_ones(new_process, rates, speed):
    device = Clocked(rates)
    speeds = [new_process(device), asyncio.run(gpu_speed(device)), new_process(device)]
    assert speeds == [(pytest.approx(speed.flops, rel=0.05), *speed[1:])] * 3
    assert device.loads == 1


def test_a_kept_speed_is_measured_again_for_a_new_driver_and_when_it_is_old_or_damaged(
    new_process, tmp_path, monkeypatch
):
    device = Clocked(CARD)
    speed = new_process(device)
    (kept,) = tmp_path.glob("*/*.json")
    whole = kept.read_bytes()
    for damaged in whole[:20], b"\xff", b"[]", whole.replace(b"128", b'"many"'), whole.replace(b"128", b"0"):
        kept.write_bytes(damaged)
        assert new_process(device) == speed
    assert device.loads == 6
    device.driver = "2.0"
    new_process(device)
    monkeypatch.setattr(tuning, "KEPT_SECONDS", 0)
    new_process(device)
    assert device.loads == 8


def test_a_cache_that_cannot_be_written_is_no_error(new_process, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path / "file"))
    assert new_process(Clocked(CARD)).fast_matrices


def test_the_speed_picks_the_kernel_and_the_length_of_a_submit(smollm):
    def prefill(speed, precision="auto", **caps):
        machine = Machine(Caps("webgpu", packed_dot=True, **caps), speed)
        program = lay_out(header_of(smollm("Q8_0")), machine, LoadOptions(context=512, precision=precision)).program
        names = [program.kernels[step.kernel].name for step in program.entries["prefill"]]
        submits = math.ceil(len(names) / program.submit_limits["prefill"])
        return {name for name in names if name.startswith("mat")}, submits, names

    fast, slow = prefill(Speed(6e13, True)), prefill(Speed(1e11, True))
    assert fast[:2] == ({"matmul_int8"}, 5)
    assert slow[1] > 50 and slow[2] == fast[2]
    assert prefill(Speed(6e13, False))[0] == prefill(Speed(6e13, True), "f32")[0] == {"matmul_tiled"}
    assert prefill(Speed(6e13, True, True), **MATRICES)[0] == {"matmul_matrix"}
    assert prefill(Speed(6e13, True, False), **MATRICES)[0] == {"matmul_int8"}
    assert prefill(Speed(6e13, True, True), "f32", **MATRICES)[0] == {"matmul_tiled"}

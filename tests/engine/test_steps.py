"""The kernels that hardware takes steps with, through a whole model."""

import numpy as np
import pytest

import webgguf
from tests.support.gguf_bytes import header_of
from tests.support.posing import pose_as
from tests.support.tiny import tiny_gguf
from webgguf.api import runner
from webgguf.compiler import DEEP_POSITION
from webgguf.conformance.models import agreement
from webgguf.engine import LoadOptions
from webgguf.engine.layout import Machine, lay_out
from webgguf.engine.tuning import Speed
from webgguf.program import Caps

IDS = np.random.default_rng(0).integers(3, 384, 24).tolist()
CARD = Caps("webgpu", f16=True, subgroup_min=32, packed_dot=True, matrix_side=16, matrix_subgroup=32)
FAST = Speed(6e13, fast_bytes=True, fast_matrices=True, cores=128)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("steps"), "qwen3", "Q4_0")


def test_packed_dot_products_keep_a_step_as_close_as_floats_do(tiny, monkeypatch):
    async def stepwise(model):
        chunks = [chunk async for chunk in model._engine.logits(IDS, stepwise=True)]
        return np.frombuffer(b"".join(chunks), np.float32).reshape(len(IDS), -1)

    pose_as(monkeypatch, speed=Speed(6e13, fast_bytes=True, cores=2), software=False)
    with webgguf.load(tiny, "vulkan", 64) as model, webgguf.load(tiny, "numpy", 64) as oracle:
        assert "matvec_held" in products_of(model._engine._slots.program, "forward")
        assert agreement(oracle.logits(IDS), runner.wait(stepwise(model)))["kl"] < 2e-6


def products_of(program, entry):
    names = {program.kernels[step.kernel].name for step in program.entries[entry]}
    return {name for name in names if name.startswith("mat")}


@pytest.mark.parametrize(
    ("speed", "precision", "four", "more"),
    [
        (FAST, "auto", "matvec_held", "matmul_matrix"),
        (FAST._replace(fast_matrices=False), "auto", "matvec_held", "matvec_held"),
        (Speed(6e13), "auto", "matvec_few", "matvec_few"),
        (FAST, "f32", "matvec_few", "matvec_few"),
    ],
)
def test_a_step_has_kernels_for_each_count_of_rows_and_never_rounds_to_bytes(tiny, speed, precision, four, more):
    options = LoadOptions(context=512, precision=precision, parallel=32)
    program = lay_out(header_of(tiny), Machine(CARD, speed), options).program
    for rows, name in (3, "forward_many_4"), (5, "forward_many_8"), (16, "forward_many_16"), (17, "forward_many"):
        assert program.entry_for("forward_many", rows, DEEP_POSITION - 1) == name
        assert program.entry_for("forward_many", rows, DEEP_POSITION) == f"{name}_deep"
        assert products_of(program, name) == {four if rows <= 4 else more}
        assert (name in program.deferred) == (rows > 4)

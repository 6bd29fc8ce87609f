"""Which weight formats meet which kernels, and the cases for what only some formats have: grids and tensor scales."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from webgguf.compiler.tiling import MATRIX_TILES
from webgguf.conformance import scenes
from webgguf.conformance.harness import Case, Setup
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.graph.ir import Value

# Every kernel calls the same decoders. These formats meet theirs in `get_rows` and in a step, which between them read
# floats and bytes, and grids from both places. In the other kernels IQ2_XS stands for them.
DECODER_ONLY = ("nvfp4", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xxs", "iq1_s", "iq1_m", "tq1_0", "tq2_0", "q1_0", "q2_0")
IN_EVERY_KERNEL = [form for form in WEIGHT_FORMATS if form.name not in DECODER_ONLY]


def scaled(s: Setup, *shape: int) -> Value:
    scale = s.weight("f32", shape[0] if len(shape) == 3 else 1, scale=1e-3)
    return replace(s.weight("nvfp4", *shape).tensor, scale=scale).whole()


def scaled_gate(s: Setup) -> None:
    x = s.activations(128)
    gate, up = (s.graph.map("add", s.graph.matmul(x, scaled(s, 44, 128)), s.weight("f32", 44)) for _ in range(2))
    s.keep(s.graph.map("silu_mul", gate, up))


def scaled_experts(s: Setup) -> None:
    ids = s.state([s.rng.permutation(5)[:3] for _ in range(s.rows)], "i32", row_axis=0)
    s.keep(s.graph.matmul_id(s.activations(128), scaled(s, 5, 32, 128), ids))


def format_cases() -> Iterator[Case]:
    step = partial(Case, kind="step", variants=("int16",), full=True)
    grids = partial(scenes.qkv, dtypes=["iq3_s", "iq2_xxs", "iq1_m"])
    yield step("matmul", "iq3_s", "three-grids-steps", grids, 7, 6)
    build = partial(scenes.matmul, dtype="iq2_xs", width=256, outputs=141)
    yield step("matmul", "iq2_xs", "sharded-step", build, binding_limit=12_000, kernels=("matvec",) * 2)
    yield step(
        "matmul_id", "nvfp4", "scaled-sharded-step", scaled_experts, binding_limit=8_000, kernels=("matvec",) * 2
    )
    on_matrix_units = partial(Case, kind="prompt", variants=("matrix",), tile=len(MATRIX_TILES) - 3, full=True)
    yield on_matrix_units("matmul", "nvfp4", "scaled-narrow", scaled_gate, 20, kernels=("matvec_few",))


FORMAT_CASES = [*format_cases()]

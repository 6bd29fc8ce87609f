"""The one table of op cases. NumPy runs each graph as written; other back ends fuse it first.

docs/conformance.md explains the tolerances. Software adapters take about a second to compile a large kernel, so cases
that only vary a kernel's sizes, or that the whole model repeats, are marked `full`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np

from webgguf.conformance import scenes
from webgguf.conformance.adapter_cases import ADAPTER_CASES
from webgguf.conformance.encoder_cases import ENCODER_CASES
from webgguf.conformance.format_cases import DECODER_ONLY, FORMAT_CASES, IN_EVERY_KERNEL
from webgguf.conformance.harness import Case
from webgguf.conformance.layer_cases import LAYER_CASES
from webgguf.conformance.prompt_cases import PROMPT_CASES
from webgguf.conformance.step_cases import STEP_CASES
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.graph.ops import Function

FLOATS = ("f32", "f16", "bf16")
# The default run meets the other formats' decoders through get_rows alone: every kernel calls the same ones.
BY_DEFAULT = ("f32", "f16", "q8_0")
ROPE_TOLERANCE = 1e-3


def fill_cases() -> Iterator[Case]:
    spans = (0, 64, 0), (1, 1, 0.1), (2, 7, -math.inf), (3, 300_000, 1 + 2**-11), (5, 5, 1e-6), (4, 3, 65520)
    for dtype, (offset, count, value) in product(FLOATS, spans):
        build = partial(scenes.fill, dtype=dtype, offset=offset, count=count, value=value)
        yield Case("fill", dtype, f"{count}-at-{offset}", build, tolerance=0, half_state=dtype == "f16")
    build = partial(scenes.clear_cache, dtype="f16", shape=(3, 300, 32))
    yield Case(
        "fill", "f16", "sharded", build, tolerance=0, binding_limit=40_000, kernels=("fill",) * 2, half_state=True
    )


def set_rows_cases() -> Iterator[Case]:
    def case(source: str, target: str, label: str, rows: int, live: int | None = None, **layout: Any) -> Case:
        half = "f16" in (source, target)
        build = partial(scenes.set_rows, source=source, target=target, **layout)
        label = f"{source}-to-{target}-{label}"
        return Case("set_rows", "f16" if half else target, label, build, rows, live, tolerance=0, half_state=half)

    for source, target in product(FLOATS, repeat=2):
        full = "bf16" in (source, target)
        yield replace(case(source, target, "dense", 5, width=128), full=full)
        yield case(source, target, "odd", 5, live=4, width=67, gap=1, offset=1, index="i64")
        yield replace(case(source, target, "width-1", 9, width=1, offset=1), full=full)
        yield case(source, target, "edge-values", 3, width=6, edges=True)
    for target in "f32", "f16":
        yield case("f32", target, "bad-i32", 3, width=3, bad_rows=(-1, 9))
        yield case("f32", target, "bad-i64", 3, width=3, index="i64", bad_rows=(-1, 9, 2**32 + 1))
    yield case("f32", "f32", "no-rows", 3, live=0, width=3)
    yield replace(case("f32", "f16", "saturating", 3, width=3, edges=True, saturate=True), leaves_f16=True)
    build = partial(scenes.write_cache, dtype="f16", shape=(3, 300, 32))
    yield Case("set_rows", "f16", "sharded", build, 3, tolerance=0, binding_limit=40_000, half_state=True)


def row_cases() -> Iterator[Case]:
    for form in WEIGHT_FORMATS:
        build = partial(scenes.get_rows, dtype=form.name, width=768)
        has_f16_scales = any(name.startswith("scale") for name, _ in form.fields)
        if not (has_f16_scales and form.name in DECODER_ONLY):  # whose step has normal scales
            yield Case("get_rows", form.name, "", build, 5, tolerance=1e-6)
        if has_f16_scales:  # as small as those of published K-quants
            yield Case("get_rows", form.name, "subnormal-scales", partial(build, scale=1e-3), 5, tolerance=1e-6)
    build = partial(scenes.get_rows, dtype="q4_k", width=768, scale=100)
    yield Case("get_rows", "q4_k", "normal-scales", build, 5, tolerance=1e-6, variants=("unpacked",))
    yield Case("get_rows", "f16", "ragged", partial(scenes.get_rows, dtype="f16", width=45), 5, tolerance=0)
    build = partial(scenes.get_rows, dtype="q8_0", width=768)
    yield Case("get_rows", "q8_0", "sharded", build, 5, binding_limit=20_000, kernels=("get_rows",) * 2)
    yield Case(
        "get_rows", "f32", "cyclic", partial(scenes.get_rows, dtype="f32", width=64, cyclic=True), 5, tolerance=0
    )
    for function in get_args(Function):
        yield Case(
            "map",
            "f32",
            function.replace("_", "-"),
            partial(scenes.element_wise, function=function),
            3,
            full=function not in ("add", "silu_mul"),
        )
    yield Case("map", "f32", "add-vector", partial(scenes.element_wise, function="add", vector=True), 3)
    yield Case(
        "map", "f32", "mul-number", partial(scenes.element_wise, function="mul", width=1, vector=True), 3, full=True
    )
    yield Case("map", "f32", "mul-runs", partial(scenes.element_wise, function="mul", width=3), 3, full=True)
    yield Case("map", "f32", "limited", partial(scenes.element_wise, function="silu_mul", limit=0.8), 3, full=True)
    yield Case("norm", "f32", "branch", scenes.norm_of_branch, 3, kernels=("norm",), full=True)
    yield Case("norm", "f32", "row", partial(scenes.norm, width=333, span=333), 3)
    yield Case("norm", "f32", "heads", partial(scenes.norm, width=120, span=40), 3)
    for adjacent, (head, pairs) in product((True, False), ((64, 32), (20, 5))):
        label = f"{'adjacent' if adjacent else 'halves'}-{2 * pairs}-of-{head}"
        build = partial(scenes.rope, head_dim=head, pairs=pairs, adjacent=adjacent, with_factors=head == 64)
        yield Case("rope", "f32", label, build, 4, tolerance=ROPE_TOLERANCE)
    build = partial(scenes.rope, head_dim=20, pairs=3, adjacent=True, magnitude=1.3, start=14, backwards=True)
    yield Case("rope", "f32", "tail-backwards", build, 4, tolerance=ROPE_TOLERANCE, full=True)


def matmul_cases() -> Iterator[Case]:
    def plain(dtype: str, label: str, width: int, outputs: int, scale: float = 1.0, **options: Any) -> Case:
        build = partial(scenes.matmul, dtype=dtype, width=width, outputs=outputs, scale=scale)
        return Case("matmul", dtype, label, build, **options)

    for form in IN_EVERY_KERNEL:
        full = form.name not in BY_DEFAULT
        yield plain(form.name, "one-token", 768, 37, kernels=("matvec",), full=full)
        full = full or form.name == "f32"
        yield plain(form.name, "many-tokens", 256, 71, rows=80, live=67, kernels=("matmul_tiled",), full=full)
    few: dict[str, Any] = {"rows": 7, "live": 6, "kind": "step", "kernels": ("matvec_few",)}
    for dtype in "q8_0", "q2_k", "mxfp4":  # Q2_K has a scale and a minimum for each half of a slice
        yield plain(dtype, "few-tokens", 768, 37, **few, full=dtype != "q8_0")
    for dtype, rows in product(FLOATS, (1, 5)):
        yield plain(dtype, f"ragged-{rows}", 45, 9, rows=rows, full=True)
    yield plain("q4_0", "one-slice", 32, 3, full=True)
    yield plain("q4_0", "wider-than-shared-memory", 12288 + 32, 257, kernels=("matvec",), full=True)
    yield plain("q4_0", "few-long-rows", 12288 + 32, 9, kernels=("matvec_wide",), full=True)
    for dtype in FLOATS:
        yield plain(dtype, "few-long-rows", 2048 + 32, 9, kernels=("matvec_wide",), full=True)
    yield plain("q8_0", "many-rows", 1024, 9001, full=True)
    yield plain("q8_0", "vocabulary", 64, 32003, full=True)
    yield plain("f16", "past-f16", 64, 8, scale=1e6, full=True)

    def fused(dtype: str, label: str, build: Callable[..., None], dispatches: int, **options: Any) -> Iterator[Case]:
        for rows, kernel in (1, "matvec"), (6, "matmul_tiled"):
            yield Case("matmul", dtype, f"{label}-{rows}", build, rows, kernels=(kernel,) * dispatches, **options)

    qkv, ffn = partial(scenes.qkv, dtypes=["q8_0"] * 3), partial(scenes.feed_forward, gate="q8_0", up="q8_0")
    yield from fused("q8_0", "qkv", qkv, 1, full=True)
    yield from fused("q8_0", "ffn", ffn, 2, full=True)
    yield from fused("q8_0", "qkv-sharded", qkv, 4, binding_limit=16_000, full=True)
    yield from fused("q8_0", "ffn-sharded", ffn, 4, binding_limit=30_000, full=True)
    yield from fused("q4_0", "qkv-mixed", partial(qkv, dtypes=["q4_0", "q6_k", "q4_0"]), 1, full=True)
    yield from fused("q4_1", "ffn-mixed", partial(ffn, gate="q4_1", vectors="f16"), 2, full=True)
    ragged = partial(ffn, gate="f32", up="f32", width=50, hidden=21, vectors="bf16")
    yield from fused("f32", "ffn-ragged", ragged, 2, full=True)
    yield Case("matmul", "q8_0", "after-branch", scenes.after_branch, kernels=("matvec", "columns"), full=True)
    yield Case("matmul", "q8_0", "ffn-many-rows", partial(ffn, width=1024, hidden=4128), full=True)
    stepping = partial(Case, "matmul", rows=5, kind="step", full=True)
    yield stepping("q4_0", "qkv-few", partial(qkv, dtypes=["q4_0", "q6_k", "q4_0"]))
    yield stepping("q8_0", "ffn-many-rows-few", partial(ffn, hidden=4128))
    yield stepping("f32", "ffn-ragged-few", ragged)
    yield stepping("q8_0", "many-rows-few", partial(scenes.matmul, dtype="q8_0", width=64, outputs=4099))
    yield Case("matmul", "q8_0", "ffn-unfused", ffn, 3, fused=False, full=True)


def attention_cases() -> Iterator[Case]:
    shapes = [("f16", (4, 2, 64)), ("f32", (4, 2, 64)), ("f16", (9, 3, 128)), ("f16", (8, 1, 20)), ("f32", (2, 2, 256))]
    for dtype, shape in shapes:
        build, size = partial(scenes.attention, dtype=dtype, shape=shape), "x".join(map(str, shape))
        case = partial(Case, "attention", dtype, half_state=dtype == "f16", full=shape[2] != 64)
        yield case(size, partial(build, positions=[0, 63, 64, 200], first_cells=[5, 0, 100, 1]), 4)
        yield case(f"split-{size}", partial(build, positions=[2, 300, 2100], first_cells=7), 3, kind="step", deep=True)
        yield case(
            f"tiled-{size}", partial(build, positions=np.arange(70) + 61, first_cells=3, consecutive=True), 70, 66
        )
    for label, consecutive in ("sharp", False), ("tiled-sharp", True):
        build = partial(scenes.attention, dtype="f32", shape=(2, 1, 32), positions=np.arange(40), scale=100)
        yield Case("attention", "f32", label, partial(build, consecutive=consecutive), 40, tolerance=1e-4, full=True)


def rope_store_cases() -> Iterator[Case]:
    def case(
        dtype: str, label: str, qwen: bool = True, v_scale: float = 1.0, position: int = 70, **options: Any
    ) -> Case:
        build = partial(scenes.rope_store, dtype=dtype, qwen=qwen, v_scale=v_scale, position=position)
        return Case("rope_store", dtype, label, build, tolerance=ROPE_TOLERANCE, half_state=dtype == "f16", **options)

    for dtype in "f16", "f32":
        yield case(dtype, "decode", kernels=("attention",))
    for position in 0, 63, 64:  # the newest key is the only one, a tile's last, and a tile's first
        yield case("f32", f"decode-at-{position}", position=position, kernels=("attention",), full=True)
    yield case("f16", "split-decode", position=256, kind="step", deep=True, full=True)
    yield case("f16", "past-f16", v_scale=1e5, leaves_f16=True)
    yield case("f32", "prefill", qwen=False, rows=7, live=5, kernels=("rope", "attention_tiled"), full=True)
    yield case("f32", "sharded-decode", binding_limit=80_000, kind="step", deep=True, full=True)
    yield case("f32", "sharded-prefill", rows=3, binding_limit=80_000, full=True)
    yield case("f32", "unfused", rows=3, fused=False, full=True)


def sampling_cases() -> Iterator[Case]:
    usual = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    settings: dict[str, dict[str, Any]] = {
        "greedy": {},
        "usual": usual,
        "temperature": {"temperature": 1.5},
        "top-k": {"temperature": 50, "top_k": 3},
        "wide-top-k": {"temperature": 50, "top_k": 300},
        "top-p": {"temperature": 50, "top_p": 0.3},
        "top-p-0": {"temperature": 50, "top_p": 0},
        "min-p": {"temperature": 50, "min_p": 0.2},
        "penalty": {"repetition_penalty": 1.8},
        "awkward-greedy": {"awkward": True},
        "awkward-usual": usual | {"awkward": True},
        "small-vocabulary": usual | {"vocabulary": 30, "temperature": 5},
    }
    for label, sampling in settings.items():
        yield Case("sample", "f32", label, partial(scenes.sample, **sampling), 8, tolerance=1e-6)
    yield Case("steer", "f32", "", scenes.steer, 3, tolerance=1e-6)
    for label, vocabulary in ("", 5003), ("small-vocabulary", 7):  # the ids among its results set the scale
        build = partial(scenes.logprobs, vocabulary=vocabulary)
        yield Case("logprobs", "f32", label, build, 3, tolerance=1e-4 / vocabulary, full=bool(label))
    yield Case("advance", "i32", "", scenes.advance, 5, tolerance=0)


CASES = [
    *fill_cases(),
    *set_rows_cases(),
    *row_cases(),
    *matmul_cases(),
    *attention_cases(),
    *rope_store_cases(),
    *sampling_cases(),
    *LAYER_CASES,
    *PROMPT_CASES,
    *STEP_CASES,
    *FORMAT_CASES,
    *ADAPTER_CASES,
    *ENCODER_CASES,
]

"""The cases for the ops that only some architectures use. cases.py adds them to the table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from webgguf.conformance import layer_scenes as scenes
from webgguf.conformance.format_cases import IN_EVERY_KERNEL
from webgguf.conformance.harness import Case
from webgguf.conformance.scenes import attention, clear_cache, write_cache

# Where a run of rows starts and how long it is; None stands for rows of four sequences.
RUNS = (("rows", None, 4), ("first-run", 0, 40), ("later-run", 6, 140), ("short-run", 126, 2))


def window_cases() -> Iterator[Case]:
    yield Case("copy", "f32", "", partial(scenes.copy, dtype="f32", shape=(2, 3, 70_000)), tolerance=0)
    yield Case("copy", "f32", "cleared", partial(scenes.copy, dtype="f32", shape=(1, 3, 50), cleared=True), tolerance=0)
    build = partial(scenes.copy, dtype="f32", shape=(3, 3, 1600))
    yield Case("copy", "f32", "sharded", build, tolerance=0, binding_limit=40_000, kernels=("copy",) * 2)
    for times in 1, 4:
        yield Case("columns", "f32", f"{times}-times", partial(scenes.columns, times=times), 3, tolerance=0)
    yield Case("locate", "i32", "ring", partial(scenes.locate, ring=7), 4, tolerance=0)
    yield Case("locate", "i32", "blocks", partial(scenes.locate, ratio=4), 4, tolerance=0)
    yield Case("locate", "i32", "shifted", partial(scenes.locate, shifted=True), 4, tolerance=0)
    for label, ring in ("window", 0), ("ring", 110):
        yield Case("attention", "f32", f"ahead-{label}", partial(scenes.seeing_ahead, ring=ring), 4)

    for dtype, label, size, ring in ("f32", "ring", 90, 160), ("f16", "ring", 5, 75), ("f32", "window", 90, 0):
        case = partial(Case, "attention", dtype, half_state=dtype == "f16")
        build = partial(scenes.window, dtype=dtype, size=size, ring=ring)
        apart = partial(build, positions=[0, 89, 90, 700], consecutive=False)
        yield case(label, apart, 4)
        yield case(f"split-{label}", apart, 4, kind="step", deep=True)
        for start in 0, 290:
            yield case(
                f"tiled-{label}-{start}", partial(build, positions=start + np.arange(70), consecutive=True), 70, 66
            )
    build = partial(scenes.sinks, dtype="f32", positions=np.arange(70), consecutive=True)
    yield Case("attention", "f32", "tiled-sinks", build, 70, 66, kernels=("attention_tiled",))
    for dtype, head in ("f32", 32), ("f16", 512):
        case = partial(Case, "attention", dtype, half_state=dtype == "f16")
        build = partial(scenes.compressed_attention, dtype=dtype, head=head)
        yield case("compressed", build, 3)
        yield case("split-compressed", build, 3, kind="step", deep=True)


def quantised_cache_cases() -> Iterator[Case]:
    """A cell is an odd number of blocks, so that cells share words. A tie may round either way, by one step."""
    shape, case = (3, 304, 96), partial(Case, dtype="q8_0")
    for label, limit in ("", None), ("sharded", 70_000):
        write, clear = (partial(scene, dtype="q8_0", shape=shape) for scene in (write_cache, clear_cache))
        yield case("set_rows", label=label, build=write, rows=5, tolerance=1 / 127, binding_limit=limit)
        yield case("fill", label=label, build=clear, tolerance=0, binding_limit=limit)
    for label, sequences in ("", 3), ("lone", 1):
        yield case("copy", label=label, build=partial(scenes.copy, dtype="q8_0", shape=(3, sequences, 96)), tolerance=0)
    for label, consecutive in ("", False), ("tiled", True):
        build = partial(attention, dtype="q8_0", shape=(4, 2, 96), positions=60 + np.arange(9), consecutive=consecutive)
        yield case("attention", label=label, build=build, rows=9)


def expert_cases() -> Iterator[Case]:
    for experts, function, extra in (
        (8, "softmax", ""),
        (300, "softmax", "scales"),
        (32, "sigmoid", "bias"),
        (70, "sqrt_softplus", "bias"),
        (8, "sqrt_softplus", "table"),
    ):
        build = partial(scenes.route, experts=experts, function=function, extra=extra)
        yield Case("route", "f32", "-".join(filter(None, [function, extra])), build, 3)
    yield Case("mix", "f32", "", scenes.mix, 3, kernels=("mix",))

    for rows, live, kernels in (1, 1, ("matvec",)), (45, 41, ("expert_tiles", "matmul_tiled")):
        case = partial(Case, "matmul_id", rows=rows, live=live)
        yield case("q8_0", f"ffn-{rows}", partial(scenes.experts, dtype="q8_0"), kernels=kernels * 2)
        build = partial(scenes.experts, dtype="q4_0", interleaved=True)
        yield case("q4_0", f"ffn-interleaved-sharded-{rows}", build, binding_limit=48_000)
        yield case("q4_0", f"biased-sharded-{rows}", scenes.biased_experts, binding_limit=48_000)
        yield case("q8_0", f"in-turn-{rows}", partial(scenes.one_expert_each, dtype="q8_0", routed=False))
    stepping = partial(Case, "matmul_id", "q8_0", rows=7, live=6, kind="step")
    yield stepping("ffn-few", partial(scenes.experts, dtype="q8_0"), kernels=("expert_tiles", "matvec_few") * 2)
    build = partial(scenes.one_expert_each, dtype="q8_0", routed=False)
    yield stepping("in-turn-few", build, kernels=("matvec_few",))
    yield Case("matmul_id", "q8_0", "in-turn-narrow", build, 130, 129)
    for form in IN_EVERY_KERNEL:
        build = partial(scenes.one_expert_each, dtype=form.name, routed=True)
        yield Case("matmul_id", form.name, "", build, 2, kernels=("expert_tiles", "matmul_tiled"))


def recurrent_cases() -> Iterator[Case]:
    for label, start, rows in RUNS:
        case = partial(Case, dtype="f32", rows=rows, live=max(rows - 3, min(rows, 4)))
        yield case("causal_conv", label=label, build=partial(scenes.causal_conv, start=start, gated=False))
        yield case("causal_conv", label=f"gated-{label}", build=partial(scenes.causal_conv, start=start, gated=True))
        yield case("gated_delta", label=label, build=partial(scenes.gated_delta, start=start, head=20))
        yield case("ssm_scan", label=label, build=partial(scenes.ssm_scan, start=start, state=12))
        for ratio, halves in (4, 2), (128, 1):
            build = partial(scenes.compress, start=start, ratio=ratio, halves=halves)
            yield case("compress", label=f"{ratio}-{label}", build=build)
    yield Case("gated_delta", "f32", "wide", partial(scenes.gated_delta, start=3, head=128), 9)
    yield Case("ssm_scan", "f32", "wide", partial(scenes.ssm_scan, start=3, state=128), 9)
    yield Case("causal_conv", "f32", "biased", partial(scenes.causal_conv, start=1, gated=False, biased=True), 9)


def deepseek_cases() -> Iterator[Case]:
    for dtype in "f32", "f16":
        yield Case("index_score", dtype, "", partial(scenes.index_score, dtype=dtype), 3, half_state=dtype == "f16")
    for label, ratio, k, scored in ("few", 4, 9, True), ("many", 1, 300, True), ("all", 128, 7, False):
        yield Case("top_k", "i32", label, partial(scenes.top_k, ratio=ratio, k=k, scored=scored), 3, tolerance=0)

    connection = scenes.hyper_connection
    for ops in "pre", "comb", "post":
        yield Case(f"hc_{ops}", "f32", "", partial(connection, ops=ops), 3, kernels=(f"hc_{ops}",))
    yield Case("hc_comb", "f32", "once", partial(connection, ops="comb", iterations=1), 3, kernels=("hc_comb",))
    yield Case(
        "hc_comb", "f32", "sharp", partial(connection, ops="comb", spread=100), 3, tolerance=1e-4, kernels=("hc_comb",)
    )
    yield Case("hc_comb", "f32", "fused", partial(connection, ops="all"), 3, kernels=("hc_pre", "hc_post"))
    yield Case("hc_comb", "f32", "spelled-out", partial(connection, ops="spelled-out"))


# One case of each op is in the default run, which has to stay short on software adapters.
DEFAULT = (
    *("copy-f32", "columns-f32-4-times", "locate-i32-blocks", "route-f32-sqrt_softplus-bias", "mix-f32"),
    *("causal_conv-f32-later-run", "gated_delta-f32-later-run", "ssm_scan-f32-later-run", "compress-f32-4-later-run"),
    *("index_score-f32", "top_k-i32-few", "hc_comb-f32-fused"),
)
FAMILIES = window_cases, quantised_cache_cases, expert_cases, recurrent_cases, deepseek_cases
LAYER_CASES = [replace(case, full=case.name not in DEFAULT) for family in FAMILIES for case in family()]

"""The cases for the kernels that only a step takes, which round activations to 16 bits."""

from collections.abc import Iterator
from functools import partial

from webgguf.conformance import layer_scenes, scenes
from webgguf.conformance.harness import Case
from webgguf.gguf.formats import WEIGHT_FORMATS

MANY_CORES = 128  # a few tokens are then rounded within the product, and otherwise by a dispatch before it


def matmul_cases() -> Iterator[Case]:
    case = partial(Case, kind="step", variants=("int16",), full=True)
    for form in WEIGHT_FORMATS:
        if form.block > 1:
            build = partial(scenes.matmul, dtype=form.name, width=768, outputs=141)
            yield case("matmul", form.name, "step", build, full=form.name != "q8_0")
    passes = partial(scenes.gated, dtype="q4_0", width=6400 + 32)  # its last pass is short
    qkv = partial(scenes.qkv, dtypes=["q4_0", "q6_k", "q4_0"])
    for dtype, label, build in ("q4_0", "passes", passes), ("q4_0", "qkv", qkv):
        yield case("matmul", dtype, f"{label}-step", build)
        yield case("matmul", dtype, f"{label}-steps", build, 7, 6)
    residual = partial(scenes.with_residual, dtype="q8_0", width=1056)
    yield case("matmul", "q8_0", "residual-step", residual)
    yield case("matmul", "q8_0", "residual-2-steps", residual, 2)
    yield case("matmul", "q8_0", "residual-steps-within", residual, 4, 3, cores=MANY_CORES)
    yield case("matmul", "q8_0", "after-branch-step", scenes.after_branch)
    yield case("matmul", "q8_0", "past-f16-step", partial(scenes.matmul, dtype="q8_0", width=64, outputs=8, scale=1e6))
    for rows in 1, 2, 9:  # the first two have a product for each token and expert, and the last sorts them by expert
        yield case("matmul_id", "q8_0", f"ffn-{rows}-steps", partial(layer_scenes.experts, dtype="q8_0"), rows)


STEP_CASES = [*matmul_cases()]

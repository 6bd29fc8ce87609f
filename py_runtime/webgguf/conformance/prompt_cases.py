"""The cases for the kernels that only a prompt takes, most of which round activations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from webgguf.compiler.tiling import INT8_TILES, MATRIX_TILES
from webgguf.conformance import layer_scenes, scenes
from webgguf.conformance.format_cases import IN_EVERY_KERNEL
from webgguf.conformance.harness import Case

prompt_case = partial(Case, kind="prompt", full=True)

# Software adapters take ten seconds or more to compile a large tile of matrices, so most cases use a small one.
USUAL_TILES = {"int8": 0, "matrix": len(MATRIX_TILES) - 3}
SHARP_TOLERANCE = 0.01  # queries are rounded to f16, which moves a score of 60 by up to 0.01


def matmul_cases() -> Iterator[Case]:
    for variant, tiles in ("int8", INT8_TILES), ("matrix", MATRIX_TILES):
        case = partial(prompt_case, variants=(variant,), tile=USUAL_TILES[variant])
        for form in IN_EVERY_KERNEL:
            if form.block > 1 or (form.name, variant) == ("f16", "matrix"):
                build = partial(scenes.matmul, dtype=form.name, width=512, outputs=141)
                yield case("matmul", form.name, "narrow", build, 140, 133)
        yield case("matmul", "q4_0", "qkv-narrow", partial(scenes.qkv, dtypes=["q4_0", "q6_k", "q4_0"]), 130)
        build = partial(scenes.feed_forward, gate="q4_k", up="q8_0")
        yield case("matmul", "q4_k", "ffn-narrow", build, 130)
        build = partial(scenes.matmul, dtype="q8_0", width=64, outputs=8, scale=1e6)
        yield case("matmul", "q8_0", "past-f16", build, 3)
        yield case("matmul_id", "q8_0", "ffn-narrow", partial(layer_scenes.experts, dtype="q8_0"), 45, 41)
        yield case(
            "matmul_id", "q8_0", "in-turn", partial(layer_scenes.one_expert_each, dtype="q8_0", routed=False), 35
        )
        yield case("matmul_id", "q4_0", "biased-narrow", layer_scenes.biased_experts, 45, 41)
        for tile in range(len(tiles)):  # of 11 slices, so that a deep tile's last step is short
            yield case(
                "matmul", "q4_0", f"tile-{tile}", partial(scenes.gated, dtype="q4_0", width=352), 140, 133, tile=tile
            )


def attention_cases() -> Iterator[Case]:
    def run(dtype: str, shape: tuple[int, int, int], rows: int = 70, scale: float = 1.0) -> partial[None]:
        positions = np.arange(rows) + 61
        return partial(
            scenes.attention,
            dtype=dtype,
            shape=shape,
            positions=positions,
            first_cells=3,
            consecutive=True,
            scale=scale,
        )

    yield prompt_case("attention", "f32", "short", run("f32", (4, 2, 64), 9), 9, 7, kernels=("attention",))
    case = partial(prompt_case, "attention", rows=70, live=66, variants=("matrix",))
    for dtype, shape in ("f16", (4, 2, 64)), ("f16", (4, 1, 128)), ("q8_0", (3, 1, 32)):
        yield case(dtype, "x".join(map(str, shape)), run(dtype, shape))
    yield case("f16", "sharp", run("f16", (2, 1, 32), scale=20), tolerance=SHARP_TOLERANCE)  # its sums get rescaled
    yield case("f16", "sinks", partial(layer_scenes.sinks, dtype="f16", positions=np.arange(70), consecutive=True))
    for label, ring in ("ring", 160), ("window", 0):
        build = partial(layer_scenes.window, dtype="f16", size=90, ring=ring, consecutive=True)
        yield case("f16", label, partial(build, positions=290 + np.arange(70)))


PROMPT_CASES = [*matmul_cases(), *attention_cases()]

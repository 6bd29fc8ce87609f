"""Products with a LoRA term, in each kind of kernel."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from webgguf.compiler.tiling import MATRIX_TILES
from webgguf.conformance.harness import Case, Setup
from webgguf.graph.ir import Value

WIDTH = 128


def adapted(s: Setup, dtype: str, rank: int, widths: tuple[int, ...], gated: bool = False) -> None:
    """Unless it is `gated`, the second product has no adapter."""
    x = s.graph.norm(s.activations(WIDTH), s.weight("f32", WIDTH), 1e-5)
    low = s.graph.matmul(x, s.weight(dtype, len(widths) * rank, WIDTH, scale=0.1), gains=s.activations(rank))

    def product(index: int) -> Value:
        weight, up = s.weight("q8_0", widths[index], WIDTH), s.weight(dtype, rank * widths[index])
        if index == 1 and not gated:
            return s.graph.matmul(x, weight)
        return s.graph.matmul(x, weight, replace(low, shape=(s.rows, rank), offset=index * rank), up)

    if gated:
        s.keep(s.graph.map("silu_mul", product(0), product(1)))
        return
    for index in range(len(widths)):
        s.keep(product(index))


def adapter_cases() -> Iterator[Case]:
    qkv = partial(adapted, dtype="f32", rank=12, widths=(70, 33, 33))
    gate = partial(adapted, dtype="f16", rank=16, widths=(96, 96), gated=True)
    four = partial(adapted, dtype="bf16", rank=32, widths=(40, 24, 8, 8))
    step = partial(Case, "matmul", kind="step", variants=("int16",))
    prompt = partial(Case, "matmul", kind="prompt", full=True)
    yield Case("matmul", "f32", "lora", qkv, 5, 4)
    yield Case("matmul", "f16", "lora-gated", gate)
    yield step("f16", "lora-gated-step", gate, full=True)
    yield step("bf16", "lora-four-step", four, full=True)
    yield step("f32", "lora-sharded-steps", qkv, 4, 3, binding_limit=19_000, full=True)
    yield prompt("f32", "lora-prompt", qkv, 40, 37, variants=("int8",))
    yield prompt("bf16", "lora-four-prompt", four, 40, variants=("int8",))
    yield prompt("f16", "lora-gated-prompt", gate, 40, variants=("matrix",), tile=len(MATRIX_TILES) - 3)


ADAPTER_CASES = [*adapter_cases()]

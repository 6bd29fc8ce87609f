"""Counts what each Hexagon core reads and runs, in the emulator. It gives no times, since those would be qemu's."""

import asyncio
from dataclasses import dataclass
from functools import partial

import numpy as np

from webgguf.backends.hexagon import LINE, HexagonExecutor
from webgguf.compiler.encoding import ABSENT
from webgguf.conformance import scenes
from webgguf.conformance.harness import ENTRY, Case, Setup, State, compile_case, run_case
from webgguf.graph.ops import INSTRUCTIONS
from webgguf.program import Caps, Instruction

CORES, HEADS, HEAD, DEPTH, TOKENS = 4, 16, 64, 448, 64


@dataclass(frozen=True)
class Traffic:
    """One core's part in an attention."""

    cache_bytes: int  # each line counted once
    loaded_bytes: int  # counted as often as they were loaded
    result_lines: set[int]
    instructions: int


def attention_case(shape: tuple[int, int, int], depth: int, tokens: int, consecutive: bool = True) -> Case:
    """`shape` is query heads, KV heads and head width. Rows that are not consecutive are sequences of their own."""
    positions, first_cells = depth + np.arange(tokens), 0 if consecutive else np.arange(tokens) * (depth + tokens)
    scene = partial(scenes.attention, shape=shape, positions=positions, first_cells=first_cells)
    return Case("attention", "f16", "", partial(scene, dtype="f16", consecutive=consecutive), tokens)


def attention_buffers(case: Case, caps: Caps) -> dict[str, int]:
    (entry,) = compile_case(case, caps)[1].entries.values()
    (words,) = (step.words for step in entry if isinstance(step, Instruction) and step.op == "attention")
    names = [field.name for field in INSTRUCTIONS["attention"].operands]
    return dict(zip(names, words[2 :: len(ABSENT)], strict=False))


async def trace_attention(case: Case, executor: HexagonExecutor) -> tuple[State, list[Traffic]]:
    state, buffers = await run_case(case, executor, executor.caps), attention_buffers(case, executor.caps)
    traffic = []
    for core in await executor.counts():
        cache_lines, results = len(core.lines[buffers["keys"]]) + len(core.lines[buffers["values"]]), buffers["y"]
        traffic.append(Traffic(cache_lines * LINE, core.read_bytes, core.lines[results], core.instructions))
    return state, traffic


async def product_counts(case: Case, executor: HexagonExecutor) -> tuple[list[int], list[int]]:
    """Each core's instructions and HVX instructions, less those of loading the weights."""
    await run_case(case, executor, executor.caps)
    before = await executor.counts()
    executor.submit(ENTRY, case.rows)
    pairs = list(zip(await executor.counts(), before, strict=True))
    return (
        [new.instructions - old.instructions for new, old in pairs],
        [new.vector_instructions - old.vector_instructions for new, old in pairs],
    )


def matmul(s: Setup) -> None:
    s.keep(s.graph.matmul(s.activations(512), s.weight("q4_0", 960, 512)))


def experts(s: Setup) -> None:
    """Every token uses the first of eight experts, and one of three others."""
    ids = s.state([[0, 1 + row % 3] for row in range(s.rows)], "i32", row_axis=0)
    s.keep(s.graph.matmul_id(s.activations(256), s.weight("q4_0", 8, 960, 256), ids))


PRODUCTS = [Case(scene.__name__, "q4_0", f"{rows}", scene, rows) for scene in (matmul, experts) for rows in (1, 35)]


def show(title: str, counts: list[int]) -> None:
    print(f"  {title:<22}" + "".join(f"{count:>14,}" for count in counts))


async def main() -> None:
    for kv_heads, depth, tokens in ((8, DEPTH, TOKENS), (2, DEPTH, TOKENS), (8, DEPTH + TOKENS - 1, 1)):
        for split_heads in (True, False):
            executor = HexagonExecutor(CORES, split_heads, traced=True)
            case = attention_case((HEADS, kv_heads, HEAD), depth, tokens, consecutive=tokens > 1)
            _, cores = await trace_attention(case, executor)
            executor.close()
            print(f"attention, {kv_heads} KV heads, {tokens} after {depth}, by {'heads' if split_heads else 'tokens'}")
            show("distinct cache bytes", [core.cache_bytes for core in cores])
            show("cache bytes loaded", [core.loaded_bytes for core in cores])
            show("instructions", [core.instructions for core in cores])
    executor = HexagonExecutor(CORES)
    for case in PRODUCTS:
        instructions, vector = await product_counts(case, executor)
        print(f"{case.op}, Q4_0, rows: {case.rows}")
        show("instructions", instructions)
        show("HVX instructions", vector)
    executor.close()


if __name__ == "__main__":
    asyncio.run(main())

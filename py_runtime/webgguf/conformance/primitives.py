"""Times the ops that touch the KV cache, alone, in each precision."""

import statistics
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from webgguf.conformance import scenes
from webgguf.conformance.harness import ENTRY, Case, compile_case, load_case
from webgguf.conformance.trials import Trial
from webgguf.gguf.formats import FORMATS
from webgguf.program import EMULATED, Executor, GpuExecutor

KV_HEADS, CELLS, HEAD, ROWS = 8, 1024, 128, 256
MIN_SECONDS = 0.02  # of one sample; browsers round timestamps to 0.1 ms
MAX_REPEAT = 1024


def primitives(dtype: str) -> list[tuple[Case, int]]:
    """Each case, and the bytes that it must move."""
    shape, cell = (KV_HEADS, CELLS, HEAD), FORMATS[dtype].bytes_for(KV_HEADS * HEAD)
    clear, write = (partial(scene, dtype=dtype, shape=shape) for scene in (scenes.clear_cache, scenes.write_cache))
    attend = partial(scenes.attention, dtype=dtype, shape=(2 * KV_HEADS, KV_HEADS, HEAD), positions=[CELLS - 1])
    return [
        (Case("fill", dtype, "", clear), CELLS * cell),
        (Case("set_rows", dtype, "", write, ROWS), ROWS * (cell + 4 * KV_HEADS * HEAD)),
        (Case("attention", dtype, "", attend, kind="step", deep=True), 2 * CELLS * cell),
    ]


async def time_primitives(executor: Executor) -> AsyncIterator[dict[str, Any]]:
    """The entries of a report's `primitives`. An emulator has none."""
    if EMULATED in executor.caps.adapter:
        return
    for dtype in "f32", "f16", "packed-f16":
        for case, moved in primitives(dtype.removeprefix("packed-")):
            trial = Trial(case, dtype)
            if trial.reason_to_skip(executor.caps):
                continue
            setup, program = compile_case(case, trial.caps_on(executor.caps))
            await load_case(setup, program, executor)
            sample = partial(seconds_for, executor, ENTRY, case.rows)
            await sample(1)  # the first may include compiling
            repeat = 1
            while repeat < MAX_REPEAT and (await sample(repeat))[0] < MIN_SECONDS:
                repeat *= 4
            samples = [await sample(repeat) for _ in range(3)]
            seconds = statistics.median(seconds for seconds, _ in samples) / repeat
            yield {"op": case.op, "dtype": dtype, "bytes": moved, "seconds": seconds, "timer": samples[0][1]}


async def seconds_for(executor: Executor, entry: str, rows: int, repeat: int) -> tuple[float, str]:
    if isinstance(executor, GpuExecutor) and (seconds := await executor.gpu_seconds(entry, rows, repeat)):
        return seconds, "timestamp queries"
    await executor.read(0, 0, 4)
    started = time.perf_counter()
    executor.submit(entry, rows, repeat)
    await executor.read(0, 0, 4)
    return time.perf_counter() - started, "wall clock"

"""Times each kernel of an entry alone, by the GPU's own clock."""

import re
import statistics
from collections import defaultdict
from typing import Any

from webgguf.errors import DeviceError
from webgguf.program import Dispatch, GpuExecutor, Program

SAMPLE_SECONDS = 0.005  # browsers round timestamps to 0.1 ms
SAMPLES = 3


async def profile(
    executor: GpuExecutor, program: Program, entries: list[str], rows: int, filled: float
) -> dict[str, Any]:
    """A kernel's dispatches run back to back, so each meets its own layer's weights, as it does in a token.

    Bytes are the least that it must read: its weights, and the `filled` share of its caches.
    """
    uses: dict[int, list[tuple[str, Dispatch]]] = defaultdict(list)
    for entry in entries:
        for step in program.entries[entry]:
            assert isinstance(step, Dispatch)
            uses[step.kernel].append((entry, step))

    async def seconds_of(parts: list[str], kernel: int | None, repeat: int) -> float:
        times = [await executor.gpu_seconds(entry, rows, repeat, kernel) for entry in parts]
        if None in times:
            raise DeviceError("a profile needs timestamp queries, which this adapter lacks")
        return sum(filter(None, times)) / repeat

    async def median_seconds(parts: list[str], kernel: int | None) -> float:
        repeat = max(1, int(SAMPLE_SECONDS / max(await seconds_of(parts, kernel, 1), 1e-4)))
        return statistics.median([await seconds_of(parts, kernel, repeat) for _ in range(SAMPLES)])

    report = []
    for kernel, steps in uses.items():
        name = program.kernels[kernel].name
        seconds = await median_seconds([*dict(steps)], kernel)
        buffers = [program.buffers[index] for _, step in steps for index in step.buffers]
        weights = [buffer for buffer in buffers if buffer.role == "weights"]
        caches = [buffer for buffer in buffers if re.match(r"(k|v|kv)\.\d", buffer.name)]
        size = 0
        if name.startswith("mat"):
            size = sum(buffer.size for buffer in weights)
        elif name.startswith("attention"):
            size = round(filled * sum(buffer.size for buffer in caches))
        routed = any("_exps" in buffer.name for buffer in weights)  # how many experts it reads is known only there
        about = re.sub(r"^blk\.\d+\.|\.weight", "", max(weights, key=lambda b: b.size).name) if weights else ""
        line = {"kernel": name, "weights": about, "dispatches": len(steps), "seconds": seconds}
        report.append(line | {"bytes": size if size and not routed else None})
    return {"seconds": await median_seconds(entries, None), "kernels": report}

"""What `bench` measures: the speed of prefill and decode, the time to load, and peak memory."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from webgguf.api import runner
from webgguf.api.model import Model
from webgguf.engine import Info, LoadOptions
from webgguf.errors import ContextError, Error
from webgguf.evaluate.host_memory import PeakMemory
from webgguf.evaluate.versions import versions
from webgguf.program import EMULATED


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int
    steps: int
    depths: list[int]  # tokens already in the cache
    runs: int
    temperature: float
    profile: bool  # whether to time each kernel too

    @property
    def context(self) -> int:
        return max(self.depths) + max(self.prompt_tokens + 1, self.steps + 2)


def benchmark(
    open_model: Callable[[Path, LoadOptions], Model], path: Path, options: LoadOptions, work: Workload
) -> tuple[Info, dict[str, Any]]:
    """The model's `info`, and the report that `bench --json` prints."""
    context = options.context or work.context
    if work.context > context:
        raise ContextError(f"this benchmark needs a context of {work.context:,} tokens, not {context:,}")
    started = time.perf_counter()
    with PeakMemory() as memory, open_model(path, replace(options, context=context)) as model:
        if EMULATED in model.info.adapter:
            raise Error(f"{model.info.adapter} has no speed to measure: an emulator's time says nothing of hardware")
        load_s = time.perf_counter() - started
        report = _measure(model, work)
        memory.sample()
    report |= {"load_s": load_s, "peak_host_bytes": memory.peak, **asdict(model.info)}
    report |= {"model": path.name, "prompt_tokens": work.prompt_tokens, "steps": work.steps, "runs": work.runs}
    report |= {"temperature": work.temperature, "threads": options.threads, "device": options.device}
    return model.info, report | {"kv_type": options.kv_type, "versions": versions(model.info)}


def _measure(model: Model, work: Workload) -> dict[str, Any]:
    speeds = []
    for depth in work.depths:
        speed = runner.wait(model._engine.measure(work.prompt_tokens, work.steps, depth, work.runs, work.temperature))
        speeds.append({"depth": depth, **speed})
    report = speeds[0] | {"depths": speeds}
    if work.profile:
        report["profile"] = runner.wait(model._engine.profile(work.prompt_tokens, work.depths[0]))
    return report

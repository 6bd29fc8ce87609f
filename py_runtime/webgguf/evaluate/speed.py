"""What `bench` measures: the speed of prefill and decode or of an encoder, the time to load, and peak memory."""

import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from webgguf.api import runner
from webgguf.api.model import Model
from webgguf.engine import Info, LoadOptions, Text
from webgguf.engine.measure import GPU_WARM_SECONDS, spread
from webgguf.errors import ContextError, Error
from webgguf.evaluate.host_memory import PeakMemory
from webgguf.evaluate.versions import versions
from webgguf.gguf.source import FileSource
from webgguf.models.encoders import is_encoder
from webgguf.program import EMULATED
from webgguf.sources.cache import header_of

ENCODED_TOKENS = 8192  # in each run of an encoder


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
    if encodes := is_encoder(header_of(FileSource(path))):
        if work.profile or work.depths != [0]:
            raise Error(f"{path.name} is an encoder, which has no depth and no profile")
    else:
        options = replace(options, context=(context := options.context or work.context))
        if work.context > context:
            raise ContextError(f"this benchmark needs a context of {work.context:,} tokens, not {context:,}")
    started = time.perf_counter()
    with PeakMemory() as memory, open_model(path, options) as model:
        if EMULATED in model.info.adapter:
            raise Error(f"{model.info.adapter} has no speed to measure: an emulator's time says nothing of hardware")
        load_s = time.perf_counter() - started
        if encodes:
            work = replace(work, prompt_tokens=min(work.prompt_tokens, model.info.context))
        report = (_measure_encoder if encodes else _measure)(model, work)
        memory.sample()
    report |= {"load_s": load_s, "peak_host_bytes": memory.peak, **asdict(model.info)}
    report |= {"model": path.name, "prompt_tokens": work.prompt_tokens, "steps": work.steps, "runs": work.runs}
    report |= {"temperature": work.temperature, "threads": options.threads, "device": options.device}
    return model.info, report | {"kv_type": options.kv_type, "versions": versions(model.info)}


def _measure(model: Model, work: Workload) -> dict[str, Any]:
    speeds = []
    for depth in work.depths:
        speed = runner.wait(
            model._open_engine.measure(work.prompt_tokens, work.steps, depth, work.runs, work.temperature)
        )
        speeds.append({"depth": depth, **speed})
    report = speeds[0] | {"depths": speeds}
    if work.profile:
        report["profile"] = runner.wait(model._open_engine.profile(work.prompt_tokens, work.depths[0]))
    return report


def _measure_encoder(model: Model, work: Workload) -> dict[str, Any]:
    """On texts of random tokens, so tokenising is left out."""
    encoder, length = model._embedder_for(model.info.task).encoder, work.prompt_tokens
    ids = random.Random(0).choices(range(model.info.vocabulary), k=length)
    texts = [Text(ids, length)] * max(1, ENCODED_TOKENS // length)

    def seconds(some: list[Text]) -> float:
        started = time.perf_counter()
        for _ in runner.iterate(encoder.encode(some)):
            pass
        return time.perf_counter() - started

    seconds(texts)  # this may compile kernels, which leaves a GPU idle
    warm_at = time.perf_counter() + (GPU_WARM_SECONDS if model.info.gpu_layers else 0)
    while time.perf_counter() < warm_at:
        seconds(texts)
    rates = [len(texts) / seconds(texts) for _ in range(work.runs)]
    return {
        "texts_per_s": spread(rates),
        "encode_tps": spread([rate * length for rate in rates]),
        "one_text_ms": spread([1000 * seconds(texts[:1]) for _ in range(work.runs + 1)][1:]),
    }

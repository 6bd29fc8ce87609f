"""Times the real generation loop, readbacks and sampling included."""

import asyncio
import itertools
import math
import random
import statistics
import time
from typing import Any

from webgguf.engine.protocol import EngineLike
from webgguf.errors import ContextError
from webgguf.step import Sampling

GPU_WARM_SECONDS = 1.5  # an idle H200 can run at a sixth of its speed for the first half second or more


async def measure(
    engine: EngineLike, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float
) -> dict[str, Any]:
    """Prefill runs up to the first new token, and decode from there on. Both start after `depth` cached tokens.

    A run is a request for each of the engine's slots, all sent at once.
    """
    info = engine.info
    needed = depth + max(prompt_tokens + 1, steps + 2)
    if needed > info.context:
        raise ContextError(f"this benchmark needs a context of {needed:,} tokens, not {info.context:,}")
    sampling = Sampling(temperature, top_k=40, top_p=0.95, min_p=0.05, stop_at_end=False)  # as in a chat
    rng = random.Random(0)
    prefixes = [rng.choices(range(info.vocabulary), k=depth) for _ in range(info.parallel)]
    firsts = itertools.cycle(range(info.vocabulary))  # a new first token keeps the cache from helping

    async def timed(length: int, new_tokens: int) -> list[tuple[float, float]]:
        """Each request's seconds until its first token, and until its last."""

        async def request(prompt: list[int]) -> tuple[float, float]:
            marks = [time.perf_counter() - started async for _ in engine.generate(prompt, new_tokens, sampling)]
            return marks[0], marks[-1]

        fresh = [[next(firsts), *rng.choices(range(info.vocabulary), k=length - 1)][:length] for _ in prefixes]
        started = time.perf_counter()
        return await asyncio.gather(*(request(prefix + rest) for prefix, rest in zip(prefixes, fresh, strict=True)))

    async def after_prefixes(length: int, new_tokens: int) -> list[tuple[float, float]]:
        if depth:  # rings and recurrent state cannot be cut back to a prefix, so it goes in again, off the clock
            await timed(0, 1)
        return await timed(length, new_tokens)

    await after_prefixes(prompt_tokens, 1)  # this may compile kernels, which leaves a GPU idle
    warm_at = time.perf_counter() + (GPU_WARM_SECONDS if info.gpu_layers else 0)
    while time.perf_counter() < warm_at:
        await after_prefixes(prompt_tokens, 1)
    prefills = [await after_prefixes(prompt_tokens, 1) for _ in range(runs)]
    decodes = [await after_prefixes(1, steps + 1) for _ in range(runs + 1)][1:]
    waits = sorted(1000 * first for run in prefills for first, _ in run)
    spans = [max(last for _, last in run) - min(run)[0] for run in decodes]
    return {
        "prefill_tps": spread([info.parallel * prompt_tokens / max(run)[0] for run in prefills]),
        "decode_tps": spread([info.parallel * steps / seconds for seconds in spans]),
        "request_decode_tps": spread([steps / (last - first) for run in decodes for first, last in run]),
        "first_token_ms": statistics.median(waits),
        "first_token_p95_ms": waits[math.ceil(0.95 * len(waits)) - 1],
        "first_token_spread_ms": spread(waits),
    }


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}

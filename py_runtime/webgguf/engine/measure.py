"""Times the real generation loop, readbacks and sampling included."""

import random
import statistics
import time
from typing import Any

from webgguf.engine.protocol import EngineLike
from webgguf.errors import ContextError
from webgguf.step import Sampling


async def measure(
    engine: EngineLike, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float
) -> dict[str, Any]:
    """Prefill runs up to the first new token, and decode from there on. Both start after `depth` cached tokens."""
    needed = depth + max(prompt_tokens + 1, steps + 2)
    if needed > engine.info.context:
        raise ContextError(f"this benchmark needs a context of {needed:,} tokens, not {engine.info.context:,}")
    sampling = Sampling(temperature, top_k=40, top_p=0.95, min_p=0.05, stop_at_end=False)  # as in a chat
    rng = random.Random(0)
    prefix = [rng.randrange(engine.info.vocabulary) for _ in range(depth)]

    async def timed(first: int, length: int, new_tokens: int) -> tuple[float, float]:
        """Seconds until the first token, and from then until the last. A new `first` keeps the cache from helping."""
        prompt = [*prefix, first % engine.info.vocabulary]
        prompt += [rng.randrange(engine.info.vocabulary) for _ in range(length - 1)]
        marks = [time.perf_counter()]
        async for _ in engine.generate(prompt, new_tokens, sampling):
            marks.append(time.perf_counter())
        return marks[1] - marks[0], marks[-1] - marks[1]

    async def prefill(run: int) -> float:
        if prefix:  # rings and recurrent state cannot be cut back to the prefix, so it goes in again, off the clock
            async for _ in engine.generate(prefix, 1, sampling):
                pass
        return (await timed(run, prompt_tokens, 1))[0]

    prefills = [await prefill(run) for run in range(runs + 1)][1:]  # the first warms up
    decodes = [(await timed(run, 1, steps + 1))[1] for run in range(runs + 1)][1:]
    return {
        "prefill_tps": spread([prompt_tokens / seconds for seconds in prefills]),
        "decode_tps": spread([steps / seconds for seconds in decodes]),
        "first_token_ms": 1000 * statistics.median(prefills),
        "first_token_spread_ms": spread([1000 * seconds for seconds in prefills]),
    }


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}

"""Runs the suite on one adapter, as a stream of events. Whoever watches the stream can tell a hang from progress."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from webgguf.conformance.models import TOKENS, Subject, compare_precisions, ops_used
from webgguf.conformance.primitives import time_primitives
from webgguf.conformance.tiny import VOCABULARY, tiny_model
from webgguf.conformance.trials import TRIALS, matches, run_trial
from webgguf.errors import DeviceLostError, Error
from webgguf.gguf.header import read_header
from webgguf.gguf.source import BytesSource, Source
from webgguf.models.entries import check_model
from webgguf.program import Executor, GpuExecutor
from webgguf.tokenizer.tokenizer import Tokenizer

PASSAGE = (
    "The river rose for three days. On the fourth morning the baker found a boat tied to his door, with 12 loaves in "
    "it and a note that nobody in the village could read."
)
MODEL, PRIMITIVES = "model", "primitives"  # the parts of a run that are not trials

Event = dict[str, Any]
OpenExecutor = Callable[[], Awaitable[Executor]]


@dataclass(frozen=True)
class Choice:
    """What to run. `patterns` are shell patterns over the names of trials, `model` and `primitives`."""

    patterns: list[str] = field(default_factory=list)
    full: bool = False

    def names(self) -> list[str]:
        everything = {trial.name: trial.full for trial in TRIALS} | {MODEL: False, PRIMITIVES: False}
        for pattern in self.patterns:
            if not any(matches(name, [pattern]) for name in everything):
                raise Error(f"no case is named {pattern!r}. {_names_like(pattern, list(everything))}")
        if self.patterns:
            return [name for name in everything if matches(name, self.patterns)]
        return [name for name, full in everything.items() if self.full or not full]


def _names_like(pattern: str, names: list[str]) -> str:
    wider = f"*{pattern.strip('*')}*"
    if holding := [name for name in names if matches(name, [wider])]:
        return f"The pattern {wider!r} matches {len(holding):,}, such as {', '.join(holding[:3])}"
    families = dict.fromkeys(f"{name.partition('-')[0]}-*" if "-" in name else name for name in names)
    return f"The names are {', '.join(families)}; `webgguf conform --list` prints them in full"


async def run_suite(
    open_executor: OpenExecutor,
    choice: Choice,
    model: Source | None = None,
) -> AsyncIterator[Event]:
    """`report.apply` folds the events into a report. The last has a `status`."""
    started = time.perf_counter()
    ending: Event = {"status": "complete"}
    try:
        async for event in _events(open_executor, choice, model):
            yield event
    except Error as error:
        ending = {"status": "lost" if isinstance(error, DeviceLostError) else "error", "problem": str(error)}
    yield ending | {"seconds": time.perf_counter() - started}


async def _events(open_executor: OpenExecutor, choice: Choice, model: Source | None) -> AsyncIterator[Event]:
    names = choice.names()
    subjects = await _subjects(names, model)  # a file that cannot run is refused before any case does
    executor = await open_executor()
    try:
        caps = executor.caps
        details = executor.details() if isinstance(executor, GpuExecutor) else {}
        yield {"name": caps.adapter, "backend": caps.backend, "f16": caps.f16, "software": caps.software, **details}
        yield {"planned": len(names), "patterns": choice.patterns}
        for trial in (trial for trial in TRIALS if trial.name in names):
            yield {"running": trial.name}
            yield {"cases": [await run_trial(trial, executor)]}
        if PRIMITIVES in names:
            yield {"running": PRIMITIVES}
            async for timing in time_primitives(executor):
                yield {"primitives": [timing]}
        for subject in subjects:
            yield {"running": MODEL}
            yield {"models": [await compare_precisions(subject, executor)]}
    finally:
        executor.close()


async def _subjects(names: list[str], model: Source | None) -> list[Subject]:
    subjects = []
    if MODEL in names:
        header, weights = tiny_model()
        ids = [token * 37 % VOCABULARY for token in range(TOKENS)]
        subjects.append(Subject(header, BytesSource(weights), ids, with_numpy=True))
    if model:
        subjects.append(await read_subject(model))
    return subjects


async def read_subject(model: Source) -> Subject:
    """Raises every error that the file can give, so that none is blamed on an adapter."""
    header = await read_header(model)
    check_model(header)
    ops_used(header)  # which refuses a model that does not generate text
    tokenizer = Tokenizer.from_header(header)
    return Subject(header, model, tokenizer.encode(PASSAGE, bos=tokenizer.add_bos)[:TOKENS])

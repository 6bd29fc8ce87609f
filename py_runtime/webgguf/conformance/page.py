"""What web/conformance/worker.ts calls."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from webgguf.backends import browser
from webgguf.conformance.report import apply, new_entry, new_report
from webgguf.conformance.suite import Choice, run_suite
from webgguf.conformance.summary import as_html
from webgguf.conformance.verdict import verdict_of


async def run(host: Any, settings: str, model: Any, emit: Callable[[str], None]) -> None:
    """Emits each event as JSON."""
    browser.host = host
    chosen = json.loads(settings)
    open_executor = partial(browser.open_executor, "webgpu", default_limits=chosen["defaultLimits"])
    source = await browser.open_source(model, cache=False) if model else None
    async for event in run_suite(open_executor, Choice(chosen["patterns"], chosen["full"]), source):
        emit(json.dumps(event))


def finish(build: str, flags: str, events: str) -> str:
    """The report of one run, as JSON with `json`, `html` and `verdict`. It serves for a run that was cut off too."""
    entry = new_entry("unknown adapter", "webgpu", json.loads(flags))
    for event in json.loads(events):
        apply(entry, event)
    report = new_report(json.loads(build), [entry])
    verdict = verdict_of(entry)._asdict()
    return json.dumps({"json": json.dumps(report, indent=1), "html": as_html([report]), "verdict": verdict})

"""How a model, and the loading of one, look in a notebook."""

import sys
import time
from collections.abc import Mapping
from html import escape
from typing import Any

from webgguf.progress import StageProgress

REDRAW_SECONDS = 0.1


def card(title: str, rows: Mapping[str, str]) -> str:
    cell = 'style="text-align: left"'
    lines = (f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(value)}</td></tr>" for name, value in rows.items())
    return f"<p><strong>{escape(title)}</strong></p><table>{''.join(lines)}</table>"


def count_progress() -> StageProgress:
    """For a count of things: a bar in a notebook, a line that is rewritten in a terminal, and elsewhere nothing."""

    def report(stage: str, done: int, total: int) -> None:
        if sys.stderr and sys.stderr.isatty():
            print(f"\r{stage}: {done:,} of {total:,}", end="\n" if done == total else "", file=sys.stderr, flush=True)

    return notebook_progress(1, "") or report


def notebook_progress(scale: float = 1e6, unit: str = " MB") -> StageProgress | None:
    """A bar in the running cell's output, or None outside a notebook."""
    ipython: Any = sys.modules.get("IPython")
    if not ipython or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    output = ipython.display.DisplayHandle()
    drawn = 0.0

    def report(stage: str, done: int, total: int) -> None:
        nonlocal drawn
        if 0 < done < total and time.monotonic() - drawn < REDRAW_SECONDS:
            return
        text = f"{stage}: {done / scale:,.0f} of {total / scale:,.0f}{unit}" if total else stage
        amount = f' value="{done}" max="{total}"' if total else ""
        bundle = {"text/plain": text, "text/html": f"<progress{amount}></progress> {escape(text)}"}
        (output.update if drawn else output.display)(bundle, raw=True)
        drawn = time.monotonic()

    return report

"""Shows progress on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from webgguf.progress import StageProgress

if TYPE_CHECKING:
    from rich.progress import TaskID


@contextmanager
def terminal_progress() -> Iterator[StageProgress]:
    """Draws a bar for each stage in a terminal, and elsewhere prints a line for each."""
    if _is_terminal():
        with _bars() as report:
            yield report
    else:
        yield _lines()


def _is_terminal() -> bool:
    """Rich is slow to import, so it is asked only when it could say yes."""
    if not (sys.stderr.isatty() or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}):
        return False
    from rich.console import Console

    return Console(stderr=True).is_terminal


def _lines() -> StageProgress:
    shown: set[str] = set()

    def report(stage: str, done: int, total: int) -> None:
        if stage not in shown:
            shown.add(stage)
            print(stage, file=sys.stderr, flush=True)

    return report


@contextmanager
def _bars() -> Iterator[StageProgress]:
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    tasks: dict[str, TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = display.add_task(stage, total=None)
            display.start()
        display.update(tasks[stage], completed=done, total=total or None)

    try:
        yield report
    finally:
        if display.live.is_started:
            display.stop()

"""Progress reports, and their display in a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

# A stage's name, the bytes done and the bytes in all (0 when that is not known).
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """For callers that want no reports."""


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """Draws a bar for each stage on standard error, or prints a line for each when that is not a terminal."""
    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
    )
    tasks: dict[str, bars.TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = display.add_task(stage, total=None)
            if console.is_terminal:
                display.start()
            else:
                console.out(stage, highlight=False)
        display.update(tasks[stage], completed=done, total=total or None)

    try:
        yield report
    finally:
        if display.live.is_started:
            display.stop()

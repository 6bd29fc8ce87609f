"""The callback by which long work reports its progress."""

from collections.abc import Callable

# A stage's name, the bytes done and the bytes in all (0 when that is not known).
StageProgress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """For callers that want no reports."""

"""The peak resident memory of this process and its children, such as a headless browser."""

import threading
from contextlib import suppress
from typing import Self

import psutil

SAMPLE_SECONDS = 0.25


class PeakMemory:
    """Samples while it is open. Pages that processes share count once for each."""

    def __init__(self) -> None:
        self.peak = 0
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()

    def sample(self) -> None:
        """For a moment that must not fall between two samples."""
        this, resident = psutil.Process(), 0
        for process in (this, *this.children(recursive=True)):
            with suppress(psutil.Error):  # it has ended since it was listed
                resident += process.memory_info().rss
        self.peak = max(self.peak, resident)

    def _watch(self) -> None:
        while True:
            self.sample()
            if self._done.wait(SAMPLE_SECONDS):
                return

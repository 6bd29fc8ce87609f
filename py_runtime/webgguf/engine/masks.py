"""An answer's masks, each made while the step goes on, and the limit on what they may cost."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from webgguf import chores
from webgguf.errors import Error
from webgguf.grammar.forcing import Matcher

PATIENCE_SECONDS = 0.002  # that others wait for a mask, beyond the forward pass; a JSON schema's takes under 0.1 ms
COSTLY_SECONDS = 0.02  # masks that take longer are made one at a time, which leaves the other cores to the model
ALLOWANCE_SECONDS = 10.0  # of processor time for all of an answer's masks,
SECONDS_A_TOKEN = 0.25  # and this much more with each token

_one_at_a_time = threading.Lock()


class Masks:
    """`upcoming` gives the mask of the next token, or the error that ends the answer.

    Once it has, and if the answer `drafts`, `forced` is the tokens that the grammar leaves no choice about.
    """

    def __init__(self, matcher: Matcher, has_company: Callable[[], bool], drafts: bool = False) -> None:
        self.forced: list[int] = []
        self._drafts = drafts
        self._matcher = matcher
        self._has_company = has_company
        self._thread = ThreadPoolExecutor(1, "webgguf-masks") if chores.HAS_THREADS else None
        self._allowance = ALLOWANCE_SECONDS
        self._cost = 0.0  # of the latest
        self.was_late = False
        self.follow(None)

    def follow(self, token: int | None) -> None:
        """Starts on the mask that comes after this token."""
        loop = asyncio.get_running_loop()
        self.started = time.perf_counter()
        self.upcoming: asyncio.Future[bytes | Error]
        # Handing over to the thread takes 0.15 ms, more than most masks do. That is saved while nobody would wait.
        is_harmless = token is not None and self._cost < PATIENCE_SECONDS and not self._has_company()
        if self._thread and not is_harmless:
            self.upcoming = loop.run_in_executor(self._thread, self._make, token)
            return
        mask, self.upcoming = self._make(token), loop.create_future()
        # With no threads the others have had to wait. They get as long again before this answer goes on.
        if self._cost > PATIENCE_SECONDS and self._has_company():
            loop.call_later(self._cost, self.upcoming.set_result, mask)
        else:
            self.upcoming.set_result(mask)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)

    def _make(self, token: int | None) -> bytes | Error:
        clock = time.thread_time if self._thread else time.perf_counter
        with _one_at_a_time if self._cost > COSTLY_SECONDS else nullcontext():
            started = clock()
            try:
                if token is not None:
                    self._matcher.accept(token)
                mask = self._matcher.mask()
                self.forced = self._matcher.forced_tokens() if self._drafts else []
            except Error as error:
                return error
            self._cost = clock() - started
        self._allowance += SECONDS_A_TOKEN - self._cost
        if self._allowance < 0:
            limit = f"{ALLOWANCE_SECONDS:g} seconds, and {SECONDS_A_TOKEN:g} more a token"
            return Error(f"the schema or grammar costs too much to follow: its masks are past the limit of {limit}")
        return mask

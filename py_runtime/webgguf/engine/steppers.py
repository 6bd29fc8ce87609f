"""The ways of decoding. A stepper queues steps on the device, and reads tokens back behind them."""

import time
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Awaitable, Set
from typing import NamedTuple

from webgguf.compiler import DEEP_POSITION
from webgguf.engine.answer import Answer
from webgguf.engine.protocol import Logprob
from webgguf.engine.slots import Slot, Slots
from webgguf.errors import Error, FormatError
from webgguf.step import NOT_FINITE, logprobs_width

LEAD_SECONDS = 0.2  # of steps kept queued: hides Firefox's 100 ms readback, yet a cancel wastes little
MAX_LEAD_STEPS = 32
SUBMITS_IN_LEAD = 4


class Member(NamedTuple):
    slot: Slot
    answer: Answer

    @property
    def unread(self) -> list[int]:
        """The tokens that the slot has yet to take in: the last, and any that it was rolled back over."""
        return self.answer.tokens[len(self.slot.sequence.tokens) :]


class Readback(NamedTuple):
    tokens: Awaitable[bytes]  # of each step in turn, one a member
    logprobs: Awaitable[bytes] | None = None

    async def by_row(self, rows: int) -> list[tuple[list[int], list[float]]]:
        tokens = array("i", await self.tokens).tolist()
        scores = array("f", await self.logprobs if self.logprobs else b"").tolist()
        width = len(scores) // rows
        return [(tokens[row::rows], scores[row * width : (row + 1) * width]) for row in range(rows)]


def write_step(slots: Slots, members: list[Member]) -> None:
    """Makes row `i` the last token of member `i`."""
    slots.write("settings", 0, b"".join(answer.sampling.pack() for _, answer in members))
    slots.write_rows([slot.row(answer.tokens[-1], len(answer.tokens) - 1) for slot, answer in members])


def queue_steering(slots: Slots, members: list[Member], left_behind: Set[Answer] = frozenset()) -> Readback:
    """From a row of logits for each member, to its token."""
    for slot, answer in members:
        if answer.masks and not answer.finished and answer not in left_behind:
            if isinstance(mask := answer.masks.upcoming.result(), Error):
                answer.finish(mask)
            else:
                slots.allow(slot, mask)
    rows = len(members)
    slots.device.submit("steer", rows)
    tokens, logprobs = slots.read("tokens", 0, 4 * rows), None
    if any(answer.steering and answer.steering.logprobs is not None for _, answer in members):
        slots.device.submit("logprobs", rows)
        logprobs = slots.read("logprobs", 0, 4 * rows * logprobs_width(slots.info.vocabulary))
    return Readback(tokens, logprobs)


def deliver(slots: Slots, member: Member, tokens: list[int], scores: list[float]) -> bool:
    """Gives the answer its tokens up to the first end token, unless they show that the model has failed."""
    slot, answer = member
    ends = slots.limits.end_ids if answer.sampling.stop_at_end else frozenset()
    last = next((i for i, token in enumerate(tokens) if token in ends or token == NOT_FINITE), len(tokens) - 1)
    if tokens[last] == NOT_FINITE:
        slots.forget(slot)
        answer.finish(FormatError("the model's logits are NaN or infinite; its weights may be damaged"))
        return False
    logprobs = []
    if answer.steering and answer.steering.logprobs is not None:
        top = list(zip(map(int, scores[1::2]), scores[2::2], strict=True))
        logprobs = [Logprob(tokens[0], scores[0], top[: answer.steering.logprobs])]
    answer.extend(tokens[: last + 1], logprobs)
    if tokens[last] in ends or len(answer.tokens) == answer.end:
        answer.finish()
    elif answer.masks:
        answer.masks.follow(tokens[0])
    return True


def stepper_for(slots: Slots, members: list[Member]) -> "Stepper":
    if len(members) == 1 and not members[0].answer.steering:
        return SoloStepper(slots, members)
    return BatchStepper(slots, members)


class Stepper(ABC):
    """Its members are fixed: row `i` of the batch is member `i`. To change them, drain it and make another."""

    def __init__(self, slots: Slots, members: list[Member]) -> None:
        self.members = members
        self._slots = slots
        self._positions = [len(answer.tokens) - 1 for _, answer in members]  # of the first step
        self._reaches = [slot.sequence.reach for slot, _ in members]  # before it
        self._max_steps = min(answer.end - len(answer.tokens) for _, answer in members)
        self._forwarded = 0  # steps whose forward pass has been submitted
        self._sampled = 0  # steps whose sampling has been submitted too
        self.received = 0  # steps whose tokens have come back
        self._first_received_at = 0.0
        self._left_behind: set[Answer] = set()  # whose rows still run, though nothing that they give is kept
        self.waited = 0.0  # seconds, for the latest tokens
        self._reads: deque[Readback] = deque()
        self.single_steps = 0  # so many at first have no others queued behind them
        write_step(slots, members)

    @property
    def queued(self) -> int:
        return self._forwarded - self.received

    async def advance(self) -> None:
        """Tops up the queue, and hands over the tokens of its oldest submit. No member may be awaiting a mask."""
        self._fill_queue()
        for (slot, _), position in zip(self.members, self._positions, strict=True):
            slot.sequence.reached(position + self._forwarded)
        await self._receive()

    async def drain(self) -> None:
        if self._sampled < self._forwarded:
            self._leave_the_late()
        try:
            while self.received < self._forwarded and any(self._is_live(answer) for _, answer in self.members):
                if not self._reads:
                    self._queue(1)
                await self._receive()
        except BaseException:  # the device is now ahead of the answers, so each must be admitted afresh
            for slot, _ in self.members:
                slot.owner = None
            raise

    @abstractmethod
    def _fill_queue(self) -> None: ...

    @abstractmethod
    def _queue(self, steps: int) -> None:
        """Submits that many steps, and the reads of their tokens."""

    def _is_live(self, answer: Answer) -> bool:
        return not answer.finished and answer not in self._left_behind

    def _leave_the_late(self) -> None:
        """Their forward pass has run with no mask to sample it by, so they must be admitted afresh."""
        for slot, answer in self.members:
            if answer.masks and answer.awaits_mask:
                self._left_behind.add(answer)
                answer.masks.was_late, slot.owner = True, None

    def _lead(self) -> int:
        """How many steps to keep queued. It grows from 1, so that the first token waits for no others."""
        if self.received <= self.single_steps or not self._slots.device.caps.runs_ahead:
            return 1
        rate = (self.received - 1) / max(time.perf_counter() - self._first_received_at, 1e-6)
        return min(MAX_LEAD_STEPS, 2 + min(self.received - self.single_steps, int(rate * LEAD_SECONDS)))

    def _queue_up_to(self, lead: int, steps_a_submit: int) -> None:
        while self._sampled < self._max_steps and self._sampled - self.received + steps_a_submit <= lead:
            self._queue(min(steps_a_submit, self._max_steps - self._sampled))

    async def _receive(self) -> None:
        started = time.perf_counter()
        results = await self._reads.popleft().by_row(len(self.members))
        self.waited = time.perf_counter() - started
        self.received += len(results[0][0])
        self._first_received_at = self._first_received_at or time.perf_counter()
        for member, reach, (tokens, scores) in zip(self.members, self._reaches, results, strict=True):
            slot, answer = member
            if self._is_live(answer) and deliver(self._slots, member, tokens, scores):
                slot.sequence.tokens += member.unread[:-1]
                if answer.finished:  # by itself, so the steps that are still queued change nothing
                    slot.sequence.reach = max(reach, len(answer.tokens) - 1)


class SoloStepper(Stepper):
    """One answer with no steering. Nothing comes between its steps, so one submit takes several."""

    def start_with_prompt(self) -> None:
        """Makes the first step's logits in the same pass as the rest of a short prompt."""
        ((slot, answer),) = self.members
        self._slots.prefill_logits(slot, answer.tokens)
        self._slots.submit("pick", 1, 0)
        self._read_tokens(1)

    def _fill_queue(self) -> None:
        lead = self._lead()
        self._queue_up_to(lead, max(1, lead // SUBMITS_IN_LEAD))

    def _queue(self, steps: int) -> None:
        """The entry follows from the position alone, so that rounding does not depend on how steps were batched."""
        slots, position = self._slots, self._positions[0] + self._sampled
        shallow = min(steps, max(0, DEEP_POSITION - position))
        for first, repeat in ((position, shallow), (position + shallow, steps - shallow)):
            if repeat:
                slots.submit("decode", 1, first, repeat)
        self._read_tokens(steps)

    def _read_tokens(self, steps: int) -> None:
        first_token = self.members[0].slot.first_cell + self._positions[0] + self._sampled + 1
        self._reads.append(Readback(self._slots.read("history", 4 * first_token, 4 * steps)))
        self._forwarded = self._sampled = self._sampled + steps


class BatchStepper(Stepper):
    """Several answers, or one with steering. A step is a forward pass, and then `steer`."""

    def __init__(self, slots: Slots, members: list[Member]) -> None:
        super().__init__(slots, members)
        self._masked = any(answer.masks for _, answer in members)
        # A mask needs the token before it, but logits do not. So they go first, unless a mask is likely to be late.
        self._runs_ahead = self._masked and not any(answer.masks and answer.masks.was_late for _, answer in members)

    def _fill_queue(self) -> None:
        self._queue_up_to(1 if self._masked else self._lead(), 1)
        if self._runs_ahead and self.single_steps < self._forwarded < self._max_steps:
            self._queue_forward()

    def _queue(self, steps: int) -> None:
        for _ in range(steps):
            if self._forwarded == self._sampled:
                self._queue_forward()
            self._reads.append(queue_steering(self._slots, self.members, self._left_behind))
            self._sampled += 1

    def _queue_forward(self) -> None:
        slots, rows = self._slots, len(self.members)
        forward = "forward" if rows == 1 else "forward_many"
        slots.submit(forward, rows, max(self._positions) + self._forwarded)
        self._forwarded += 1

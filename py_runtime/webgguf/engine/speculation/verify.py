"""One pass over the answers' drafts. Each token is sampled as a plain step would, so the output does not change."""

import time
from array import array
from dataclasses import dataclass
from itertools import takewhile

from webgguf.engine.slots import Slots
from webgguf.engine.speculation.costs import Costs
from webgguf.engine.speculation.drafters import Drafter, choose_rows
from webgguf.engine.speculation.plan import Order
from webgguf.engine.steppers import Member, deliver, queue_steering, write_step
from webgguf.step import Row


def is_recurrent(slots: Slots) -> bool:
    """Its state cannot forget a rejected token, so it goes back to a checkpoint from before the pass."""
    return "checkpoint" in slots.program.entries


@dataclass
class Run:
    """A member's rows in the pass."""

    member: Member
    drafter: Drafter | None
    draft: list[int]
    rows: int
    row: int  # whose logits give the token after the answer's last
    accepted: int = 0
    open: bool = True  # it has logits that are right and not yet sampled


class Verifier:
    """It steps as a `Stepper` does, but only until its pass is used up.

    Plain answers have all their rows sampled at once. A mask or a count of tokens follows from the token before, so
    with any steering the rows are sampled in rounds, one of each member at a time.
    """

    def __init__(self, slots: Slots, members: list[Member], orders: list[Order], costs: Costs) -> None:
        self.members = members
        self.waited = 0.0
        self._slots, self._orders, self._costs = slots, orders, costs
        self._runs: list[Run] = []
        self._started = 0.0

    @property
    def used_up(self) -> bool:
        return bool(self._runs) and not self._open_runs()

    @property
    def accepted(self) -> int:
        return sum(run.accepted for run in self._runs)

    async def advance(self) -> None:
        if not self._runs:
            self._forward([await self._draft(*each) for each in zip(self.members, self._orders, strict=True)])
        started = time.perf_counter()
        if any(answer.steering for _, answer in self.members):
            await self._sample_round()
        else:
            await self._sample_all()
        self.waited = time.perf_counter() - started
        if self.used_up:
            self._costs.record_pass(sum(len(run.draft) for run in self._runs), time.perf_counter() - self._started)

    async def drain(self) -> None:
        """Rows that were not reached count as rejected."""
        for run in self._runs:
            sequence = run.member.slot.sequence
            if is_recurrent(self._slots) and sequence.reach > len(sequence.tokens):
                self._slots.submit_for(run.member.slot, "roll_back")  # the next pass reads the accepted tokens again
                sequence.reach = len(sequence.tokens)
            for drafter in run.member.answer.drafters:
                drafted = len(run.draft) if drafter is run.drafter else 0
                drafter.learn(run.member, drafted, run.accepted, run.row + run.accepted)

    async def _draft(self, member: Member, order: Order) -> list[int]:
        """An end token needs no row, and a smaller model may give ids that this one lacks."""
        if not order.drafter:
            return []
        started = time.perf_counter()
        draft = await order.drafter.draft(member, order.length)
        if draft and order.drafter.pace:
            order.drafter.pace.record(time.perf_counter() - started, len(draft))
        ends, vocabulary = self._slots.limits.end_ids, self._slots.info.vocabulary
        return [*takewhile(lambda token: 0 <= token < vocabulary and token not in ends, draft)]

    def _forward(self, drafts: list[list[int]]) -> None:
        slots, rows, self._started = self._slots, list[Row](), time.perf_counter()
        for member, order, draft in zip(self.members, self._orders, drafts, strict=True):
            (slot, answer), tokens = member, member.unread + draft
            first = len(slot.sequence.tokens)
            rows += [slot.row(token, position) for position, token in enumerate(tokens, first)]
            self._runs.append(Run(member, order.drafter, draft, len(tokens), len(rows) - len(draft) - 1))
            slots.write_history(slot, first, tokens)
            slot.sequence.reached(first + len(tokens))
            answer.drafted += len(draft)
        slots.write_rows(rows)
        if is_recurrent(slots):
            slots.submit("checkpoint", 1, 0)
        slots.submit("verify", len(rows), max(row.position for row in rows))

    async def _sample_all(self) -> None:
        slots, runs = self._slots, self._runs
        rows = sum(run.rows for run in runs)
        slots.write("verified_settings", 0, b"".join(run.member.answer.sampling.pack() * run.rows for run in runs))
        slots.submit("pick_verified", rows, 0)
        picked = array("i", await slots.read("verified_tokens", 0, 4 * rows)).tolist()
        for run in self._open_runs():
            own = picked[run.row : run.row + len(run.draft) + 1]
            right = next((i for i, token in enumerate(run.draft) if token != own[i]), len(run.draft))
            slot, answer = run.member
            self._accept(run, own[: right + 1], [])
            slots.write_history(slot, len(answer.tokens) - 1, answer.tokens[-1:])

    async def _sample_round(self) -> None:
        slots, runs = self._slots, self._open_runs()
        members = [run.member for run in runs]
        if not members:
            return
        write_step(slots, members)
        choose_rows(slots, [run.row + run.accepted for run in runs])
        slots.submit("choose_logits", len(runs), 0)
        for run, (tokens, scores) in zip(runs, await queue_steering(slots, members).by_row(len(runs)), strict=True):
            if not run.member.answer.finished:
                self._accept(run, tokens, scores)

    def _accept(self, run: Run, tokens: list[int], scores: list[float]) -> None:
        """All but the last of these are known to be the draft's."""
        slot, answer = run.member
        run.accepted += len(tokens) - 1
        run.open = run.draft[run.accepted : run.accepted + 1] == tokens[-1:]
        run.accepted += run.open
        answer.accepted += len(tokens) - 1 + run.open
        if not deliver(self._slots, run.member, tokens, scores):
            return
        if not is_recurrent(self._slots) or slot.sequence.reach == len(answer.tokens) - 1:
            slot.sequence.tokens += run.member.unread[:-1]

    def _open_runs(self) -> list[Run]:
        return [run for run in self._runs if run.open and not run.member.answer.finished]

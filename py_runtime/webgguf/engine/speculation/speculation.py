"""Chooses, before each step, between the queue of plain steps and a pass over drafts."""

import time
from collections import defaultdict
from typing import NamedTuple

from webgguf.engine.slots import Slots
from webgguf.engine.speculation.costs import Costs, Pace, first_guess
from webgguf.engine.speculation.drafters import DraftBlock, DraftEngine, Drafter, Forced, SmallerModel
from webgguf.engine.speculation.lookup import Lookup
from webgguf.engine.speculation.plan import Order, plan_drafts
from webgguf.engine.speculation.verify import Verifier, is_recurrent
from webgguf.engine.steppers import Member, Stepper, stepper_for
from webgguf.step import VERIFY_ROWS

ALERT_STEPS = 6  # after drafts have paid, so many plain steps go singly, since drafts will probably soon pay again
FEWEST_TIMED = 4  # steps in one sample of their time


class Mark(NamedTuple):
    stepper: Stepper
    steps: int
    time: float


class Speculation:
    def __init__(self, slots: Slots) -> None:
        self.enabled = "verify" in slots.program.entries
        self.smaller: DraftEngine | None = None
        self._slots = slots
        self._costs: dict[int, Costs] = defaultdict(lambda: Costs(first_guess(slots.device.caps)))  # by members
        self._model_pace = Pace(warm=False)
        self._alert = 0
        self._mark: Mark | None = None

    def drafters(self) -> list[Drafter]:
        """For a new answer."""
        if not self.enabled:
            return []
        drafters = [Lookup(), Forced()]
        if self.smaller:
            drafters.append(SmallerModel(self.smaller, self._model_pace))
        elif "draft" in self._slots.program.entries:
            drafters.append(DraftBlock(self._slots, self._model_pace))
        return drafters

    def stepper_for(self, members: list[Member]) -> Stepper | Verifier:
        orders = self._plan(members)
        behind = [member for member in members if len(member.unread) > 1]
        if behind and not orders:  # its state was rolled back, and a plain step takes only one token
            members, orders = behind[:1], [Order()]
        if orders:
            return Verifier(self._slots, members, orders, self._costs[len(members)])
        stepper = stepper_for(self._slots, members)
        stepper.single_steps = self._alert
        return stepper

    def ends(self, stepper: Stepper | Verifier) -> bool:
        """Whether it should now give way to another. This is asked after each of its advances."""
        if isinstance(stepper, Verifier):
            self._alert = ALERT_STEPS if stepper.accepted > 1 else 0
            return stepper.used_up
        self._alert = 0
        self._time(stepper)
        return bool(self._plan(stepper.members, after=stepper.queued))

    def _plan(self, members: list[Member], after: int = 0) -> list[Order] | None:
        most = 1 if is_recurrent(self._slots) else VERIFY_ROWS // 2  # a recurrent layer takes one sequence's run
        if not self.enabled or len(members) > most:
            return None
        return plan_drafts(members, self._costs[len(members)], after)

    def _time(self, stepper: Stepper) -> None:
        """Tokens come back in bursts, so a sample is as long as the queue. Single steps would count the readback."""
        now, costs = Mark(stepper, stepper.received, time.perf_counter()), self._costs[len(stepper.members)]
        if not self._mark or self._mark.stepper is not stepper or now.steps <= stepper.single_steps:
            self._mark = now
        elif (steps := now.steps - self._mark.steps) >= max(FEWEST_TIMED, stepper.queued if costs.step.seconds else 0):
            costs.record_steps(now.time - self._mark.time, steps)
            self._model_pace.fade(steps)
            self._mark = now

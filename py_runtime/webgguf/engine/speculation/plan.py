"""Which drafts are worth their time."""

from typing import NamedTuple

from webgguf.engine.speculation.costs import Costs
from webgguf.engine.speculation.drafters import Drafter
from webgguf.engine.steppers import Member
from webgguf.step import VERIFY_ROWS

LEAST_SPEEDUP = 1.1  # that is expected of a pass; this covers starting the queue of plain steps again
REFINEMENTS = 3


class Order(NamedTuple):
    """The draft that a member is to get."""

    drafter: Drafter | None = None
    length: int = 0
    tokens: float = 0.0  # that are likely to be accepted
    seconds: float = 0.0  # of drafting and verifying it


def plan_drafts(members: list[Member], costs: Costs, after: int = 0) -> list[Order] | None:
    """The orders that make the most tokens a second, once `after` queued steps have run; None for plain steps.

    A drafted token pays if its chance, times the time that a token takes overall, is more than its cost.
    That time falls as drafts pay, so the choice is made again with the new one.
    """
    if not costs.step.seconds:
        return None
    line, best = costs.verify(), None
    room = (VERIFY_ROWS - sum(len(member.unread) for member in members)) // len(members)
    offers = [_offers(member, after, room, line.per_draft) for member in members]
    step_seconds = min(costs.step.seconds, line.base)  # which may be from long ago, and a longer context
    token_seconds = step_seconds / len(members) / LEAST_SPEEDUP
    for _ in range(REFINEMENTS):
        orders = [max(own, key=lambda order: order.tokens * token_seconds - order.seconds) for own in offers]
        seconds = line.base + sum(order.seconds for order in orders)
        tokens = len(members) + sum(order.tokens for order in orders)
        if seconds >= tokens * token_seconds:
            break
        best, token_seconds = orders, seconds / tokens
    return best


def _offers(member: Member, after: int, room: int, verify_seconds: float) -> list[Order]:
    answer, offers = member.answer, [Order()]
    most = min(room, answer.end - len(answer.tokens) - after - 1)
    for drafter in answer.drafters if most > 0 else ():
        seconds, tokens = verify_seconds + (drafter.pace.seconds if drafter.pace else 0), 0.0
        for length, chance in enumerate(drafter.chances(member, after, most), 1):
            tokens += chance
            offers.append(Order(drafter, length, tokens, length * seconds))
    return offers

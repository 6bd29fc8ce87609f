"""What lookup drafts, and when drafts are worth a pass. Times are given, and no clock is read."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webgguf.engine import Sampling
from webgguf.engine.answer import Answer
from webgguf.engine.sequence import Sequence
from webgguf.engine.slots import Slot
from webgguf.engine.speculation.costs import Costs, Line, Pace, first_guess
from webgguf.engine.speculation.drafters import SmallerModel
from webgguf.engine.speculation.lookup import LONGEST_MATCH, Lookup
from webgguf.engine.speculation.plan import plan_drafts
from webgguf.engine.steppers import Member
from webgguf.program import CORE_CAPS, Caps
from webgguf.step import VERIFY_ROWS

DOCUMENT = random.Random(0).sample(range(1000), 300)


def member_with(prompt, made=(), drafter=None):
    answer = Answer([*prompt], len(prompt), 10_000, Sampling(), None, None, [drafter or Lookup()])
    member = Member(Slot(0, 0, Sequence(0)), answer)
    for token in made:
        answer.tokens.append(token)
        answer.drafters[0].chances(member, 0, 1)
    member.slot.sequence.tokens = answer.tokens[:-1]
    return member


def drafted(member, count):
    (drafter,) = member.answer.drafters
    return asyncio.run(drafter.draft(member, count)) if drafter.chances(member, 0, count) else []


def costs_of(caps=CORE_CAPS, passes=None):
    """A step takes a second."""
    costs = Costs(first_guess(caps))
    costs.record_steps(8, 8)
    for drafts in [0, 3, 15, 7] * 10 if passes else ():
        costs.record_pass(drafts, passes.at(drafts))
    return costs


def lengths(members, costs, after=0):
    return [order.length for order in plan_drafts(members, costs, after) or ()]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60))
def test_lookup_drafts_what_followed_the_longest_earlier_match(tokens):
    def matched(end):
        pairs = zip(reversed(tokens[:end]), reversed(tokens), strict=False)
        return min(LONGEST_MATCH, next((i for i, (a, b) in enumerate(pairs) if a != b), end))

    longest = max(map(matched, range(len(tokens))))
    followers = {tokens[end] for end in range(len(tokens)) if longest and matched(end) == longest}
    draft = drafted(member_with(tokens), 1)
    assert draft[0] in followers if followers else not draft


def test_a_copy_goes_on_after_an_edit_from_where_it_stopped():
    prompt = [*DOCUMENT, DOCUMENT[42], 7]  # a later match, which is not the one
    assert drafted(member_with(prompt, [*DOCUMENT[:40], 1001, DOCUMENT[42]]), 5) == DOCUMENT[43:48]


def test_a_loop_is_drafted_past_its_end_whatever_its_ids():
    assert drafted(member_with([5, 0xD800, 2_000_000] * 3), 7) == ([5, 0xD800, 2_000_000] * 3)[:7]


def test_a_long_copy_gets_a_long_draft_and_prose_none():
    assert lengths([member_with(DOCUMENT, DOCUMENT[:80])], costs_of()) == [VERIFY_ROWS - 1]
    prose = random.Random(1).choices(DOCUMENT, k=200)
    assert not any(lengths([member_with(DOCUMENT, prose[:count])], costs_of()) for count in range(20, 200, 7))


def test_members_share_the_rows_and_only_those_that_copy_draft():
    members = [member_with(DOCUMENT, DOCUMENT[:80]), member_with(DOCUMENT, [1001])]
    assert lengths(members, costs_of(Caps("gpu"))) == [VERIFY_ROWS // 2 - 1, 0]


def test_dearer_rows_make_drafts_shorter_and_then_end_them():
    copying = [member_with(DOCUMENT, DOCUMENT[:12])]
    cheap, dear, useless = (lengths(copying, costs_of(passes=Line(1, cost))) for cost in (0.02, 0.5, 1))
    assert cheap > dear > useless == []
    assert not lengths(copying, costs_of(Caps("software", software=True)))


def test_a_slow_readback_ends_drafts_until_it_is_forgotten():
    copying, costs = [member_with(DOCUMENT, DOCUMENT[:80])], costs_of(Caps("gpu"), passes=Line(30, 0))
    assert not lengths(copying, costs)
    costs.record_steps(2000, 2000)
    assert lengths(copying, costs)


def test_one_pass_that_met_a_compiler_does_not():
    costs = costs_of(Caps("gpu"))
    costs.record_pass(15, 500)
    assert lengths([member_with(DOCUMENT, DOCUMENT[:80])], costs)


def test_a_short_match_will_be_over_before_a_long_queue_is():
    member, costs = member_with(DOCUMENT, DOCUMENT[:4]), costs_of(Caps("gpu"))
    assert lengths([member], costs) and not lengths([member], costs, after=32)


@pytest.mark.parametrize("fault", ["wrong", "slow"])
def test_a_smaller_model_is_given_up_and_later_tried_again(fault):
    pace = Pace(warm=True)
    pace.record(0.1 if fault == "wrong" else 0.9, 1)
    drafter = SmallerModel(None, pace)
    member, costs = member_with([1, 2], drafter=drafter), costs_of()
    for _ in range(12 if fault == "wrong" else 0):
        drafter.learn(member, drafted=3, accepted=0, last_row=0)
    assert not lengths([member], costs)
    member.answer.tokens += range(500)
    member.slot.sequence.tokens = member.answer.tokens[:-1]
    pace.fade(500)
    assert lengths([member], costs)

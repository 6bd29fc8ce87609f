"""The bookkeeping of rings and their checkpoint, against a ring that is simulated cell by cell."""

from hypothesis import given
from hypothesis import strategies as st

from webgguf.engine.sequence import Sequence

WINDOW = 3
turns = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9), st.booleans(), st.integers(0, 6)), max_size=12)


@given(st.integers(1, 5), turns)
def test_the_window_before_a_cut_is_always_intact(rewind, turns):
    sequence, ring, saved, fresh = Sequence(rewind), {}, {}, iter(range(1000))

    def take_in(position, token):
        ring[position % (WINDOW + rewind)] = token

    for back, added, save, overshoot in turns:
        wanted = sequence.tokens[: max(0, len(sequence.tokens) - back)] + [next(fresh) for _ in range(added)]
        ring = {"reset": {}, "restore": dict(saved), None: ring}[sequence.cut_to(wanted)]
        kept = len(sequence.tokens)
        assert sequence.tokens == wanted[:kept]
        assert all(ring[at % (WINDOW + rewind)] == wanted[at] for at in range(max(0, kept - WINDOW), kept))

        for position in range(kept, len(wanted)):
            take_in(position, wanted[position])
        sequence.extend(wanted[kept:])
        if save:
            saved = dict(ring)
            sequence.save()
        for position in range(len(wanted), len(wanted) + overshoot):
            take_in(position, next(fresh))
        sequence.reached(len(wanted) + overshoot)

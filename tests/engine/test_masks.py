"""Masks that are late or cost too much, and work that is given up. Events set the order of things, and no clock."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

import webgguf
from tests.support.variants import variant
from webgguf import chores
from webgguf.api import runner
from webgguf.engine import Sampling, Steering, masks
from webgguf.grammar import Gbnf, compose

GREEDY = Sampling(stop_at_end=False)
LETTERS = Steering(grammar=compose(Gbnf("root ::= [a-z]{200}")))
GIVE_UP_SECONDS = 60  # only so that a fault fails and does not hang


class Gated:
    """A real matcher, some of whose masks wait until they are let through."""

    def __init__(self, engine, late):
        self._make, engine._matcher = engine._matcher, self._start
        self._late, self._made = late, 0
        self.reached, self.gate = threading.Semaphore(0), threading.Semaphore(0)

    async def _start(self, grammar):
        self._matcher = await self._make(grammar)
        return self

    def accept(self, token):
        self._matcher.accept(token)

    def forced_tokens(self):
        return self._matcher.forced_tokens()

    def mask(self):
        self._made += 1
        if self._made in self._late:
            self.reached.release()
            assert self.gate.acquire(timeout=GIVE_UP_SECONDS)
        return self._matcher.mask()


@contextmanager
def engine_of(name="llama"):
    with webgguf.load(variant(name).file, "cpu", 128, "f32", threads=1, parallel=2) as model:
        yield model._engine


async def tokens(engine, prompt, steering=None):
    return [token async for step in engine.generate(prompt, 12, GREEDY, steering) for token in step.tokens]


@pytest.mark.parametrize("name", ["llama", "qwen35"])  # recurrent state cannot take a token twice
@pytest.mark.parametrize("late", [(1,), (4, 5, 9)])
def test_others_step_while_a_mask_is_late_and_no_answer_changes(name, late):
    async def run(engine):
        held, plain = await tokens(engine, [5, 6, 7], LETTERS), await tokens(engine, [8, 9])
        gated = Gated(engine, late)
        company = engine.generate([3], 100, GREEDY)  # an answer that is alone makes cheap masks on the loop
        await anext(company)
        slow = asyncio.create_task(tokens(engine, [5, 6, 7], LETTERS))
        for _ in late:
            assert await asyncio.to_thread(gated.reached.acquire, timeout=GIVE_UP_SECONDS)
            assert await tokens(engine, [8, 9]) == plain
            assert not slow.done()
            gated.gate.release()
        assert await slow == held
        await company.aclose()

    with engine_of(name) as engine:
        runner.wait(run(engine))


@pytest.mark.parametrize("has_threads", [True, False])
def test_masks_past_their_allowance_fail_only_their_answer(monkeypatch, has_threads):
    async def run(engine):
        plain, held = await tokens(engine, [8, 9]), await tokens(engine, [5], LETTERS)
        monkeypatch.setattr(chores, "HAS_THREADS", has_threads)
        monkeypatch.setattr(masks, "PATIENCE_SECONDS", 0)  # every mask is late
        assert await asyncio.gather(tokens(engine, [5], LETTERS), tokens(engine, [8, 9])) == [held, plain]
        monkeypatch.setattr(masks, "ALLOWANCE_SECONDS", 3.5)
        monkeypatch.setattr(masks, "SECONDS_A_TOKEN", -1)
        both = await asyncio.gather(tokens(engine, [5], LETTERS), tokens(engine, [8, 9]), return_exceptions=True)
        assert "grammar costs too much to follow" in str(both[0])
        assert both[1] == plain

    with engine_of() as engine:
        runner.wait(run(engine))


def test_closing_ends_an_answer_that_runs_and_one_whose_grammar_is_compiling():
    async def run(engine):
        compiled, make = asyncio.Event(), engine._matcher
        matcher = await make(LETTERS.grammar)

        async def when_compiled(grammar):
            await compiled.wait()
            return matcher

        engine._matcher = when_compiled
        starting = asyncio.create_task(tokens(engine, [5], LETTERS))
        running = engine.generate([8, 9], 100, GREEDY)
        await anext(running)
        compiled.set()  # so that it resumes before the cancelled loop has ended
        engine.close()
        with pytest.raises(webgguf.Error, match="the model is closed"):
            await asyncio.wait_for(starting, GIVE_UP_SECONDS)
        with pytest.raises(webgguf.Error, match="the model is closed"):
            _ = [step async for step in running]

    with engine_of() as engine:
        runner.wait(run(engine))


def test_a_cancelled_chore_stops_in_mid_grammar_before_the_cancel_returns():
    begun, ends = threading.Event(), []

    def work():
        begun.set()
        try:
            for _ in range(100_000):
                compose(Gbnf("root ::= " + "[ab] [cd]? " * 5))
            ends.append("finished")
        except chores.Abandoned:
            ends.append("stopped")

    async def run():
        chore = asyncio.create_task(chores.aside(work))
        await asyncio.to_thread(begun.wait)
        assert await chores.aside(lambda: "a turn", long=True) == "a turn"
        chore.cancel()
        await asyncio.wait([chore])
        assert ends == ["stopped"]

    asyncio.run(run())

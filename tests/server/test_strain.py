"""Dropped requests, stalled uploads and a server that is told to stop."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

from tests.server.test_serve import ask, await_load, begin, saying, serving
from tests.support.puppet import Puppet
from tests.support.tiny import CHATML
from webgguf import hosting
from webgguf.api import options
from webgguf.chores import Abandoned, give_way
from webgguf.grammar import compose, llguidance
from webgguf.grammar.notation import lark
from webgguf.server import bodies
from webgguf.server.app import create_app

YES = 'root ::= "yes"'


def test_a_request_is_prepared_once_for_all_its_answers(monkeypatch):
    made = []
    monkeypatch.setattr(options, "compose", lambda form, *more: made.append(form) or compose(form, *more))
    monkeypatch.setattr(llguidance, "lark", lambda rules: made.append("compiled") or lark(rules))
    with serving(Puppet(CHATML).says("yes")) as origin:
        choices = ask(origin, saying("Hi", grammar=YES, n=16))[1]["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["yes"] * 16
    assert [each for each in made if each] == [options.Gbnf(YES), "compiled"]


def test_a_dropped_request_is_given_up_and_is_load_until_then(monkeypatch):
    stopping, may_stop = threading.Event(), threading.Event()

    def endless(form, *more):
        try:
            while form and not may_stop.is_set():
                give_way()
        except Abandoned:
            stopping.set()
            may_stop.wait(60)
            raise
        return compose(form, *more)

    monkeypatch.setattr(options, "compose", endless)
    with serving(Puppet(CHATML).says("Hello")) as origin:
        try:
            dropped = begin(origin, saying("Hi", grammar=YES))
            await_load(origin, 0, 1)
            assert ask(origin, saying("Hi"))[0] == 200
            dropped.close()
            assert stopping.wait(60)
            await_load(origin, 0, 1)
        finally:
            may_stop.set()
        await_load(origin, 0, 0)


def test_a_body_that_stalls_is_dropped(monkeypatch):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.01)
    with serving(Puppet(CHATML).says("Hello")) as origin:
        stalled = begin(origin, b"{", **{"Content-Length": "100"})
        response = stalled.getresponse()
        assert (response.status, response.will_close) == (408, True)
        assert "did not arrive" in json.load(response)["error"]["message"]


def test_bodies_that_stall_share_a_limit_and_small_ones_still_pass(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_ARRIVING_BYTES", 300_000)
    large = saying("Hi", user="x" * 200_000)

    def comes_to(status):
        return any(ask(origin, large)[0] == status for _ in range(1000))

    with serving(Puppet(CHATML).says("Hello")) as origin:
        assert [ask(origin, large)[0] for _ in range(3)] == [200] * 3
        stalled = begin(origin, bytes(bodies.SMALL_BODY_BYTES), **{"Content-Length": "400000"})
        other = begin(origin, bytes(bodies.SMALL_BODY_BYTES), **{"Content-Length": "400000"})
        assert comes_to(429)
        assert ask(origin, saying("Hi"))[0] == 200
        stalled.close()
        other.close()
        assert comes_to(200)


def test_answers_that_outlast_the_grace_time_end_with_an_error():
    puppet = Puppet(CHATML)
    puppet.script = lambda prompt: chain(["Hello"], repeat(None))
    app = create_app(puppet.model, None, 4, loopback=True)
    server = hosting.create_server(app, 0, app.state.end_requests)
    with hosting.listen(None) as listener, ThreadPoolExecutor(1) as thread:
        origin = hosting.origin_of(listener)
        thread.submit(server.run, [listener])
        try:
            stream = begin(origin, saying("Hi", stream=True)).getresponse()
            queued = begin(origin, saying("Hi"))
            await_load(origin, 1, 1)
        finally:
            server.should_exit = True  # as its handler of SIGTERM does
        last = json.loads(stream.read().decode().rpartition("data: ")[2])
        assert last["error"]["message"] == "the server is stopping"
        assert queued.getresponse().status == 503
    assert puppet.inside == 0

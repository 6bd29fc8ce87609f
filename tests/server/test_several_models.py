"""Several models on one port, and the small routes."""

import asyncio
import gc
import json
import logging
import re
import subprocess
import sys
import time
import weakref
from collections import Counter
from contextlib import contextmanager
from itertools import chain, repeat

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import webgguf
from tests.server.test_serve import CHAT, ask, await_load, begin, client_of, saying, serving
from tests.support.puppet import END, Puppet
from tests.support.scripted import scripted_gguf
from tests.support.tiny import CHATML
from webgguf.cli import app
from webgguf.hosting import running
from webgguf.server.app import create_app
from webgguf.server.catalogue import name_and_source
from webgguf.server.guard import checked_origin
from webgguf.server.pool import Pool, Served


class Stage:
    """Models of size 1 that say their names, and note when they come and go."""

    def __init__(self, names, **limits):
        self.events, self.made, self.broken = [], weakref.WeakSet(), set()
        self.pool = Pool(
            [Served(name, 8192, 2, False, lambda name=name: self.open(name), 1) for name in names], **limits
        )

    def open(self, name):
        if name in self.broken:
            raise webgguf.DeviceError("it is too large")

        def script(prompt):
            yield from chain([name], repeat(None) if "forever" in prompt else [None])
            if "lose" in prompt:
                raise webgguf.DeviceError("the device was lost")
            yield END

        puppet = Puppet(CHATML, parallel=2)
        puppet.script = script
        puppet.close = lambda: self.events.append(f"-{name}{' in use' * puppet.inside}")
        self.events.append(f"+{name}")
        self.made.add(puppet)
        return puppet.model


def said(origin, model, text="Hi"):
    status, document = ask(origin, saying(text, model=model))
    return document["choices"][0]["message"]["content"] if status == 200 else status


def test_the_least_recently_used_makes_room_and_is_freed():
    stage = Stage("abc", room=2)
    with serving(stage.pool) as origin:
        assert stage.events == []
        assert [said(origin, name) for name in "abacab"] == [*"abacab"]
        cards = ask(origin, None, "/v1/models", "GET")[1]["data"]
        assert [(card["id"], card["loaded"]) for card in cards] == [("a", True), ("b", True), ("c", False)]
        for request in saying("Hi", model="d"), saying("Hi", model=["a"]), saying("Hi"):
            status, document = ask(origin, request)
            assert (status, document["error"]["code"]) == (404, "model_not_found")
            assert document["error"]["message"].endswith("has a, b, c")
    assert stage.events == ["+a", "+b", "-b", "+c", "-c", "+b"]
    gc.collect()
    assert len(stage.made) == 2


def test_a_model_never_goes_under_a_request_and_cannot_be_kept_for_ever():
    stage = Stage("ab", room=1)
    with serving(stage.pool) as origin:
        first = begin(origin, saying("forever", model="a"))
        await_load(origin, 1, 0)
        impatient = begin(origin, saying("Hi", model="b"))
        await_load(origin, 1, 1)
        impatient.close()
        await_load(origin, 1, 0)
        assert said(origin, "a") == "a"  # no one wants its room any more
        other = begin(origin, saying("Hi", model="b"))
        await_load(origin, 1, 1)
        later = begin(origin, saying("Hi", model="a"))  # a slot is free, but b asked first
        await_load(origin, 1, 2)
        assert stage.events == ["+a"]
        first.close()
        assert [each.getresponse().status for each in (other, later)] == [200, 200]
    assert stage.events == ["+a", "-a", "+b", "-b", "+a"]


def test_an_idle_model_goes_and_a_failure_is_not_final():
    stage = Stage("ab", idle_seconds=0.05)
    with serving(stage.pool) as origin:
        assert said(origin, "a") == "a"
        deadline = time.monotonic() + 60
        while stage.events != ["+a", "-a"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    stage = Stage("ab")
    with serving(stage.pool) as origin:
        stage.broken = {"b"}
        assert [said(origin, "b"), said(origin, "a", "lose"), said(origin, "a")] == [503, 503, "a"]
        stage.broken = set()
        assert (said(origin, "b"), ask(origin, None, "/health", "GET")[0]) == ("b", 200)
    assert stage.events == ["+a", "-a", "+a", "+b"]


@contextmanager
def command(*arguments):
    line = [sys.executable, "-m", "webgguf", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://[\d.:]+", process.stdout.readline())[0], process
        finally:
            process.terminate()


def test_64_clients_over_three_models_with_room_for_two(tmp_path):
    files = {name: scripted_gguf(tmp_path / f"{name}.gguf", [f"{name}!", " Yes."]) for name in ("red", "green", "blue")}
    flags = ["--backend", "cpu", "--threads", "1", "--parallel", "2", "--context", "128"]
    plan = json.loads(CliRunner().invoke(app, ["plan", str(files["red"]), *flags, "--memory=1GiB", "--json"]).stdout)
    memory = int(2.5 * plan["total_bytes"] * plan["memory_bytes"] / plan["budget_bytes"])
    outcomes = Counter()

    async def one(client, number):
        for turn in range(2):
            name = [*files][(number + turn) % 3]
            while True:
                try:
                    answer = await client.chat.completions.create(model=name, temperature=0, **saying("a secret"))
                    break
                except openai.RateLimitError as error:
                    assert ("queue of 16" in error.message, error.response.headers["Retry-After"]) == (True, "1")
                    outcomes[429] += 1
                    await asyncio.sleep(0.3)
            assert (answer.model, answer.choices[0].message.content) == (name, f"{name}! Yes.")
            outcomes[200] += 1

    async def crowd(origin):
        async with openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key="none", max_retries=0) as client:
            await asyncio.gather(*(one(client, number) for number in range(64)))

    named = [f"{name}={file}" for name, file in files.items()]
    with command(*named, *flags, "--memory", memory, "--queue", 16) as (origin, process):
        asyncio.run(crowd(origin))
        await_load(origin, 0, 0)
        assert said(origin, "red.gguf") == "red! Yes."
        process.terminate()
        log = process.stderr.read()
    assert outcomes[200] == 128 and outcomes[429]
    loaded, most = set(), 0
    for event, name in re.findall(r" (loaded|unloaded) (\w+)", log):
        loaded = loaded | {name} if event == "loaded" else loaded - {name}
        most = max(most, len(loaded))
    assert (most, "unloaded" in log, "secret" in log, "Traceback" in log) == (2, True, False, False)


def test_names_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=3.gguf").touch()
    for plain in "lr=3.gguf", "http://host.test/a=b.gguf", "./a=b.gguf", "owner/repo:Q4_0":
        assert name_and_source(plain) == (None, plain)
    assert name_and_source("gpt-4o:mini=http://host.test/m?a=b") == ("gpt-4o:mini", "http://host.test/m?a=b")


def test_tokens_metrics_and_the_log(caplog):
    model = Puppet(CHATML).says("Hello")
    with caplog.at_level(logging.INFO, "webgguf.server"), serving(model) as origin:
        ids = ask(origin, {"content": f"abé{END}"}, "/tokenize")[1]["tokens"]
        assert ids == model.tokenizer.encode(f"abé{END}", special=True)
        assert ask(origin, {"tokens": ids}, "/detokenize")[1] == {"content": f"abé{END}"}
        pieces = ask(origin, {"content": "abé", "with_pieces": True}, "/tokenize")[1]["tokens"]
        assert [each["piece"] for each in pieces] == ["ab", [0xC3], [0xA9]]
        assert [ask(origin, body, "/detokenize")[0] for body in ({"tokens": [10**6]}, {"tokens": "a"})] == [400, 400]
        assert client_of(origin).models.list().data[0].context_length == 8192

        usage = ask(origin, saying("a secret", model="secret"))[1]["usage"]
        assert [ask(origin, {"secret": 1}, path)[0] for path in (CHAT, "/secret?secret")] == [400, 404]
        await_load(origin, 0, 0)
        page = begin(origin, None, "/metrics", "GET").getresponse().read().decode()
    samples = {
        (each.name, *each.labels.values()): each.value
        for family in text_string_to_metric_families(page)
        for each in family.samples
    }
    assert samples["webgguf_completion_tokens_total", "puppet.gguf"] == usage["completion_tokens"] == 5
    assert samples["webgguf_requests_total", "puppet.gguf", CHAT, "200"] == 1
    assert len(caplog.messages) == 9
    assert re.fullmatch(
        rf"POST {CHAT} 200 \S+ model=puppet.gguf prompt_tokens=\d+ completion_tokens=5", caplog.messages[6]
    )
    assert "secret" not in caplog.text + page


def test_a_named_origin_needs_no_key():
    origins = [checked_origin("HTTP://localhost:5173/"), checked_origin("https://app.test:443")]
    with running(create_app(Puppet(CHATML).says("Hi"), None, 1, True, origins)) as origin:
        for page in "http://localhost:5173", "https://app.test":
            preflight = begin(origin, None, CHAT, "OPTIONS", Origin=page, **{"Access-Control-Request-Method": "POST"})
            for response in preflight.getresponse(), begin(origin, saying("Hi"), Origin=page).getresponse():
                assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, page)
        assert ask(origin, saying("Hi"), Origin="http://localhost:5174")[0] == 403
        assert ask(origin, saying("Hi"), Origin="https://app.test", Host="rebound.test")[0] == 403
    with pytest.raises(webgguf.Error, match="takes an origin"):
        checked_origin("localhost:5173")

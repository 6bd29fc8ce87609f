"""`webgguf serve`, as OpenAI's own clients and a crowd of impatient ones see it."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import chain, repeat
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import webgguf
from tests.support.edit_gguf import edited, tensor_of
from tests.support.puppet import END, Puppet
from tests.support.tiny import CHATML
from tests.support.tool_calls import QUESTION, TOOLS
from webgguf.hosting import running
from webgguf.server import app as server

CHAT, KEY = "/v1/chat/completions", "sesame"
CALLS = (
    '<tool_call>\n{"name": "weather", "arguments": {"city": "Tromsø"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
)


@contextmanager
def serving(model, key=None, queue=4):
    with running(server.create_app(model, key, queue, loopback=True)) as origin:
        yield origin


def client_of(origin, key=KEY):
    return openai.OpenAI(base_url=f"{origin}/v1", api_key=key, max_retries=0)


def begin(origin, body, path=CHAT, method="POST", **headers):
    connection = HTTPConnection(urlsplit(origin).netloc)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


def ask(origin, body=None, path=CHAT, method="POST", **headers):
    response = begin(origin, body, path, method, **headers).getresponse()
    return response.status, json.load(response)


def await_load(origin, running, waiting):
    deadline = time.monotonic() + 60
    while [(health := ask(origin, None, "/health", "GET")[1])["running"], health["waiting"]] != [running, waiting]:
        assert time.monotonic() < deadline, health
        time.sleep(0.01)


def saying(text, **more):
    return {"messages": [{"role": "user", "content": text}], **more}


@pytest.fixture(scope="module")
def agent(shared_dir):
    """Calls tools if it has any, and then reports on them."""

    def script(prompt):
        answer = "It is sunny." if "<tool_response>\nSun" in prompt else CALLS if "# Tools" in prompt else "Hello 🦙"
        return [f"<think>\nHm.\n</think>\n\n{answer}{END}"]

    puppet = Puppet((shared_dir / "cases/templates/Qwen-Qwen3-0.6B.jinja").read_text("utf-8"))
    puppet.script = script
    with serving(puppet.model, KEY) as puppet.origin:
        yield puppet


@pytest.fixture(scope="module")
def keyless():
    with serving(Puppet(CHATML).says("Hello")) as origin:
        yield origin


@pytest.mark.parametrize("stream", [False, True])
def test_the_python_client_calls_tools(agent, stream):
    def create(messages):
        completions, request = client_of(agent.origin).chat.completions, {"model": "any", "tools": TOOLS}
        if not stream:
            response = completions.with_raw_response.create(messages=messages, **request)
            return ChatCompletion.model_validate_json(response.text, strict=True)
        with completions.stream(messages=messages, stream_options={"include_usage": True}, **request) as events:
            for event in events:
                if event.type == "chunk":
                    ChatCompletionChunk.model_validate(event.chunk.to_dict(), strict=True)
            return events.get_final_completion()

    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *QUESTION]
    first = create(messages)
    message = first.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    assert calls == [("weather", {"city": "Tromsø"}), ("clock", {})]
    assert (message.reasoning_content, first.choices[0].finish_reason) == ("Hm.", "tool_calls")
    assert not message.content
    assert first.usage.prompt_tokens == len(agent.prompt_ids) < first.usage.total_tokens

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Sun"} for call in message.tool_calls]
    second = create([*messages, message, *results]).choices[0]
    assert (second.message.content, second.finish_reason) == ("It is sunny.", "stop")
    assert agent.prompt.startswith("<|im_start|>system\nBe brief.")
    assert f"<think>\nHm.\n</think>\n\n{CALLS}" in agent.prompt


def test_the_javascript_client(agent):
    command = ["node", Path(__file__).with_name("openai_client.mjs"), f"{agent.origin}/v1", KEY, json.dumps(TOOLS)]
    assert json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) == {
        "final": "It is sunny.",
        "asked": [{"city": "Tromsø"}, {}],
        "streamed": "Hello 🦙",
        "whole": "Hello 🦙",
        "text": "<think>",
        "models": ["puppet.gguf"],
        "refused": "BadRequestError",
    }


def test_template_variables_and_stops(agent):
    create = client_of(agent.origin).chat.completions.create
    for settings in {"reasoning_effort": "none"}, {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}:
        assert create(model="", messages=QUESTION, stop="llo", **settings).choices[0].message.content == "He"
        assert agent.prompt.endswith("</think>\n\n")


def test_the_command_answers_as_the_api_does(tiny_llama):
    with webgguf.load(tiny_llama, "numpy") as model:
        chats = [list(model.chat(QUESTION, seed=seed, max_tokens=6, top_k=9)) for seed in (5, 6)]
        texts = ["".join(p.text for p in model.complete(text, temperature=0, max_tokens=6)) for text in ("a", "b")]
    command = [sys.executable, "-m", "webgguf", "serve", tiny_llama, "--port", "0", "--backend", "numpy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"WEBGGUF_API_KEY": KEY}) as process:
        try:
            origin = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline().decode())[0]
            client = client_of(origin)
            settings = {"seed": 5, "n": 2, "max_completion_tokens": 6, "extra_body": {"top_k": 9}}
            chat = client.chat.completions.create(model="", messages=QUESTION, **settings)
            assert [choice.message.content for choice in chat.choices] == ["".join(p.text for p in c) for c in chats]
            assert (chat.usage.prompt_tokens, chat.usage.completion_tokens) == (chats[0][-1].usage.prompt_tokens, 12)
            chunks = list(
                client.completions.create(model="", prompt=["a", "b"], temperature=0, max_tokens=6, stream=True)
            )
            choices = [chunk.choices[0] for chunk in chunks]
            assert ["".join(choice.text for choice in choices if choice.index == index) for index in (0, 1)] == texts
            assert client.models.retrieve(tiny_llama.name).id == chat.model
            with pytest.raises(openai.AuthenticationError):
                client_of(origin, "wrong").models.list()
        finally:
            process.terminate()


def test_steering_and_structured_output(tiny_llama):
    class Answer(pydantic.BaseModel):
        sure: bool
        digit: int = pydantic.Field(ge=0, le=9)

    with webgguf.load(tiny_llama, "numpy", parallel=2) as model, serving(model) as origin:
        client, ids = client_of(origin), model.tokenizer.encode("Once", bos=model.tokenizer.add_bos)
        chat = partial(client.chat.completions.create, model="", messages=QUESTION, seed=0)
        assert (
            client.chat.completions.parse(model="", messages=QUESTION, response_format=Answer).choices[0].message.parsed
        )
        assert chat(response_format={"type": "json_object"}, max_tokens=2).choices[0].message.content[0] == "{"
        assert chat(response_format={"type": "json_object", "schema": '{"const": 7}'}).choices[0].message.content == "7"
        assert chat(extra_body={"grammar": 'root ::= "yes" | "no"'}).choices[0].message.content in ("yes", "no")

        [letter] = model.tokenizer.encode("z")
        biased = chat(logit_bias={letter: 100}, max_tokens=3, logprobs=True, top_logprobs=2).choices[0]
        assert biased.message.content == "zzz"
        assert [(one.token, one.bytes, len(one.top_logprobs)) for one in biased.logprobs.content] == [
            ("z", [122], 2)
        ] * 3
        with pytest.raises(openai.BadRequestError, match="logit_bias has the token id"):
            chat(logit_bias={10**6: 1}, stream=True)

        scores = client.completions.create(model="", prompt="Once", temperature=0, max_tokens=2, logprobs=1)
        scores, logits = scores.choices[0].logprobs, model.logits(ids)[-1]
        assert scores.token_logprobs[0] == pytest.approx(logits.max() - np.logaddexp.reduce(logits), abs=1e-3)
        assert scores.top_logprobs[0] == {scores.tokens[0]: pytest.approx(scores.token_logprobs[0])}
        assert scores.text_offset == [0, len(scores.tokens[0])]


def test_a_crowd_gets_from_shared_steps_what_each_would_get_alone(tiny_llama):
    prompts = [f"{number} " * (1 + number % 9) for number in range(64)]

    async def one(client, number):
        answer = client.completions.create(model="", prompt=prompts[number], temperature=0, max_tokens=24, stream=True)
        async with await answer as chunks:
            if number % 4 == 0:
                await anext(chunks)
                return None
            return "".join([chunk.choices[0].text async for chunk in chunks])

    async def crowd(origin):
        async with openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key="none", max_retries=0) as client:
            return await asyncio.gather(*(one(client, number) for number in range(64)))

    with webgguf.load(tiny_llama, "cpu", 128, "f32", threads=1, parallel=8) as model:
        alone = ["".join(piece.text for piece in model.complete(p, temperature=0, max_tokens=24)) for p in prompts]
        with serving(model, queue=56) as origin:
            answers = asyncio.run(crowd(origin))
            await_load(origin, 0, 0)
    assert len(set(alone)) > 32
    assert answers == [text if number % 4 else None for number, text in enumerate(alone)]


def test_a_damaged_model_is_the_servers_fault(tiny_llama, tmp_path):
    weights = tensor_of(tiny_llama, "blk.1.ffn_down.weight") * np.nan
    file = edited(tiny_llama, tmp_path / "nan.gguf", tensors={"blk.1.ffn_down.weight": weights})
    with webgguf.load(file, "numpy") as model, serving(model) as origin:
        status, document = ask(origin, saying("Hi"))
    assert (status, "NaN" in document["error"]["message"]) == (500, True)


def nested(depth):
    return '{"messages": ' + "[" * depth + "]" * depth + "}"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        (b"\xff\xff\xff", "not JSON"),
        ('{"temperature": NaN}', "it has NaN"),
        ("[]", "must be a JSON object"),
        ({}, "messages must be a list"),
        ({"messages": [{"role": "\ud800", "content": ""}]}, "the roles are"),
        (saying([{"type": "image_url", "image_url": {"url": "data:,"}}]), "image_url"),
        (saying("Hi", audio={}), "'audio' is not supported"),
        (saying("Hi", best_of=2), "'best_of' is supported only as 1"),
        (saying("Hi", reasoning_effort="high"), "reasoning_effort"),
        (saying("Hi", tools=[{"type": "web_search"}]), "tools[0] must be"),
        (saying("Hi", n=17), "n must be a whole number from 1 to 16"),
        (saying("Hi", top_logprobs=2), "needs logprobs"),
        (saying("Hi", temperature="hot", stream=True), "temperature must be"),
        (saying("Hi", stop=[""], stream=True), "each stop string"),
        (saying("Hi", stop=["a"] * 65), "limit of 64 strings"),
        (saying("Hi", response_format={"type": "yaml"}), "response_format must be"),
        (saying("word " * 800_000, stream=True), "more than 8,448 tokens, which leaves no room in a context of 8,192"),
        ({"messages": QUESTION * 9000}, "context of 8,192"),
        (saying("Hi", json_schema=json.loads('{"items": ' * 70 + "{}" + "}" * 70), stream=True), "limit of 64 levels"),
        (nested(200), "limit of 128 levels"),
        (nested(200_000), "limit of 128 levels"),
    ],
    ids=lambda value: str(value)[:30].encode("ascii", "replace").decode(),
)
def test_a_bad_request_is_a_400_that_names_the_cause(keyless, body, cause):
    status, document = ask(keyless, body)
    assert (status, document["error"]["type"]) == (400, "invalid_request_error")
    assert cause in document["error"]["message"]


def test_other_refusals_have_openais_shape(keyless):
    refusals = [
        (404, "/v1/moderations", ask(keyless, {}, "/v1/moderations")),
        (400, "cannot embed", ask(keyless, {"input": "a"}, "/v1/embeddings")),
        (405, "GET", ask(keyless, None, CHAT, "GET")),
        (413, "limit of 4 MiB", ask(keyless, None, **{"Content-Length": str(1 << 30)})),
        (413, "limit of 4 MiB", ask(keyless, repeat(bytes(1 << 20), 5))),
        (400, "more than 8,448 tokens", ask(keyless, {"prompt": "x" * 4_000_000}, "/v1/completions")),
        (403, "--api-key", ask(keyless, saying("Hi"), Origin="http://localhost:5173")),
        (403, "--api-key", ask(keyless, None, "/v1/models", "GET", Host="rebound.test:8080")),
    ]
    for expected, cause, (status, document) in refusals:
        assert (status, [*document["error"]]) == (expected, ["message", "type", "param", "code"])
        assert cause in document["error"]["message"]
    assert ask(keyless, saying("Hi", store=False, user="me", seed=-1, stop=None), Host="localhost:8080")[0] == 200


def test_with_a_key_any_page_and_host_may_ask(agent):
    page = {"Origin": "https://app.test", "Host": "llm.test"}
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert begin(agent.origin, None, CHAT, "OPTIONS", **page, **preflight).getresponse().status == 200
    response = begin(agent.origin, saying("Hi"), Authorization=f"Bearer {KEY}", **page).getresponse()
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, "*")
    assert ask(agent.origin, saying("Hi"), Authorization="Bearer sésame", **page)[0] == 401
    assert ask(agent.origin, None, "/health", "GET")[0] == 200


def test_a_lost_device_ends_a_stream_with_an_error_and_fails_the_health_check():
    def script(prompt):
        yield "Hello" * ("late" in prompt)
        raise webgguf.DeviceError("the device was lost")

    puppet = Puppet(CHATML)
    puppet.script = script
    with serving(puppet.model) as origin:
        stream = client_of(origin).chat.completions.create(model="", stream=True, **saying("late"))
        with pytest.raises(openai.APIError, match="the device was lost"):
            list(stream)
        assert ask(origin, saying("early", stream=True))[0] == ask(origin, None, "/health", "GET")[0] == 503


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_a_slot_or_a_place_in_the_queue(stream):
    puppet = Puppet(CHATML)
    puppet.script = lambda prompt: chain(["Hello"], repeat(None) if "forever" in prompt else [END])
    with serving(puppet.model, queue=1) as origin:
        first = begin(origin, saying("forever", stream=stream))
        await_load(origin, 1, 0)
        second = begin(origin, saying("forever", stream=stream))
        await_load(origin, 1, 1)
        with pytest.raises(openai.RateLimitError, match="queue of 1"):
            client_of(origin).chat.completions.create(model="", messages=QUESTION)
        second.close()
        await_load(origin, 1, 0)
        third = begin(origin, saying("Hi"))
        await_load(origin, 1, 1)
        first.close()
        assert json.load(third.getresponse())["choices"][0]["message"]["content"] == "Hello"
        assert (puppet.inside, puppet.most_inside) == (0, 1)


def test_a_client_that_stops_reading_holds_no_slot():
    puppet = Puppet(CHATML)
    puppet.says("x" * 200)._name = "m" * 100_000  # each chunk has it, so they soon fill the sockets' buffers
    with serving(puppet.model) as origin:
        stalled = begin(origin, saying("Hi", stream=True))
        stalled.sock.recv(1, socket.MSG_PEEK)
        assert ask(origin, saying("Hi"))[0] == 200
        await_load(origin, 0, 0)
        assert stalled.getresponse().read().endswith(b"data: [DONE]\n\n")


def test_64_clients_get_their_own_answers_or_a_429():
    def script(prompt):
        own = re.search(r"\[\d+\]", prompt)[0]
        return chain([own, None] * 8, repeat(None) if "leaving" in prompt else [END])

    async def one(client, number):
        own, stream, leaving = f"[{number}]", number % 4 > 0, number % 4 == 1
        while True:
            try:
                answer = await client.chat.completions.create(
                    model="", stream=stream, **saying(own + "leaving" * leaving)
                )
                break
            except openai.RateLimitError:
                refused.append(number)
                await asyncio.sleep(0.2)
        text = "" if stream else answer.choices[0].message.content
        if stream:
            async with answer:
                async for chunk in answer:
                    text += chunk.choices[0].delta.content or ""
                    if leaving and text == own:
                        break
        assert text == own * (1 if leaving else 8)

    async def crowd(origin):
        async with openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key="none", max_retries=0) as client:
            await asyncio.gather(*(one(client, number) for number in range(64)))

    puppet, refused = Puppet(CHATML, parallel=4), []
    puppet.script = script
    with serving(puppet.model, queue=16) as origin:
        asyncio.run(crowd(origin))
        await_load(origin, 0, 0)
    assert refused
    assert (puppet.inside, puppet.most_inside) == (0, 4)

"""Whole replies, pydantic classes, and the lenient mode."""

import asyncio
import re
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

import webgguf
from tests.support.puppet import END, Puppet
from tests.support.tiny import CHATML
from webgguf.grammar.lenient import loosened


class City(pydantic.BaseModel):
    name: str
    millions: int


class Invoice(pydantic.BaseModel):
    total: Decimal = pydantic.Field(max_digits=6, decimal_places=2)
    tags: set[str]
    file: Path


def test_a_reply_is_whole_and_parsed():
    puppet = Puppet(CHATML + "{# </think> #}")
    model = puppet.says('<think>Hm.</think>{"name": "Oslo", "millions": 1}')
    reply = model.ask("A city?", system="Be brief.", json_schema=City)
    assert (reply.parsed, reply.thinking, reply.finish_reason) == (City(name="Oslo", millions=1), "Hm.", "stop")
    assert reply.usage.prompt_tokens == len(puppet.prompt_ids)
    assert "system\nBe brief." in puppet.prompt
    assert model.ask("A city?", json_schema=City.model_json_schema()).parsed == {"name": "Oslo", "millions": 1}
    numbers = pydantic.TypeAdapter(tuple[int, int])
    assert asyncio.run(puppet.says("[1, 2]").aask("Two?", json_schema=numbers)).parsed == (1, 2)
    assert model.ask("Two?").parsed is None
    with pytest.raises(webgguf.Error, match=r"cut short.*'12'"):
        puppet.says("1234").ask("A number?", json_schema={"type": "integer"}, max_tokens=2)


def test_lenient_warns_and_checks_afterwards():
    puppet = Puppet(CHATML)
    model = puppet.says('{"total": "12.50", "tags": ["a"], "file": "a/b.pdf"}')
    with pytest.raises(webgguf.UnsupportedError, match="cannot be enforced"):
        model.ask("?", json_schema=Invoice)
    with pytest.warns(match="'uniqueItems' at #/properties/tags") as caught:
        parsed = model.ask("?", json_schema=Invoice, lenient=True).parsed
    assert parsed == Invoice(total=Decimal("12.50"), tags={"a"}, file=Path("a/b.pdf"))
    assert [each.filename for each in caught] == [__file__]

    even = {"type": "integer", "multipleOf": 2}
    with pytest.warns(match="multipleOf"):
        assert puppet.says("4").ask("?", json_schema=even, lenient=True).parsed == 4
        with pytest.raises(webgguf.Error, match="not a multiple of 2"):
            puppet.says("3").ask("?", json_schema=even, lenient=True)
        with pytest.raises(webgguf.Error, match="does not fit its schema"):
            puppet.says('{"total": "lots", "tags": [], "file": ""}').ask("?", json_schema=Invoice, lenient=True)
    assert even == {"type": "integer", "multipleOf": 2}


def test_only_what_cannot_be_enforced_goes():
    kept = {"pattern": "^a+$", "type": "string"}
    options = [{"type": "integer"}, {"type": "number"}]
    schema = {"properties": {"not": kept, "b": {"type": "string", "pattern": "(?=a)"}, "c": {"oneOf": options}}}
    assert loosened(schema)[0] == {"properties": {"not": kept, "b": {"type": "string"}, "c": {"anyOf": options}}}
    with pytest.raises(webgguf.UnsupportedError, match="nothing is fetched"):
        loosened({"$ref": "other.json"})


def test_ask_all_keeps_the_order_shares_steps_and_outlives_a_failure():
    puppet, heard = Puppet(CHATML, parallel=3, context=200), []
    puppet.script = lambda prompt: [*[None] * (9 - int(digit := re.search(r"\d", prompt)[0])), digit + END]
    prompts = ["0", [{"role": "user", "content": "1"}], "2" * 300, *"3456"]
    with pytest.warns(match=r"1 of 7 replies.*prompts\[2\]"):
        replies = puppet.model.ask_all(iter(prompts), json_schema={}, on_progress=lambda *told: heard.append(told))
    assert [reply.parsed for reply in replies] == [0, 1, None, 3, 4, 5, 6]
    assert "no room" in replies[2].error
    assert (puppet.most_inside, heard) == (3, [("Answering", done, 7) for done in range(8)])
    assert asyncio.run(puppet.model.aask_all([])) == []
    with pytest.raises(webgguf.Error, match=r"prompts\[1\], a prompt must be"):
        puppet.model.ask_all(["0", 7, "1"])
    assert puppet.inside == 0
    with pytest.raises(webgguf.Error, match="`ask` takes one"):
        puppet.model.ask_all("0")

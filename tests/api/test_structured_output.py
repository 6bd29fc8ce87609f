"""Answers under a schema or a grammar, from the API and the command."""

import asyncio
import json

import pytest
from jsonschema import validate

import webgguf
from tests.cli.test_cli import cli
from tests.support.schemas import SCHEMAS, record, string
from tests.support.variants import variant

ASK = [{"role": "user", "content": "Describe a person who lives in Paris, in JSON."}]
PERSON = record(
    name=string(maxLength=20),
    age={"type": "integer", "minimum": 1, "maximum": 120},
    pets={"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 2},
    code=string(pattern=r"^[A-Z]{2}\d{2}$"),
)
BOUNDED = ("enum", "optional", "allOf", "tagged oneOf", "numbers")


def text(pieces):
    pieces = list(pieces)
    assert pieces[-1].finish_reason == "stop"
    return "".join(piece.text for piece in pieces)


def test_random_weights_keep_to_their_own_schemas_side_by_side():
    jobs = [(schema, seed) for schema in [PERSON, *(SCHEMAS[each][0] for each in BOUNDED)] for seed in range(4)]

    async def answer(model, schema, seed):
        return text([piece async for piece in model.acomplete("Hi", json_schema=schema, seed=seed, temperature=1.5)])

    async def answers(model):
        return await asyncio.gather(*(answer(model, *job) for job in jobs))

    with webgguf.load(variant("llama").file, "cpu", threads=1, context=512, parallel=4) as model:
        for (schema, _), answered in zip(jobs, asyncio.run(answers(model)), strict=True):
            validate(json.loads(answered), schema)


def test_a_real_model(smollm):
    with webgguf.load(smollm("Q8_0"), "cpu", threads=1, context=512) as model:
        for seed in range(3):
            validate(json.loads(text(model.chat(ASK, json_schema=PERSON, seed=seed))), PERSON)
        capital = 'root ::= " " ("London" | "Paris" | "Rome")'
        assert text(model.complete("The capital of France is", grammar=capital, temperature=0)) == " Paris"
        assert text(model.chat(ASK, json_schema={"const": "a<|im_end|>b"})) == '"a<|im_end|>b"'
        with pytest.raises(webgguf.Error, match="not both"):
            model.chat(ASK, json_schema=PERSON, grammar=capital)


def test_run_reads_files_as_editors_save_them(tmp_path):
    run = "run", variant("llama").file, "Hi", "--backend", "cpu", "--threads", 1
    saved = tmp_path / "saved.txt"
    saved.write_bytes('{\r\n  "const": "é"\r\n}\r\n'.encode("utf-16"))
    assert cli(*run, "--json-schema", saved).stdout == '"é"\n'
    saved.write_bytes('# yes\r\nroot ::= "sí"\r\n'.encode("utf-8-sig"))
    assert cli(*run, "--grammar", saved).stdout == "sí\n"
    assert cli(*run, "--json-schema", saved, status=1).stderr.startswith("error: saved.txt is not JSON")

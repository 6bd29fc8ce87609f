"""Adapters through the command, the server and the Hub."""

import json

import openai
import pytest
from typer.testing import CliRunner

import webgguf
from tests.server.test_serve import client_of, serving
from tests.sources.conftest import server  # noqa: F401
from webgguf.cli import app

PROMPT = "Once upon a time"


def text_of(model, **options):
    return "".join(piece.text for piece in model.complete(PROMPT, max_tokens=8, temperature=0, **options))


@pytest.fixture(scope="module")
def expected(tuned):
    """test_adapters.py holds these to peft."""
    with webgguf.load(tuned.model, "cpu", lora=tuned.folders) as model:
        texts = {name: text_of(model, lora=name) for name in tuned.logits}
    assert len({*texts.values()}) == 3
    return texts


def test_run_applies_its_adapter(tuned, expected):
    def run(*flags):
        words = ["run", tuned.model, PROMPT, "--raw", "-n", 8, "--temperature", 0, "--backend", "cpu", "--json", *flags]
        return CliRunner().invoke(app, [*map(str, words)])

    poet = ["--lora", tuned.folders["poet"]]
    assert json.loads(run(*poet).stdout)["text"] == expected["poet"]
    assert json.loads(run(*poet, "--lora-scale", 0).stdout)["text"] == expected[None]
    assert "takes one adapter" in run(*poet, "--lora", f"clerk={tuned.folders['clerk']}").output


def test_a_request_to_the_server_picks_an_adapter(tuned, expected):
    with webgguf.load(tuned.model, "cpu", lora=tuned.folders) as model, serving(model) as running:

        def complete(lora):
            settings = {"max_tokens": 8, "temperature": 0, "extra_body": {"lora": lora}}
            return client_of(running).completions.create(model="any", prompt=PROMPT, **settings).choices[0].text

        assert {name: complete(name) for name in expected} == expected
        with pytest.raises(openai.BadRequestError, match="unknown adapter 'bard'"):
            complete("bard")


def test_a_peft_repo_is_fetched_by_its_name(tuned, expected, server):  # noqa: F811
    server.publish("owner/poet", {file.name: file.read_bytes() for file in tuned.folders["poet"].iterdir()})
    with webgguf.load(tuned.model, "cpu", lora="owner/poet") as model:
        assert text_of(model) == expected["poet"]

"""The short recipes, on real weights."""

import json
import runpy
import sys

import pytest

import webgguf
from tests.conftest import ROOT
from tests.server.test_serve import serving

pytestmark = pytest.mark.heavy


@pytest.fixture
def run(monkeypatch, capsys):
    def recipe(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "recipes" / name), run_name="__main__")
        return capsys.readouterr().out

    return recipe


def test_extract(run, smollm, tmp_path):
    (file := tmp_path / "people.txt").write_text("Maria is 34 years old.\nTom is 7 years old.\n")
    people = [json.loads(line) for line in run("extract.py", smollm("Q8_0"), file).splitlines()]
    assert people == [{"name": "Maria", "age": 34}, {"name": "Tom", "age": 7}]


def test_retrieve(run, smollm, tmp_path):
    notes = ["The cat is called Biscuit.", "Rent is due on the first.", "The car is blue.", "Tea is in the top drawer."]
    (file := tmp_path / "notes.txt").write_text("\n\n".join(notes))
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    assert "Biscuit" in run("retrieve.py", smollm("Q8_0"), encoder, file, "What is the name of the cat?")


def test_agent(run, smollm):
    with webgguf.load(smollm("Q8_0"), "cpu") as model, serving(model) as origin:
        result, answer = run("agent.py", f"{origin}/v1", "What is the weather in Oslo?").split("\n", 1)
    assert (result, "4 degrees" in answer) == ("[It is 4 degrees in Oslo.]", True), answer

"""What a release offered stays. Names may be added, but none may go, move or change its default."""

import inspect
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest

import webgguf
from tests.release.surface import PARTS, WEB, interface
from webgguf.engine.options import LoadOptions

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text("utf-8"))


@pytest.mark.parametrize("part", RELEASED)
def test_the_released_surface_stands(tiny_llama, part):
    present = dict(PARTS[part](tiny_llama))
    assert {name: present.get(name, "gone") for name in RELEASED[part]} == RELEASED[part]


def test_every_form_of_load_has_the_load_options(tiny_llama):
    defaults = {field.name: field.default for field in fields(LoadOptions)}
    for function in webgguf.load, webgguf.aload:
        parameters = inspect.signature(function).parameters
        assert {name: parameters[name].default for name in parameters.keys() - {"source", "progress"}} == defaults

    flags = dict(PARTS["commands"](tiny_llama))
    assert {name: flags[f"serve --{name.replace('_', '-')}"] for name in defaults} == defaults

    members = interface((WEB / "client/types.ts").read_text("utf-8"), "LoadOptions")
    in_javascript = {re.sub("[A-Z]", r"_\g<0>", name).lower() for name in members}
    of_the_page = {"cache", "hub", "on_warning", "on_progress", "signal"}
    assert in_javascript - of_the_page == defaults.keys() - {"device"}  # a browser chooses its own adapter

"""Tools on templates that have none, and a template that is given in place of the file's."""

import json

import jsonschema
import pytest

import webgguf
from tests.support.puppet import END, Puppet
from tests.support.tiny import CHATML
from tests.support.tool_calls import MARKERS, QUESTION, TOOLS

ARGUMENTS = {"city": 'L\'Haÿ 🦙, "old" town', "days": -3, "tags": ["a", "b c"]}
CALL = f"<tool_call>\n{json.dumps({'name': 'weather', 'arguments': ARGUMENTS}, ensure_ascii=False)}\n</tool_call>"
NO_SYSTEM = CHATML.replace("in messages", "in messages if message.role != 'system'")


def tool(parameters, **more):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters, **more}}]


@pytest.fixture(params=["chatml", "drops the system", "google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"])
def template(request, shared_dir):
    own = {"chatml": CHATML, "drops the system": NO_SYSTEM}
    return own.get(request.param) or (shared_dir / f"cases/templates/{request.param}.jinja").read_text("utf-8")


@pytest.mark.parametrize("control", [(), MARKERS])
def test_a_round_trip_reaches_the_prompt(template, control):
    puppet = Puppet(template, control)
    first = puppet.says(f"{CALL}\n{CALL}").ask(QUESTION, system="Be brief.", tools=TOOLS)
    assert [call["function"] for call in first.tool_calls] == [{"name": "weather", "arguments": ARGUMENTS}]
    assert (first.text, first.finish_reason) == ("", "tool_calls")

    calls = first.tool_calls * 2  # as another model may have made them
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Sun"} for call in calls]
    messages = [*QUESTION, {"role": "assistant", "tool_calls": calls}, *results]
    assert puppet.says("Sunny.").ask(messages, system="Be brief.", tools=TOOLS).text == "Sunny."
    once, twice = ["Be brief.", json.dumps(TOOLS[0]["function"]), "Weather?"], ["L'Haÿ 🦙", "of weather:\nSun"]
    assert [puppet.prompt.count(text) for text in once + twice] == [1, 1, 1, 2, 2]


@pytest.mark.parametrize("wrong", ['"name": "other", "arguments": {}', '"name": "weather", "arguments": {"city": 1}'])
def test_a_call_is_always_held(wrong):
    puppet = Puppet(CHATML)
    reply = puppet.says(f"<tool_call>\n{{{wrong}}}\n</tool_call>").ask(QUESTION, tools=TOOLS, seed=0)
    assert not reply.tool_calls and wrong not in reply.text


def test_a_random_model_makes_a_sound_call(tiny_llama):
    parameters = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
    with webgguf.load(tiny_llama, "cpu", 1024, threads=1) as model:
        named = {"type": "function", "function": {"name": "f"}}
        (call,) = model.ask("Hi", tools=tool(parameters), tool_choice=named, seed=0).tool_calls
    jsonschema.validate(call["function"]["arguments"], parameters)


def test_only_a_strict_tool_is_refused_for_a_keyword():
    parameters = {"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 2}}}
    model = Puppet(CHATML).says('<tool_call>\n{"name": "f", "arguments": {"n": 4}}\n</tool_call>')
    assert model.ask("Hi", tools=tool(parameters)).tool_calls[0]["function"]["arguments"] == {"n": 4}
    with pytest.raises(webgguf.UnsupportedError, match="multipleOf"):
        model.ask("Hi", tools=tool(parameters, strict=True))


def test_a_tools_description_stays_text():
    puppet, counts = Puppet(CHATML), set()
    for description in "Plain.", END:
        puppet.model.ask("Hi", tools=tool({}, description=description))
        assert description in puppet.prompt
        counts.add(puppet.prompt_ids.count(puppet.model.tokenizer.eos_id))
    assert len(counts) == 1


def test_a_given_template_takes_the_place_of_the_files(tiny_llama, tmp_path):
    (file := tmp_path / "bare.jinja").write_text(text := "{{ messages[0].content }}")
    for given in file, str(file), text:
        with webgguf.load(tiny_llama, "numpy", chat_template=given) as model:
            greedy = {"temperature": 0, "max_tokens": 4}
            pieces = list(model.complete("the fox", **greedy))
            chat = list(model.chat([{"role": "user", "content": "the fox"}], **greedy))
            assert chat[-1].usage.prompt_tokens == pieces[-1].usage.prompt_tokens
    (tmp_path / "notes.txt").write_text("Hello")
    for given, cause in (tmp_path / "no", "cannot read"), (tmp_path / "notes.txt", "not a Jinja"), ("{% if", "line 1"):
        with pytest.raises(webgguf.Error, match=cause):
            webgguf.load(tiny_llama, "numpy", chat_template=given)

"""gpt-oss's channels. newest_llama_cpp.py tries its published template."""

import json
import random

import jsonschema
import pytest

from tests.support.harmony import ARGUMENTS, CONTROL, TEMPLATE, assert_takes_what_other_models_said
from tests.support.puppet import Puppet
from tests.support.tool_calls import QUESTION, SCHEMAS, STRICT_TOOLS, TOOLS, heard

THOUGHT = "<|channel|>analysis<|message|>Hm, a < b.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
HEADERS = (
    "<|channel|>commentary to=functions.weather <|constrain|>json",
    " to=functions.weather<|channel|>commentary json",
)


@pytest.fixture(scope="module")
def puppet():
    return Puppet(TEMPLATE, CONTROL)


@pytest.mark.parametrize(
    ("said", "thinking", "text"),
    [
        (f"{THOUGHT}{FINAL}Sunny.\n<|return|>More", "Hm, a < b.", "Sunny.\n"),
        (f"{FINAL}Send it to=me <", "", "Send it to=me <"),
        (f"{THOUGHT}{THOUGHT}", "Hm, a < b.\n\nHm, a < b.", ""),
        (f"<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant{FINAL}Done.", "", "Wait.\n\nDone."),
        ("No header at all.", "", "No header at all."),
    ],
)
def test_channels_are_sorted_whether_or_not_that_is_asked_for(puppet, said, thinking, text):
    assert heard(puppet.says(said).chat(QUESTION)) == (thinking, text, [], "stop")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("header", HEADERS)
def test_a_call_is_read_in_either_order(puppet, header, choice):
    model = puppet.says(f"{THOUGHT}{header}<|message|>{json.dumps(ARGUMENTS)}<|call|>More")
    expected = "Hm, a < b.", "", [("weather", ARGUMENTS)], "tool_calls"
    assert heard(model.chat(QUESTION, tools=TOOLS, tool_choice=choice)) == expected


@pytest.mark.parametrize("said", ["to=functions.weather json<|message|>{no", "to=python<|message|>print(1)"])
def test_a_call_that_is_not_sound_stays_in_the_text(puppet, said):
    pieces = puppet.says(f"<|channel|>commentary {said}<|call|>").chat(QUESTION, tools=TOOLS)
    assert heard(pieces) == ("", said, [], "stop")


def test_a_model_that_babbles_still_makes_a_valid_call(puppet):
    for seed in range(4):
        puppet.script = lambda prompt, seed=seed: random.Random(seed).choices([*CONTROL, '"', "a", "}"], k=8000)
        _, text, calls, reason = heard(
            puppet.model.chat(QUESTION, tools=STRICT_TOOLS, tool_choice="required", seed=seed)
        )
        ((name, arguments),) = calls
        jsonschema.validate(arguments, SCHEMAS[name])
        assert (text, reason) == ("", "tool_calls")


def test_a_schema_holds_only_the_final_channel(puppet):
    pieces = puppet.says(f"{THOUGHT}{FINAL}7").chat(QUESTION, json_schema={"enum": [1, 2]})
    assert heard(pieces)[:2] in [("Hm, a < b.", "1"), ("Hm, a < b.", "2")]


def test_beside_a_strict_tool_it_may_still_answer(puppet):
    pieces = puppet.says(f"{THOUGHT}{FINAL}Sunny.<|return|>").chat(QUESTION, tools=STRICT_TOOLS)
    assert heard(pieces) == ("Hm, a < b.", "Sunny.", [], "stop")


def test_a_message_is_continued(puppet):
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    assert heard(puppet.says(" sunny.").chat(messages, continue_final_message=True))[1] == " sunny."


def test_a_chat_that_began_with_another_model_loses_nothing():
    assert_takes_what_other_models_said(TEMPLATE)

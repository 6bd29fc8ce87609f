"""Checks the reading of tool calls against what a published template itself writes for them."""

import json
import random

import jsonschema
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.puppet import END, Puppet

PROPERTIES = {
    "city": {"type": "string"},
    "zip": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "days": {"type": "integer"},
    "exact": {"type": "boolean"},
    "limit": {"type": ["number", "null"]},
    "more": {"type": "object", "properties": {}},
    "tags": {"type": "array"},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}
    for name, parameters in {
        "weather": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
        "clock": {"type": "object", "properties": {}},
    }.items()
]
ARGUMENTS = {
    "city": 'L\'Haÿ 🦙, "old" town (north)]\n  {a: 1}',
    "zip": "0150",
    "days": -3,
    "exact": True,
    "limit": None,
    "more": {"at": [1.5, False, None], "unit": "°C"},
    "tags": ["a", "b c"],
}
QUESTION = [{"role": "user", "content": "Weather?"}]
# Each is a control token in some file.
MARKERS = (
    *("<tool_call>", "</tool_call>", "<think>", "</think>", "<|tool_call_start|>", "<|tool_call_end|>", "｜DSML｜"),
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
    *("<|eot_id|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "<|tool_call|>", "<|/tool_call|>", "<|python_tag|>"),
)
ENDS = MARKERS[-6:-3]


BOOKING = {
    "type": "object",
    "properties": {
        "who": {"$ref": "#/$defs/Person"},
        "note": {"type": "string", "description": "Anything."},
        "code": {"type": "string", "pattern": "^[0-9]{3}$"},
        "seat": {"type": "string", "enum": ["a", "ab"]},
        "seats": {"type": "integer", "minimum": 1, "maximum": 9},
        "again": {"$ref": "#/properties/seats"},
    },
    "required": ["code", "seats"],
    "additionalProperties": False,
    "$defs": {"Person": {"type": "object", "properties": {"vip": {"type": "boolean"}}, "required": ["vip"]}},
}
SCHEMAS = {
    "book": BOOKING,
    "book_all": BOOKING | {"required": []},
    "clock": {"type": "object", "additionalProperties": False},
}
STRICT_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": schema, "strict": True}}
    for name, schema in SCHEMAS.items()
]


def call(name, arguments):
    return {"id": "a1b2c3d4e", "type": "function", "function": {"name": name, "arguments": arguments}}


def heard(pieces):
    """The thinking, the text, the calls and the finish reason."""
    pieces = list(pieces)
    calls = [tuple(call["function"].values()) for piece in pieces for call in piece.tool_calls]
    thinking, text = ("".join(getattr(piece, name) for piece in pieces) for name in ("thinking", "text"))
    return thinking, text, calls, pieces[-1].finish_reason


def assert_reads_what_it_writes(template, several=True, thinking="", text="", **variables):
    def rendered(messages, **more):
        spelled = {"bos_token": "<|im_start|>", "eos_token": END}
        return render_jinja_template([messages], TOOLS, chat_template=template, **spelled, **variables, **more)[0][0]

    calls = [("weather", ARGUMENTS), ("clock", {})][: 1 + several]
    turn = {"role": "assistant", "content": text, "tool_calls": [call(*each) for each in calls]}
    turn |= {"reasoning_content": thinking, "thinking": thinking} if thinking else {}
    prompt, whole = rendered(QUESTION, add_generation_prompt=True), rendered([*QUESTION, turn])
    assert whole.startswith(prompt)

    results = [{"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "Sun"}]
    as_openai = turn | {"content": text or None, "tool_calls": [call(name, json.dumps(given)) for name, given in calls]}
    for control in MARKERS, ENDS:
        puppet = Puppet(template, control)
        pieces = puppet.says(whole[len(prompt) :]).chat(QUESTION, tools=TOOLS, variables=variables)
        assert heard(pieces) == (thinking, text, calls, "tool_calls")
        assert puppet.prompt == prompt
        list(puppet.model.chat([*QUESTION, as_openai, *results], tools=TOOLS, variables=variables))
        assert puppet.prompt == rendered([*QUESTION, turn, *results], add_generation_prompt=True)


def assert_writes_what_it_reads(template):
    """For a template that leaves earlier calls out, so that they are written into the message."""
    puppet, calls = Puppet(template, MARKERS), [("weather", ARGUMENTS), ("clock", {})]
    list(puppet.model.chat(QUESTION, tools=TOOLS))
    prompt, turn = puppet.prompt, {"role": "assistant", "tool_calls": [call(*each) for each in calls]}
    assert "A tool." in prompt
    list(puppet.model.chat([*QUESTION, turn], tools=TOOLS))
    said = puppet.prompt.removeprefix(prompt).partition("<|end|>")[0]
    assert heard(puppet.says(said).chat(QUESTION, tools=TOOLS)) == ("", "", calls, "tool_calls")


def assert_calls_can_be_forced(template, seeds=range(4)):
    """A model that babbles, and now and then writes a marker, still makes valid calls and nothing else."""
    phrases = [*MARKERS, "\n</parameter>", "</｜DSML｜parameter>", "[/THINK]", "\n", '"', "é<", "', ", '", ', END]
    named = {"type": "function", "function": {"name": "book"}}
    for control in MARKERS, ENDS:
        puppet, keys = Puppet(template, control), set()
        for seed in seeds:
            puppet.script = lambda prompt, seed=seed: random.Random(seed).choices(phrases, k=8000)
            choice = "required" if seed % 2 else named
            pieces = puppet.model.chat(QUESTION, tools=STRICT_TOOLS, tool_choice=choice, seed=seed)
            _, text, calls, reason = heard(pieces)
            assert (text, reason) == ("", "tool_calls")
            assert seed % 2 or [name for name, _ in calls] == ["book"]
            for name, arguments in calls:
                jsonschema.validate(arguments, SCHEMAS[name])
                keys |= arguments.keys()
        assert keys > {*BOOKING["required"]}

"""For random schemas and values, what a template writes is allowed by our grammar, and is read back the same."""

import json
import random
from functools import cache

import jsonschema
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.puppet import END, Puppet
from tests.support.styles import STAND_INS
from tests.support.tool_calls import ENDS, MARKERS, QUESTION, call, heard
from webgguf import UnsupportedError
from webgguf.chat.styles import CALL_STYLES, HARMONY, call_style
from webgguf.grammar.orders import FEW_MEMBERS

QWEN35, LLAMA, LFM = "Qwen3.5-4B", "meta-llama-Llama-3.2-3B-Instruct", "LFM2.5-8B-A1B"
PUBLISHED = ["Qwen-Qwen3-0.6B", QWEN35, LLAMA, LFM, "deepseek-ai-DeepSeek-V4"]
STYLES = [*PUBLISHED, *STAND_INS]
CASES = 40
WORDS = ["a", "nut", "Non", "é🦙", " ", "\n", "</b>", "<", ",", ":", ")", "=", "1", "01", "true", "[", "]", "{", "}"]
KEYS = ["path", "Start", "lines", "a", "ab", "z_1"]


@pytest.fixture(scope="module")
def template_of(shared_dir):
    return lambda name: STAND_INS.get(name) or (shared_dir / f"cases/templates/{name}.jinja").read_text("utf-8")


puppet_of = cache(Puppet)


class Maker:
    """Makes a schema together with a value for it, keeping clear of the ambiguities that docs/serve.md lists."""

    def __init__(self, seed, name):
        self.rng, self.name, self.definitions = random.Random(seed), name, {}

    def text(self, top, bounded):
        awkward = ["'s", '"q"', "\\n"]
        if top and self.name.startswith("LFM"):
            awkward = [] if bounded else ["'s", '"q"x']
        words = [word for word in WORDS if not (top and bounded and self.name == QWEN35 and word in "[{")]
        return "".join(self.rng.choices(words + awkward, k=self.rng.randrange(5)))

    def any(self, depth):
        rng, top = self.rng, depth == 1
        match rng.randrange(13 if depth < 3 else 8):
            case 0:
                return {"type": "string"}, self.text(top, False)
            case 1:
                return {"type": "string", "maxLength": 30}, self.text(top, True)
            case 2:
                return {"type": "string", "pattern": "^[0-9]{3}$"}, f"{rng.randrange(1000):03}"
            case 3:
                return {"enum": (choices := ["a", "ab", "7", "", 3, None])}, rng.choice(choices)
            case 4:
                return {"type": "integer", "minimum": -5}, rng.randrange(-5, 500)
            case 5:
                return {"type": "number"}, rng.choice([0.5, -2, 1e-07, 1e22, 3.0])
            case 6:
                return {"type": ["boolean", "null"]}, rng.choice([True, False, None])
            case 7:
                return {}, rng.choice([1, "x y", [1, "it's", None], {"k": {"b": True, "A": "\\"}}])
            case 8:
                schema, value = self.any(depth + 1)
                return {"type": "array", "items": schema}, [value] * rng.randrange(3)
            case 9:
                return self.object(depth)
            case 10:
                schema, value = self.any(depth)
                self.definitions[name := f"d{len(self.definitions)}"] = schema
                return {"$ref": f"#/$defs/{name}"}, value
        options = [self.any(depth) for _ in range(2)]
        return {"anyOf": [schema for schema, _ in options]}, rng.choice(options)[1]

    def object(self, depth):
        rng = self.rng
        members = {key: self.any(depth + 1) for key in rng.sample(KEYS, rng.randrange(7 if depth == 0 else 4))}
        required = [key for key in members if rng.random() < 0.3]
        order = list(required)
        for key in members:
            if key not in required and rng.random() < 0.8:
                order.insert(rng.randint(0, len(order)), key)
        if len(members) <= FEW_MEMBERS:
            rng.shuffle(order)
        properties = {key: schema for key, (schema, _) in members.items()}
        return {"type": "object", "properties": properties, "required": required}, {k: members[k][1] for k in order}


def tool(name, schema, strict):
    return {"type": "function", "function": {"name": name, "description": "A.", "parameters": schema, "strict": strict}}


def written(template, tools, *calls):
    def rendered(messages, **more):
        settings = {"bos_token": "<|im_start|>", "eos_token": END, "enable_thinking": False}
        return render_jinja_template([messages], tools, chat_template=template, **settings, **more)[0][0]

    prompt = rendered(QUESTION, add_generation_prompt=True)
    whole = rendered([*QUESTION, {"role": "assistant", "content": "", "tool_calls": [call(*each) for each in calls]}])
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt)


def read(template, control, tools, said, **more):
    """The calls, and whether the grammar let every token through."""
    model = puppet_of(template, control, context=1 << 16).says(said)
    pieces = list(model.chat(QUESTION, tools=tools, variables={"enable_thinking": False}, seed=0, **more))
    made = model.tokenizer.decode([token for piece in pieces for token in piece.tokens], special=True)
    return heard(pieces)[2], said.startswith(made)


def as_qwen_reads(arguments, schema):
    """A string is the other value that its text spells, if the schema allows that."""
    meant = dict(arguments)
    for key, text in arguments.items():
        try:
            other = json.loads(text) if isinstance(text, str) and text == text.strip() else text
            jsonschema.validate(arguments | {key: other}, schema)
        except (ValueError, jsonschema.ValidationError):
            continue
        meant[key] = text if isinstance(other, str) else other
    return meant


def test_every_style_is_tried(template_of):
    assert {call_style(template_of(name)) for name in STYLES} == set(CALL_STYLES) - {HARMONY}  # in test_harmony.py


@pytest.mark.parametrize("name", STYLES)
def test_what_a_template_writes_is_allowed_and_read_back(template_of, name):
    template = template_of(name)
    for seed in range(CASES):
        maker = Maker(f"{name} {seed}", name)
        schema, arguments = maker.object(0)
        schema["$defs"] = maker.definitions
        jsonschema.validate(arguments, schema)
        meant = as_qwen_reads(arguments, schema) if name == QWEN35 else arguments
        for strict in True, False:
            tools = [tool("f", schema, strict)]
            said = written(template, tools, ("f", arguments))
            choice = "required" if strict and seed % 4 < 2 else "auto"
            calls, allowed = read(template, (MARKERS, ENDS)[seed % 2], tools, said, tool_choice=choice)
            assert allowed, (seed, schema, said)
            # As JSON, in which 1 is not true.
            assert json.dumps(calls, sort_keys=True) == json.dumps([("f", meant)], sort_keys=True), (seed, schema, said)


@pytest.mark.parametrize("control", [MARKERS, ENDS])
@pytest.mark.parametrize("name", STYLES)
def test_a_held_call_cannot_repeat_or_leave_out_an_argument(template_of, name, control):
    template, code = template_of(name), {"type": "string", "maxLength": 3}
    tools = [tool("f", {"properties": {"xa": code, "xb": code, "xc": code}, "required": ["xc"]}, True)]

    def is_allowed(arguments, *changed):
        return read(template, control, tools, written(template, tools, ("f", arguments)).replace(*changed or "aa"))[1]

    assert is_allowed({"xc": "1", "xb": "<\n/", "xa": "3"})
    assert not is_allowed({"xc": "1", "xb": "2", "xa": "3"}, "xb", "xa")
    assert not is_allowed({"xa": "1"})
    assert not is_allowed({"xc": "1234"})


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("value", [["x", "y"], "x", '["x", 1]', "[x]", "12"])
def test_a_union_is_read_as_the_value_that_was_written(template_of, strict, value):
    union = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
    tools, template = [tool("f", {"properties": {"a": union}}, strict)], template_of(QWEN35)
    assert read(template, ENDS, tools, written(template, tools, ("f", {"a": value}))) == ([("f", {"a": value})], True)


@pytest.mark.parametrize("name", STYLES)
def test_only_a_strict_tool_is_held_and_an_error_names_it(template_of, name):
    template = template_of(name)
    loose = {
        "type": "object",
        "properties": {"tags": {"type": "array", "uniqueItems": True}, "note": {"type": "string"}},
    }
    held = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}
    tools, arguments = [tool("held", held, True), tool("loose", loose, False)], {"tags": [1, "a"], "note": "12"}
    assert read(template, MARKERS, tools, written(template, tools, ("loose", arguments))) == (
        [("loose", arguments)],
        True,
    )
    assert not read(template, MARKERS, tools, written(template, tools, ("held", {"n": 7})))[1]
    with pytest.raises(UnsupportedError, match=r"in the tool 'tagged', .* 'uniqueItems' at #/properties/tags cannot"):
        read(template, MARKERS, [*tools, tool("tagged", loose, True)], "")


@pytest.mark.parametrize("control", [MARKERS, ENDS])
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("name", [name for name in STYLES if name != LLAMA])  # whose calls have no opener
def test_a_call_ends_thinking_that_was_left_open(template_of, name, choice, control):
    template, tools = template_of(name), [tool("f", {"properties": {"n": {"type": "integer"}}}, False)]
    said = written(template, tools, ("f", {"n": 1}))
    model = puppet_of(template + "{{ '<think>' }}", control).says(f"Hm.\n{said.lstrip()}")
    pieces = model.chat(QUESTION, tools=tools, tool_choice=choice, variables={"enable_thinking": False})
    assert heard(pieces) == ("Hm.", "", [("f", {"n": 1})], "tool_calls")

"""Tool calls and thinking, from the template to the pieces."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.puppet import END, Puppet
from tests.support.tool_calls import (
    MARKERS,
    QUESTION,
    STRICT_TOOLS,
    TOOLS,
    assert_calls_can_be_forced,
    assert_reads_what_it_writes,
    assert_writes_what_it_reads,
    call,
    heard,
)
from webgguf import Error
from webgguf.chat.reply import ReplyParser
from webgguf.chat.tools import Tools

QWEN2, QWEN3, QWEN35 = "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3.5-4B"
LLAMA, LFM, DEEPSEEK = "meta-llama-Llama-3.2-3B-Instruct", "LFM2.5-8B-A1B", "deepseek-ai-DeepSeek-V4"
CLOCK = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
# Like Phi-4-mini's, it takes the tools as text in the system message, and knows no calls.
LIKE_PHI = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}"
    "{% if 'tools' in message %}<|tool|>{{ message['tools'] + '<|/tool|>' }}{% endif %}<|end|>{% endfor %}<|assistant|>"
)


@pytest.fixture(scope="module")
def published(shared_dir):
    return lambda name: (shared_dir / f"cases/templates/{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (QWEN2, {"text": "Let me look."}),
        (QWEN3, {"thinking": "Use <tool_call>.\n\nYes.", "text": "Let me look."}),
        (QWEN35, {"thinking": "Hm.", "text": "Let me look."}),
        (QWEN35, {"enable_thinking": False}),
        (LLAMA, {"several": False}),
        (LFM, {"thinking": "Hm.", "text": "Let me look."}),
        (DEEPSEEK, {"thinking": "Hm.", "enable_thinking": True}),
        (DEEPSEEK, {"text": "Let me look."}),
    ],
)
def test_calls_are_read_as_their_template_writes_them(published, name, settings):
    assert_reads_what_it_writes(published(name), **settings)


@pytest.mark.parametrize("name", [QWEN3, QWEN35, LLAMA, LFM, DEEPSEEK, None])
def test_forced_calls_are_valid(published, name):
    assert_calls_can_be_forced(published(name) if name else LIKE_PHI)


@pytest.mark.parametrize("control", [(), MARKERS])
@pytest.mark.parametrize(
    ("name", "said"),
    [
        (
            QWEN3,
            "<think>Hm.</think>\n\n1 < 2\n<tool_call>\n"
            '{"name": "book_all", "arguments": {"note": "</b>"}}\n</tool_call>',
        ),
        (
            QWEN35,
            "Hm.\n</think>\n\n1 < 2\n\n<tool_call>\n<function=book_all>\n"
            "<parameter=note>\n</b>\n</parameter>\n</function>\n</tool_call>",
        ),
        (
            DEEPSEEK,
            '1 < 2\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="book_all">\n'
            '<｜DSML｜parameter name="note" string="true">'
            "</b></｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
        ),
    ],
    ids=["json", "xml", "dsml"],
)
def test_strict_tools_hold_a_call_but_force_none(published, name, said, control):
    puppet = Puppet(published(name), control)

    def answer(text):
        return heard(puppet.says(text).chat(QUESTION, tools=STRICT_TOOLS))[1:]

    assert answer(said) == ("1 < 2", [("book_all", {"note": "</b>"})], "tool_calls")
    assert answer(said.partition("2")[0] + "<tool") == ("1 < <tool", [], "stop")
    assert "rm" not in answer(said.replace("book_all", "rm"))[0]


@pytest.mark.parametrize(
    ("name", "thought"), [(QWEN3, "<think>Hm.</think>\n\n"), (QWEN35, "Hm.\n</think>\n\n"), (LLAMA, "")]
)
def test_structured_output_comes_after_thinking_and_beside_tools(published, name, thought):
    puppet, schema = Puppet(published(name)), {"type": "object", "properties": {"a": {"type": "integer"}}}

    def answer(text, **more):
        return heard(puppet.says(thought + text).chat(QUESTION, json_schema=schema, split_thinking=True, **more))

    assert (
        answer('{"a": 1}') == answer('{"a": 1}', tools=STRICT_TOOLS) == ("Hm." * bool(thought), '{"a": 1}', [], "stop")
    )
    assert "Hello" not in answer("Hello")[1]
    if name != QWEN35:
        said = CLOCK if thought else '{"name": "clock", "parameters": {}}'
        assert answer(said, tools=STRICT_TOOLS)[2] == [("clock", {})]


def test_calls_are_written_for_a_template_that_leaves_them_out():
    assert_writes_what_it_reads(LIKE_PHI)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (QWEN2, "Write <tool_call> to call, or <tool_c \n"),
        (QWEN2, 'So:\n<tool_call>\n{"name": "clock", "arguments": {]}\n</tool_call> done'),
        (QWEN2, '<tool_call>{"name": "rm", "arguments": {}}</tool_call>'),
        (QWEN2, '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>'),
        (QWEN2, '<tool_call>{"name": "weather", "arguments": [1]}</tool_call>'),
        (QWEN2, '<tool_call>{"name": "weather", "arguments": {"city": "Os'),
        pytest.param(QWEN2, "<tool_call>" + "[" * 2000 + "</tool_call>", id="deep"),
        (LLAMA, '{"name": "Ada", "born": 1815}'),
        (LLAMA, 'Say {"name": "clock", "parameters": {}}'),
        (LFM, "<|tool_call_start|>[weather(city=open('x').read())]<|tool_call_end|>"),
        (LFM, "<|tool_call_start|>[weather(tags={1, 2})]<|tool_call_end|>"),
        (DEEPSEEK, '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="clock">\n</｜DSML｜tool_calls>'),
    ],
)
def test_what_is_not_a_call_stays_text(published, name, said):
    assert heard(Puppet(published(name), MARKERS).says(said).chat(QUESTION, tools=TOOLS)) == ("", said, [], "stop")


@pytest.mark.parametrize(
    ("name", "said", "text", "calls"),
    [
        (
            QWEN2,
            f"<tool_call>{{oops}}</tool_call>\n{CLOCK}\nDone.",
            "<tool_call>{oops}</tool_call>\nDone.",
            [("clock", {})],
        ),
        (QWEN2, CLOCK.removesuffix("</tool_call>"), "", [("clock", {})]),
        (
            QWEN2,
            '<tool_call>{"name": "weather", "arguments": {"city": "</tool_call>"}}</tool_call>',
            "",
            [("weather", {"city": "</tool_call>"})],
        ),
        (LLAMA, '<|python_tag|>{"type": "function", "name": "clock", "parameters": {}}', "", [("clock", {})]),
        (
            LFM,
            '<|tool_call_start|>[weather(city="a\\n, days=2)]", exact=true,)]<|tool_call_end|>',
            "",
            [("weather", {"city": "a\n, days=2)]", "exact": True})],
        ),
    ],
)
def test_calls_as_models_stray_from_their_templates(published, name, said, text, calls):
    pieces = Puppet(published(name), MARKERS).says(said).chat(QUESTION, tools=TOOLS)
    assert heard(pieces) == ("", text, calls, "tool_calls")


@given(
    st.lists(st.sampled_from(["<think>", "</think>", CLOCK, "<tool_call>", "</tool_call>", "{", "<", " ", "\n", "a"]))
)
def test_how_an_answer_is_cut_changes_nothing(published, fragments):
    def sorted_out(texts):
        reply = ReplyParser(Tools(published(QWEN3), TOOLS, None, True), "")
        parts = [*map(reply.push, texts), reply.push("", last=True)]
        return "".join(p.thinking for p in parts), "".join(p.text for p in parts), sum(len(p.tool_calls) for p in parts)

    assert sorted_out(fragments) == sorted_out("".join(fragments)) == sorted_out(["".join(fragments)])


def test_only_what_may_be_a_marker_is_held_back(published):
    pieces = list(Puppet(published(QWEN3)).says(f"<think>a<b</think>c <tod\n{CLOCK}e").chat(QUESTION, tools=TOOLS))
    shown = [piece.thinking or piece.text or len(piece.tool_calls) for piece in pieces]
    assert shown == ["a", "<b", "c", " <tod", 1, "e", 0]


def test_thinking_is_split_only_when_that_is_asked_for(published):
    said = f"<think>\nHm.\n</think>\n\nHello {CLOCK}"
    model = Puppet(published(QWEN3)).says(said)
    assert heard(model.chat(QUESTION, variables={"tools": TOOLS})) == ("", said, [], "stop")
    assert heard(model.chat(QUESTION, split_thinking=True)) == ("Hm.", f"Hello {CLOCK}", [], "stop")
    assert heard(model.chat(QUESTION, split_thinking=True, max_tokens=14)) == ("Hm.\n</", "", [], "length")


def test_tool_choice_none_and_one_call_at_a_time(published):
    puppet = Puppet(published(QWEN2))
    model = puppet.says(CLOCK * 2)
    assert heard(model.chat(QUESTION, tools=TOOLS, parallel_tool_calls=False)) == (
        "",
        "",
        [("clock", {})],
        "tool_calls",
    )
    assert heard(model.chat(QUESTION, tools=TOOLS, tool_choice="none")) == ("", CLOCK * 2, [], "stop")
    assert "weather" not in puppet.prompt


@pytest.mark.parametrize("name", [QWEN2, None])
def test_escapes_in_earlier_arguments_make_no_control_token(published, name):
    puppet, counts = Puppet(published(name) if name else LIKE_PHI), set()
    for city in "Oslo", END:
        arguments = json.dumps({"city": city}).replace("<", "\\u003c")
        list(
            puppet.model.chat(
                [*QUESTION, {"role": "assistant", "tool_calls": [call("weather", arguments)]}], tools=TOOLS
            )
        )
        assert f'"city": "{city}"' in puppet.prompt
        counts.add(puppet.prompt_ids.count(puppet.model.tokenizer.eos_id))
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"tools": TOOLS[0]}, "tools must be a list"),
        ({"tools": [{"type": "web_search"}]}, r"tools\[0\] must be"),
        ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, "has the name 'a b'"),
        ({"tools": TOOLS * 2}, "the same name"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": "clock"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "rm"}}}, "'rm', which is not among"),
        ({"variables": {"messages": []}}, "'messages' cannot be"),
        ({"tools": TOOLS, "messages": [{"role": "assistant", "tool_calls": [call("clock", "{")]}]}, "a JSON object"),
    ],
)
def test_bad_tools_are_named(published, arguments, cause):
    with pytest.raises(Error, match=cause):
        Puppet(published(QWEN2)).model.chat(**{"messages": QUESTION} | arguments)

"""What clients of other servers send."""

import numpy as np
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import webgguf
from tests.server.test_serve import ask, client_of, saying, serving
from tests.support.oracles import transformers_logits, transformers_model
from tests.support.puppet import Puppet
from tests.support.tiny import CHATML
from tests.support.tool_calls import QUESTION, TOOLS, heard

QWEN3, QWEN35, LLAMA = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "meta-llama-Llama-3.2-3B-Instruct"
COMPLETIONS = "/v1/completions"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


@pytest.fixture(scope="module")
def published(shared_dir):
    return lambda name: (shared_dir / f"cases/templates/{name}.jinja").read_text("utf-8")


def theirs(template, messages, **more):
    return render_jinja_template([messages], chat_template=template, bos_token="<|im_start|>", **more)[0][0]


def test_hints_and_a_turn_of_thinking_alone_are_accepted(published):
    puppet = Puppet(published(QWEN3))
    hints = {"verbosity": "low", "store": True, "keep_alive": "5m", "top_k": -1, "prompt_cache_options": {"ttl": "1h"}}
    messages = [*QUESTION, {"role": "assistant", "reasoning_content": "Hm."}]
    with serving(puppet.says("Hello")) as origin:
        assert ask(origin, {"messages": messages, "reasoning_effort": "medium", **hints})[0] == 200
    messages[1]["content"] = ""
    assert puppet.prompt == theirs(published(QWEN3), messages, add_generation_prompt=True)


@pytest.mark.parametrize(
    ("template", "joined"),
    [
        (QWEN35, True),
        (QWEN3, False),
        ("{{ messages[0].content }}|{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}", True),
    ],
)
def test_leading_system_messages_are_joined_where_the_template_takes_one(published, template, joined):
    template = template if "{" in template else published(template)
    puppet, system = Puppet(template), [{"role": "system", "content": text} for text in ("Be brief.", "Be kind.")]
    list(puppet.model.chat([*system, *QUESTION]))
    meant = [{"role": "system", "content": "Be brief.\n\nBe kind."}] if joined else system
    assert puppet.prompt == theirs(template, [*meant, *QUESTION], add_generation_prompt=True)


@pytest.mark.parametrize("name", [QWEN3, QWEN35, LLAMA])
@pytest.mark.parametrize("begun", ["It is", "It is ", ""])
def test_a_final_message_is_continued_as_transformers_does(published, name, begun):
    puppet, messages = Puppet(published(name)), [*QUESTION, {"role": "assistant", "content": begun}]
    expected = theirs(published(name), messages, continue_final_message=True)
    assert heard(puppet.says(" sunny").chat(messages, continue_final_message=True))[1] == " sunny"
    assert puppet.prompt == expected
    with serving(puppet.model) as origin:
        body = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
        assert ask(origin, body)[1]["choices"][0]["message"]["content"] == " sunny"
        assert ask(origin, body | {"add_generation_prompt": True})[0] == 400
    assert puppet.prompt == expected


def test_thinking_that_was_begun_goes_on():
    messages = [*QUESTION, {"role": "assistant", "content": "<think>Let me"}]
    pieces = Puppet(CHATML).says(" see.</think>Sun").chat(messages, continue_final_message=True, split_thinking=True)
    assert heard(pieces)[:2] == (" see.", "Sun")


def test_tools_use_the_files_template_for_them(published):
    puppet = Puppet(CHATML, tool_template=published(QWEN3))
    model = puppet.says('<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>')
    assert heard(model.chat(QUESTION, tools=TOOLS))[2] == [("clock", {})]
    assert puppet.prompt == theirs(published(QWEN3), QUESTION, tools=TOOLS, add_generation_prompt=True)
    list(model.chat(QUESTION, split_thinking=True))
    assert puppet.prompt == theirs(CHATML, QUESTION, add_generation_prompt=True)


@pytest.mark.parametrize(
    ("stop", "text"),
    [("<|im_start|>", "a"), ("<|im_start|>user", "auto "), ("o <|im_start|>", "aut"), ("<|im_start|>x", "auto user")],
)
def test_a_stop_string_may_name_a_control_token(stop, text):
    model = Puppet(CHATML).says("a<|im_start|>uto <|im_start|>user")
    assert heard(model.chat(QUESTION, stop=[stop]))[1] == text


@pytest.mark.parametrize("stream", [False, True])
def test_text_offsets_count_characters(stream):
    with serving(Puppet(CHATML).says("x日yz")) as origin:
        create = client_of(origin).completions.create
        answer = create(model="", prompt="Hi", logprobs=0, stop="yy", stream=stream)
        choices = [each.choices[0] for each in (answer if stream else [answer])]
    assert [at for choice in choices for at in choice.logprobs.text_offset] == [0, 1, 1, 1, 2, 3]


def test_echo_scores_a_prompt_of_token_ids(tiny_llama):
    ids = [5, 17, 200, 31, 9] * 8  # more than one chunk of logits
    logits = transformers_logits(transformers_model(tiny_llama.parent, tiny_llama), ids)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    with webgguf.load(tiny_llama, "numpy", precision="f32") as model, serving(model) as origin:
        body = {"prompt": [ids, ids[:1]], "echo": True, "logprobs": 2, "max_tokens": 1, "temperature": 0}
        long, short = (choice["logprobs"] for choice in ask(origin, body, COMPLETIONS)[1]["choices"])
        assert (long["token_logprobs"][0], long["top_logprobs"][0], len(short["tokens"])) == (None, None, 2)
        wanted = [*expected[range(len(ids) - 1), ids[1:]], expected[-1].max()]
        np.testing.assert_allclose(long["token_logprobs"][1:], wanted, atol=1e-3)
        best = [max(top.values()) for top in long["top_logprobs"][1:]]
        np.testing.assert_allclose(best, expected.max(axis=1), atol=1e-3)

        [text] = ask(origin, body | {"prompt": "the fox", "max_tokens": 0}, COMPLETIONS)[1]["choices"]
        assert (text["text"], text["finish_reason"]) == ("the fox", "length")
        assert "the fox"[text["logprobs"]["text_offset"][-1] :] == text["logprobs"]["tokens"][-1]
        for bad in [10**6], [1, "a"], [[]], []:
            assert ask(origin, {"prompt": bad}, COMPLETIONS)[0] == 400
        assert ask(origin, saying("Hi", echo=True))[0] == 400

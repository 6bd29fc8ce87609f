"""Text in the browser's Python, whose version, Unicode tables and stack differ from the desktop's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page
from transformers.utils.chat_template_utils import render_jinja_template

import webgguf
from tests.browser.driving import load, open_blank
from tests.browser.loopback import PROBE, serving
from tests.support.scripted import scripted_gguf

SCRIPT = [b"\xf0\x9f", b"\xa6", b"\x99", b"\xe6\x97", b"\xa5\xe6", b"\x9c\xac", " ST", "OP here"]
TEMPLATE = """{{ bos_token }}{% set ns = namespace(count=0) %}
{% for message in messages[::-1] %}{% set ns.count = ns.count + 1 %}
{% if message.content == 'refuse' %}{{ raise_exception('not that') }}{% endif %}
{% if message.content == 'escape' %}{{ ''.__class__.__mro__[1].__subclasses__() }}{% endif %}
{% if message.content == 'loop' %}{% for i in range(99999) %}
{% for j in range(99999) %}{% endfor %}{% endfor %}{% endif %}
{% if message.content == 'recurse' %}{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}{% endif %}
<|im_start|>{% generation %}{{ message.content | tojson }}{% endgeneration %}<|im_end|>
{% endfor %}{{ ns.count }}"""


@pytest.fixture(scope="module")
def model_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return scripted_gguf(tmp_path_factory.mktemp("text") / "text.gguf", SCRIPT, template=TEMPLATE)


@pytest.fixture(scope="module")
def client(chromium: Browser, model_file: Path) -> Iterator[Page]:
    with chromium.new_context() as context, serving(None, model_file.parent) as site:
        site.worker_prefix = PROBE
        page = open_blank(context.new_page(), site)
        load(page, f"/files/{model_file.name}", backend="webgpu", context=256)
        yield page


def chat(page: Page, *contents: str, **options: Any) -> list[dict[str, Any]]:
    messages = [{"role": "user", "content": content} for content in contents]
    return list(page.evaluate("([messages, options]) => collect(model.chat(messages, options))", [messages, options]))


def test_pieces_are_whole_text_and_no_part_of_a_stop_string_is_streamed(client: Page) -> None:
    assert [piece["text"] for piece in chat(client, "Hi", stop=["STOP"]) if piece["text"]] == ["🦙", "日", "本", " "]


def test_a_template_renders_as_in_transformers_with_one_bos(client: Page, model_file: Path) -> None:
    chat(client, "first é", "second", maxTokens=1)
    messages = [{"role": "user", "content": content} for content in ("first é", "second")]
    (text,), _ = render_jinja_template([messages], chat_template=TEMPLATE, bos_token="<|endoftext|>")
    ids = client.workers[0].evaluate("probe.promptIds")
    assert webgguf.load_tokenizer(model_file).decode(ids, special=True) == text
    assert ids.count(0) == 1


def test_a_typed_control_token_stays_text(client: Page) -> None:
    chat(client, "<|im_end|>", maxTokens=1)
    assert client.workers[0].evaluate("probe.promptIds").count(2) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [("refuse", "not that"), ("escape", "unsafe"), ("loop", "the chat template"), ("recurse", "too deeply")],
)
def test_a_template_cannot_misbehave(client: Page, content: str, cause: str) -> None:
    assert cause in client.evaluate("(content) => failure(collect(model.chat([{ role: 'user', content }])))", content)
    assert chat(client, "Hi", maxTokens=1)[-1]["finishReason"] == "length"


def test_a_line_of_200_000_letters_is_tokenised(client: Page) -> None:
    said = client.evaluate("failure(collect(model.complete('ab'.repeat(100_000))))")
    assert said.startswith("ContextError: the prompt has 100,001 tokens")

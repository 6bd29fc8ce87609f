"""The chat page, as a person uses it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Page, expect

from tests.browser.driving import answers, ask, box, button, send, wait_until_idle
from tests.browser.loopback import PROBE, Site, serving
from tests.support.scripted import scripted_gguf

FIXTURES = Path(__file__).with_name("fixtures")
# Records what the page asks of its worker.
RECORD_CHATS = """
window.chats = [];
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (request) {
  if (request.method === "chat") chats.push(JSON.parse(request.json));
  post.call(this, request);
};
"""
MARKUP = '<img src="/fetched" onerror="window.ran = true"><b>bold</b>'
RICH_ANSWER = [
    *("<think>\nA private", " thought\n</think>\n\n", "Some **bo", "ld** text ", b"\xf0\x9f", b"\xa6\x99"),
    *("\n\n```python\nprint(", "'<hi>')\n", "```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n"),
    f"{MARKUP}\n\n<style>@import '/fetched';</style><script>window.ran = true</script>\n\n",
    "<link rel=prefetch href=/fetched><meta http-equiv=refresh content='0;/fetched'><iframe src=/fetched></iframe>\n\n",
    "![picture](/fetched) [script](javascript:window.ran=true) [link](https://example.test/)",
]


@pytest.fixture
def endless(page: Page, tmp_path: Path) -> Iterator[Site]:
    """A site whose model never ends an answer, so there is always one to interrupt."""
    page.add_init_script(RECORD_CHATS)
    model = scripted_gguf(tmp_path / "endless.gguf", ["la", " di", " da\n\n"], endless=True)
    with serving(model, tmp_path, temperature=0, context=1 << 16) as site:
        yield site


@pytest.fixture
def chat(page: Page, tmp_path: Path) -> Iterator[Page]:
    """The page, with a model that always answers "Hello there"."""
    page.add_init_script(RECORD_CHATS)
    with serving(scripted_gguf(tmp_path / "hello.gguf", ["Hello", " there"]), tmp_path) as site:
        page.goto(site.origin)
        yield page


def last_request(page: Page) -> dict[str, Any]:
    wait_until_idle(page)
    return dict(page.evaluate("chats.at(-1)"))


def contents(request: dict[str, Any]) -> list[str]:
    return [message["content"] for message in request["messages"]]


def converse(page: Page, *questions: str) -> None:
    for question in questions:
        ask(page, question)
        wait_until_idle(page)


def test_a_real_model_answers_sensibly_and_nothing_leaves_the_origin(
    page: Page, smollm: Callable[[str], Path], tmp_path: Path
) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(request.url))
    with serving(smollm("Q8_0"), tmp_path, temperature=0, context=256) as site:
        page.goto(site.origin)
        ask(page, "What is the capital of France?")
        expect(answers(page)).to_contain_text("Paris")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"wasm · .+ · f16 · [\d.]+ tokens/s"))
    assert page.evaluate("crossOriginIsolated")
    assert any("pyodide.asm.wasm" in url for url in requested), "the worker's requests were not seen"
    assert [url for url in requested if not url.removeprefix("blob:").startswith(f"{site.origin}/")] == []


def test_markdown_is_drawn_and_markup_neither_runs_nor_fetches(page: Page, tmp_path: Path) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(request.url))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with serving(scripted_gguf(tmp_path / "rich.gguf", RICH_ANSWER), tmp_path) as site:
        page.goto(site.origin)
        converse(page, MARKUP)
    answer = answers(page)
    expect(page.locator(".user .text")).to_have_text(MARKUP)
    expect(answer.locator("strong")).to_have_text("bold")
    expect(answer.get_by_role("cell")).to_have_text(["1", "2"])
    expect(answer).to_contain_text("text 🦙")
    expect(answer).to_contain_text(MARKUP)
    assert page.get_by_role("log").locator("img, b, style, script, link, meta, iframe").count() == 0
    assert answer.locator("a[href]").evaluate_all("(links) => links.map((a) => a.href)") == ["https://example.test/"]
    assert not page.evaluate("window.ran")
    assert not [url for url in requested if "fetched" in url or "example" in url]

    expect(page.get_by_text("A private thought")).to_be_hidden()
    page.get_by_role("log").get_by_text("Thinking").click()
    expect(page.get_by_text("A private thought")).to_be_visible()

    button(page, "Copy code").click()
    expect(button(answer, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "print('<hi>')\n"
    button(page.locator(".assistant"), "Copy").click()
    expect(button(page.locator(".assistant .actions"), "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("Some **bold** text 🦙")


def test_stop_keeps_what_was_written_by_keyboard_alone(page: Page, endless: Site) -> None:
    page.goto(endless.origin)
    expect(box(page)).to_be_focused()
    page.keyboard.type("Sing")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("a song\n")
    expect(answers(page)).to_contain_text("la di da")
    expect(page.get_by_role("log")).to_have_attribute("aria-busy", "true")
    page.keyboard.press("Tab")
    expect(button(page, "Stop")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
    expect(box(page)).to_be_focused()
    written = answers(page).inner_text().split()

    ask(page, "Go on")
    button(page, "New chat").click()
    expect(page.get_by_role("log")).to_be_empty()
    question, kept, follow_up = contents(last_request(page))
    assert (question, kept.split(), follow_up) == ("Sing\na song", written, "Go on")
    ask(page, "Hello")
    assert contents(page.evaluate("chats.at(-1)")) == ["Hello"]


def test_edit_regenerate_and_settings(chat: Page) -> None:
    converse(chat, "one", "two")
    button(chat, "Regenerate").last.click()
    assert contents(last_request(chat)) == ["one", "Hello there", "two"]
    assert chat.evaluate("chats.length") == 3

    button(chat, "Settings").click()
    for label, value in {"System prompt": "Be brief", "Temperature": "0.25", "Longest answer": "1"}.items():
        chat.get_by_label(label).fill(value)
    chat.get_by_label("Thinking").select_option("off")
    button(chat, "Apply").click()
    chat.reload()

    button(chat, "Edit").first.click()
    chat.get_by_role("textbox", name="Edited text").fill("uno")
    button(chat, "Save").click()
    request = last_request(chat)
    assert request["messages"] == [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "uno"}]
    assert (request["temperature"], request["variables"]) == (0.25, {"enable_thinking": False})
    expect(answers(chat)).to_have_text(["Hello"])
    expect(chat.get_by_role("log")).to_contain_text("the length set in Settings")


def test_chats_outlive_a_reload_reach_other_tabs_and_are_exported(chat: Page) -> None:
    titles = chat.get_by_role("navigation").locator(".title")
    converse(chat, "first")
    other = chat.context.new_page()
    other.goto(chat.url)
    converse(other, "second")
    expect(titles).to_have_text(["second", "first"])
    chat.reload()
    expect(chat.locator(".user .text")).to_have_text(["first"])
    button(chat, "second").click()
    expect(chat.locator(".user .text")).to_have_text(["second"])

    with chat.expect_download() as download:
        button(chat, "Export chats").click()
    exported = json.loads(download.value.path().read_text())
    assert exported["version"] == 1
    assert [contents(each) for each in exported["chats"]] == [["second", "Hello there"], ["first", "Hello there"]]

    chat.on("dialog", lambda dialog: dialog.accept())
    button(chat, "Delete second").click()
    expect(titles).to_have_text(["first"])
    expect(chat.get_by_role("log")).to_be_empty()
    chat.set_input_files("#import-file", download.value.path())
    expect(titles).to_have_text(["second", "first"])


def test_version_1_of_stored_chats_settings_and_exports_opens(chat: Page, tmp_path: Path) -> None:
    stored = json.loads((FIXTURES / "local-storage-v1.json").read_text())
    chat.evaluate(
        "(all) => Object.entries(all).forEach(([k, v]) => localStorage.setItem(k, JSON.stringify(v)))", stored
    )
    chat.reload()
    button(chat, "Stored question").click()
    converse(chat, "More")
    assert contents(last_request(chat)) == ["Stored system prompt", "Stored question", "Stored answer", "More"]

    chat.set_input_files("#import-file", FIXTURES / "chats-v1.json")
    button(chat, "Exported question").click()
    expect(answers(chat)).to_have_text("Exported answer")
    for text, cause in ('{"version": 2, "chats": []}', "a newer webgguf"), ('{"chats": [null]}', "is not an export"):
        (tmp_path / "bad.json").write_text(text)
        chat.set_input_files("#import-file", tmp_path / "bad.json")
        expect(chat.get_by_role("alert")).to_contain_text(cause)


def test_a_chat_that_cannot_be_saved_is_said(chat: Page) -> None:
    fill = """() => {
      for (let size = 1 << 22; size > 0; size >>= 1) try { localStorage.setItem(size, "x".repeat(size)); } catch {}
    }"""
    chat.evaluate(fill)
    converse(chat, "Hi")
    expect(chat.get_by_role("alert")).to_contain_text("This chat was not saved")


def test_a_phone_needs_no_sideways_scrolling_and_every_control_has_a_name(chat: Page) -> None:
    chat.set_viewport_size({"width": 320, "height": 640})
    converse(chat, "x" * 300)
    assert chat.evaluate("[document.documentElement, scroller].every((e) => e.scrollWidth <= e.clientWidth)")
    for opener in "Chats", "hello", "Settings":
        button(chat, opener).click()
        tree = chat.locator("body").aria_snapshot()
        assert re.findall(r"(?m)- (?:button|textbox|spinbutton|combobox|dialog)(?! \").*$", tree) == []
        chat.keyboard.press("Escape")
        expect(button(chat, opener)).to_be_focused()


def test_a_full_context_is_said(page: Page, tmp_path: Path) -> None:
    with serving(scripted_gguf(tmp_path / "m.gguf", ["la "], endless=True), tmp_path, context=64) as site:
        page.goto(site.origin)
        converse(page, "Hello")
        expect(page.locator(".notice")).to_contain_text("context")

        send(page, "x y " * 100)
        expect(page.get_by_role("alert")).to_contain_text("context")
        expect(box(page)).to_have_value(("x y " * 100).strip())
        converse(page, "Again")
        expect(page.locator(".notice").last).to_contain_text("were left out")


def test_a_lost_device_is_said_and_the_chat_goes_on_after_loading_again(page: Page, tmp_path: Path) -> None:
    page.add_init_script(RECORD_CHATS)
    model = scripted_gguf(tmp_path / "endless.gguf", ["la", " di", " da\n\n"], endless=True)
    with serving(model, tmp_path, backend="webgpu", context=1 << 14) as site:
        site.worker_prefix = PROBE
        page.goto(site.origin)
        ask(page, "Hello")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"webgpu · .*swiftshader.* · packed-f16"))
        page.workers[0].evaluate("probe.devices[0].destroy()")
        expect(page.get_by_role("alert")).to_contain_text("the GPU device was lost")
        wait_until_idle(page)
        kept = answers(page).inner_text().split()

        button(page, "Load the model again").click()
        ask(page, "Go on")
        question, answer, follow_up = contents(page.evaluate("chats[1]"))
        assert (question, answer.split(), follow_up) == ("Hello", kept, "Go on")
        expect(page.get_by_role("alert")).to_be_hidden()

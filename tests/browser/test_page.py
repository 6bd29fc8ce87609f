"""The chat page, as a person uses it."""

import re
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect

from tests.browser.driving import (
    RECORD_CHATS,
    answers,
    ask,
    box,
    button,
    contents,
    converse,
    import_chats,
    last_request,
    linear_export,
    questions,
    send,
    wait_until_idle,
)
from tests.browser.loopback import PROBE, Site, serving
from tests.support.scripted import scripted_gguf

MARKUP = '<img src="/fetched" onerror="window.ran = true"><b>bold</b>'
RICH_ANSWER = [
    *("<think>\nA private", " thought\n</think>\n\n", "Some **bo", "ld** text ", b"\xf0\x9f", b"\xa6\x99"),
    *("\n\n```python\nprint(", "'<hi>')\n", "```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n"),
    f"{MARKUP}\n\n<style>@import '/fetched';</style><script>window.ran = true</script>\n\n",
    "<link rel=prefetch href=/fetched><meta http-equiv=refresh content='0;/fetched'><iframe src=/fetched></iframe>\n\n",
    "![picture](/fetched) [script](javascript:window.ran=true) [link](https://example.test/)",
]


def test_a_real_model_answers_sensibly_and_nothing_leaves_the_origin(
    page: Page, smollm: Callable[[str], Path], tmp_path: Path
) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(request.url))
    with serving(smollm("Q8_0"), tmp_path, temperature=0, context=256) as site:
        page.goto(site.origin)
        ask(page, "What is the capital of France?")
        expect(answers(page)).to_contain_text("Paris")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"^wasm · [\d.]+ tokens/s · context \d+% full$"))
        expect(page.locator("#details")).to_contain_text(re.compile(r"Adapter.+Precisionf16Context\d+ of 256 tokens"))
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
    button(page, "Stop").click()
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
    expect(chat.get_by_role("dialog")).to_be_hidden()
    chat.reload()

    button(chat, "Edit").first.click()
    chat.get_by_role("textbox", name="Edited text").fill("uno")
    button(chat, "Save").click()
    request = last_request(chat)
    assert request["messages"] == [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "uno"}]
    assert (request["temperature"], request["variables"]) == (0.25, {"enable_thinking": False})
    expect(answers(chat)).to_have_text(["Hello"])
    expect(chat.get_by_role("log")).to_contain_text("the length set in Settings")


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
        expect(questions(page)).to_have_text(["Hello", ("x y " * 100).strip()])
        converse(page, "Again")
        expect(page.locator(".notice").last).to_contain_text("were left out")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_lost_device_is_said_and_the_chat_goes_on_after_loading_again(page: Page, tmp_path: Path) -> None:
    page.add_init_script(RECORD_CHATS)
    model = scripted_gguf(tmp_path / "endless.gguf", ["la", " di", " da\n\n"], endless=True)
    with serving(model, tmp_path, backend="webgpu", context=1 << 14) as site:
        site.worker_prefix = PROBE
        page.goto(site.origin)
        ask(page, "Hello")
        expect(page.get_by_role("status")).to_contain_text("webgpu · ")
        expect(page.locator("#details")).to_contain_text(re.compile(r"swiftshader.*packed-f16"))
        page.workers[0].evaluate("probe.devices[0].destroy()")
        expect(page.get_by_role("alert")).to_contain_text("the GPU device was lost")
        wait_until_idle(page)
        kept = answers(page).inner_text().split()

        button(page, "Load the model again").click()
        ask(page, "Go on")
        question, answer, follow_up = contents(page.evaluate("chats[1]"))
        assert (question, answer.split(), follow_up) == ("Hello", kept, "Go on")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_stopped_answer_is_marked_and_says_what_was_left_out(page: Page, tmp_path: Path) -> None:
    model = scripted_gguf(tmp_path / "m.gguf", ["la", " di", " da\n\n"], endless=True)
    with serving(model, tmp_path, context=1 << 16) as site:
        page.goto(site.origin)
        expect(box(page)).to_be_enabled()
        import_chats(page, linear_export({"Long": ["Long", "x y " * 13000]}))
        button(page, "Long").click()
        expect(answers(page)).to_have_count(1)
        ask(page, "Go on")
        button(page, "Stop").click()
        wait_until_idle(page)
        page.reload()
        expect(page.locator(".notice").last).to_have_text(
            re.compile(r"^The oldest 2 messages were left out.* Stopped\.$")
        )


def test_a_double_click_sends_once_and_stops_nothing(page: Page, endless: Site) -> None:
    page.goto(endless.origin)
    box(page).fill("Sing")
    button(page, "Send").dblclick()
    expect(answers(page)).to_contain_text("la di da")
    expect(button(page, "Stop")).to_be_visible()
    expect(questions(page)).to_have_text(["Sing"])


def test_a_files_sampling_holds_until_the_user_sets_another(page: Page, tmp_path: Path) -> None:
    page.add_init_script(RECORD_CHATS)
    advice = {"temp": 0.6, "top_k": 20, "top_p": 7.0}
    with serving(scripted_gguf(tmp_path / "m.gguf", ["Hello"], sampling=advice), tmp_path) as site:
        page.goto(site.origin)
        converse(page, "one")
        assert [last_request(page).get(name) for name in ("temperature", "top_k", "top_p")] == [0.6, 20, None]
        button(page, "Settings").click()
        expect(page.get_by_label("Temperature")).to_have_attribute("placeholder", "0.6 (model's)")
        page.get_by_label("Temperature").fill("0")
        button(page, "Apply").click()
        converse(page, "two")
        assert [last_request(page)[name] for name in ("temperature", "top_k")] == [0, 20]

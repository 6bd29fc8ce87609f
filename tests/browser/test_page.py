"""The chat page, as a person uses it."""

import re
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect

from tests.browser.conftest import Tiny
from tests.browser.loopback import PROBE, Site, serving

# Records what the page asks of its worker.
RECORD_CHATS = """
window.chats = [];
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (request) {
  if (request.method === "chat") chats.push(JSON.parse(request.json).messages);
  post.call(this, request);
};
"""
MARKUP = '<img src="/fetched" onerror="window.ran = true"><b>bold</b>'


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def ask(page: Page, text: str) -> None:
    """Sends a message and waits for its answer to begin."""
    answers = page.locator(".assistant:not(:empty)")
    before = answers.count()
    page.get_by_role("textbox", name="Message").fill(text)
    press(page, "Send")
    expect(answers).to_have_count(before + 1)


def stop(page: Page) -> None:
    press(page, "Stop")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()


def test_a_real_model_answers_sensibly_and_nothing_leaves_the_origin(
    page: Page, smollm: Callable[[str], Path], tmp_path: Path
) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(request.url))
    with serving(smollm("Q8_0"), tmp_path, temperature=0, context=256) as site:
        page.goto(site.origin)
        ask(page, "What is the capital of France?")
        expect(page.locator(".assistant")).to_contain_text("Paris")
        expect(page.get_by_role("status")).to_have_text(
            re.compile(r"webgpu · .*swiftshader.* · packed-f16 · [\d.]+ tokens/s")
        )
    assert page.evaluate("crossOriginIsolated")
    assert any(url.endswith("pyodide.asm.wasm") for url in requested), "the worker's requests were not seen"
    assert [url for url in requested if not url.startswith(f"{site.origin}/")] == []


def test_stop_follow_up_and_new_chat_with_markup_kept_as_text(page: Page, site: Site) -> None:
    page.add_init_script(RECORD_CHATS)
    page.goto(site.origin)
    ask(page, MARKUP)
    stop(page)
    stopped_at = page.locator(".assistant").text_content()
    ask(page, "Go on")
    stop(page)

    assert page.locator(".user").all_text_contents() == [MARKUP, "Go on"]
    assert page.locator(".assistant").first.text_content() == stopped_at
    assert page.locator("#transcript p *").count() == 0
    assert [turn["content"] for turn in page.evaluate("chats[1]")] == [MARKUP, stopped_at, "Go on"]

    press(page, "New chat")
    expect(page.get_by_role("log")).to_be_empty()
    ask(page, "Hello")
    assert page.evaluate("chats[2]") == [{"role": "user", "content": "Hello"}]


def test_a_full_context_is_said(page: Page, tiny: Tiny, tmp_path: Path) -> None:
    with serving(tiny.path, tmp_path, temperature=0, context=32) as site:
        page.goto(site.origin)
        ask(page, "Hello")
        expect(page.locator(".notice")).to_contain_text("context")

        page.get_by_role("textbox", name="Message").fill("x y " * 100)
        press(page, "Send")
        expect(page.get_by_role("alert")).to_contain_text("context")
        expect(page.get_by_role("textbox", name="Message")).to_have_value(("x y " * 100).strip())
        expect(page.get_by_role("button", name="Send")).to_be_enabled()


def test_a_lost_device_is_said_and_the_chat_goes_on_after_loading_again(page: Page, site: Site) -> None:
    site.worker_prefix = PROBE
    page.add_init_script(RECORD_CHATS)
    page.goto(site.origin)
    ask(page, "Hello")
    page.workers[0].evaluate("probe.devices[0].destroy()")
    expect(page.get_by_role("alert")).to_contain_text("the GPU device was lost")
    kept = page.locator(".assistant").text_content()

    press(page, "Load the model again")
    ask(page, "Go on")
    assert [turn["content"] for turn in page.evaluate("chats[1]")] == ["Hello", kept, "Go on"]
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_browser_without_webgpu_is_told_so(page: Page, site: Site) -> None:
    site.worker_prefix = "delete WorkerNavigator.prototype.gpu;"
    page.goto(site.origin)
    expect(page.get_by_role("alert")).to_contain_text("WebGPU is not available")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()

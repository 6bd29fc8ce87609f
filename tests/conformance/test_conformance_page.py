"""The whole default suite through its page in an exported site, as someone would run it on a phone."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from tests.support.scripted import scripted_gguf
from webgguf.browser import chromium, firefox
from webgguf.conformance.suite import Choice
from webgguf.hosting import running

pytestmark = pytest.mark.heavy
PATIENCE_MS = 20 * 60 * 1000


def launch(playwright, lane):
    if lane == "firefox":
        program = next(filter(None, map(shutil.which, firefox.PROGRAMS)))
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=program, firefox_user_prefs=firefox.PREFERENCES
        )
    return playwright.chromium.launch(executable_path=chromium.find_program(), args=["--enable-unsafe-webgpu"])


@pytest.mark.parametrize("lane", ["chromium", "chromium-default-limits", "firefox"])
def test_every_case_passes_or_is_skipped_for_a_missing_feature(lane, tmp_path):
    subprocess.run([sys.executable, "-m", "webgguf", "export", tmp_path / "site"], check=True)
    app = Starlette(routes=[Mount("/under/here", StaticFiles(directory=tmp_path / "site"))])
    with running(app) as origin, sync_playwright() as playwright:
        page = launch(playwright, lane).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{origin}/under/here/conformance.html")
        if lane.endswith("default-limits"):
            page.get_by_label("default limits").check()
        page.get_by_role("button", name="Run").click()
        page.locator("#run:enabled").wait_for()
        outcome = page.locator("output").text_content()
        report = json.loads(page.evaluate("fetch(document.querySelector('#json').href).then((r) => r.text())"))

    (entry,) = report["adapters"]
    print(f"{lane}: {entry['seconds']:.0f} s")
    assert [case for case in entry["cases"] if case["status"] == "fail"] == []
    assert outcome.startswith("Fit to use")
    assert [case["name"] for case in entry["cases"]] == Choice().names()[:-2]
    assert [model["status"] for model in entry["models"]] == ["pass"]
    # Firefox is the lane that runs real f16 shaders, so it may not skip them.
    assert entry["f16"] == (lane == "firefox")
    assert {case["status"] for case in entry["cases"] if case["dtype"] == "f16"} == {"pass" if entry["f16"] else "skip"}
    skipped = [case for case in entry["cases"] if case["reason"] and case["dtype"] != "f16"]
    assert {case["reason"] for case in skipped} <= {"the adapter lacks subgroups"}
    assert {case["variant"] for case in skipped} <= {"subgroups", "int16"}
    if lane.endswith("default-limits"):
        assert entry["limits"]["maxComputeWorkgroupStorageSize"] == 16384
        assert "subgroups" not in entry["features"]


def test_from_the_chat_page_through_refusals_a_cancel_and_several_reports(tmp_path):
    model = scripted_gguf(tmp_path / "hello.gguf", ["Hello"])
    subprocess.run([sys.executable, "-m", "webgguf", "export", tmp_path / "site", "--model", model], check=True)
    app = Starlette(routes=[Mount("/under/here", StaticFiles(directory=tmp_path / "site", html=True))])
    with running(app) as origin, sync_playwright() as playwright:
        context = launch(playwright, "chromium").new_context()
        context.set_default_timeout(PATIENCE_MS)
        chat = context.new_page()
        chat.goto(f"{origin}/under/here/")
        chat.locator("#message:enabled").wait_for()
        chat.get_by_role("status").click()
        with context.expect_page() as opened:
            chat.get_by_role("link", name="computes correctly").click()
        page = opened.value
        chat.close()
        report = page.frame_locator("iframe")

        def run(patterns, cancel_at=None):
            page.get_by_label("Only these cases").fill(patterns)
            page.get_by_role("button", name="Run").click()
            if cancel_at:
                page.get_by_text(cancel_at).wait_for()
                page.get_by_role("button", name="Cancel").click()
            page.locator("#run:enabled").wait_for()
            expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
            return page.locator("output").text_content()

        assert "The pattern '*f16*' matches" in run("f16")
        assert run("fill-f16-7-at-2") == "Nothing was checked. 0 ran. 1 skipped, because the adapter lacks shader-f16."
        expect(report.get_by_role("heading", name="Nothing was checked.")).to_be_visible(timeout=PATIENCE_MS)
        assert run("", cancel_at="Running set_rows").startswith("The run was stopped before its end.")
        expect(report.get_by_role("cell", name="pass").first).to_be_visible(timeout=PATIENCE_MS)
        assert report.locator("html").evaluate("(root) => root.offsetHeight > 500")

        page.get_by_label("of your own").set_input_files(tmp_path / "site/index.html")
        assert re.match("The suite could not run: index.html is .*GGUF", run("fill-f32-7-at-2"))
        assert page.locator("iframe").count() == 0

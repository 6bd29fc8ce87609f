"""The whole default suite through its page in an exported site, as someone would run it on a phone."""

import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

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
        page.locator("button:enabled").wait_for()
        outcome = page.locator("output").text_content()
        report = json.loads(page.evaluate("fetch(document.querySelector('#json').href).then((r) => r.text())"))

    (entry,) = report["adapters"]
    print(f"{lane}: {entry['seconds']:.0f} s")
    assert [case for case in entry["cases"] if case["status"] == "fail"] == []
    assert outcome == "Finished. Nothing failed."
    assert [case["name"] for case in entry["cases"]] == Choice().names()[:-2]
    assert [model["status"] for model in entry["models"]] == ["pass"]
    # Firefox is the lane that runs real f16 shaders, so it may not skip them.
    assert entry["f16"] == (lane == "firefox")
    assert {case["status"] for case in entry["cases"] if case["dtype"] == "f16"} == {"pass" if entry["f16"] else "skip"}
    assert all(case["dtype"] == "f16" or case["variant"] == "subgroups" for case in entry["cases"] if case["reason"])
    if lane.endswith("default-limits"):
        assert entry["limits"]["maxComputeWorkgroupStorageSize"] == 16384
        assert "subgroups" not in entry["features"]

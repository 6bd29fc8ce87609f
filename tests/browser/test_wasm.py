"""The `wasm` back end through the JavaScript API."""

import shutil
from pathlib import Path

from playwright.sync_api import Page

from tests.browser.conftest import Tiny
from tests.browser.driving import API_HELPERS, load, open_blank
from tests.browser.loopback import Site, plain_host
from webgguf.browser.site import ASSETS


def assert_answers_as_numpy_does(page: Page, tiny: Tiny) -> None:
    assert page.evaluate("([prompt, count]) => greedy(prompt, count)", [tiny.prompt, len(tiny.tokens)]) == tiny.tokens


def test_auto_prefers_threads_to_a_software_adapter(page: Page, site: Site, tiny: Tiny) -> None:
    info = load(open_blank(page, site), "/files/tiny.gguf", threads=3)
    assert (info["backend"], info["adapter"]) == ("wasm", "CPU (relaxed SIMD, 3 threads)")
    assert "software" in info["reason"]
    assert_answers_as_numpy_does(page, tiny)


def test_a_page_that_is_not_isolated_gets_one_thread(page: Page, tiny: Tiny, tmp_path: Path) -> None:
    shutil.copytree(ASSETS, tmp_path, dirs_exist_ok=True)
    shutil.copy(tiny.path, tmp_path / "tiny.gguf")
    (tmp_path / "blank.html").write_text("<!doctype html>")
    with plain_host(tmp_path) as origin:
        page.goto(f"{origin}/blank.html")
        page.evaluate(API_HELPERS)
        info = load(page, "/tiny.gguf", backend="wasm", threads=3)
        assert "1 thread, as the page is not cross-origin isolated" in info["adapter"]
        assert_answers_as_numpy_does(page, tiny)

"""The static site, on a host that sets no headers, and the main path in each browser."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, Playwright, expect

from tests.browser.conftest import launch_firefox
from tests.browser.driving import (
    PATIENCE_MS,
    WAIT_UNTIL_KEPT,
    answers,
    ask,
    button,
    import_chats,
    linear_export,
    wait_until_idle,
)
from tests.browser.loopback import plain_host, serving
from tests.browser.nginx import debian_nginx
from tests.support.scripted import scripted_gguf
from webgguf.browser.chromium import find_program
from webgguf.browser.export import export_site
from webgguf.errors import Error


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return scripted_gguf(tmp_path_factory.mktemp("model") / "a model #1.gguf", ["Hello", " there"])


@pytest.fixture(scope="module")
def host_folder(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("host")
    subprocess.run([sys.executable, "-m", "webgguf", "export", folder / "some/path", "--model", model], check=True)
    return folder


def assert_answers(page: Page, backend: str) -> None:
    ask(page, "Hi")
    wait_until_idle(page)
    expect(answers(page).last).to_have_text("Hello there")
    expect(page.get_by_role("status")).to_contain_text(f"{backend} · ")


# Under automation, Firefox now and then never starts a worker's worker; see docs/browser.md.
@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.flaky(reruns=3))])
def without_webgpu(request: pytest.FixtureRequest, playwright: Playwright) -> Iterator[Browser]:
    if request.param == "firefox":
        browser = launch_firefox(playwright, webgpu=False)
    else:
        browser = playwright.chromium.launch(executable_path=find_program())
    with browser:
        yield browser


def test_under_a_sub_path_without_webgpu_and_then_offline(without_webgpu: Browser, host_folder: Path) -> None:
    page = without_webgpu.new_page()
    page.set_default_timeout(PATIENCE_MS)
    with plain_host(host_folder) as origin:
        page.goto(f"{origin}/some/path/", wait_until="commit")
        assert_answers(page, "wasm")
        assert page.evaluate("async () => [crossOriginIsolated, await navigator.gpu?.requestAdapter() ?? null]") == [
            True,
            None,
        ]
        page.evaluate(WAIT_UNTIL_KEPT)
    page.reload()
    expect(answers(page)).to_have_count(1)
    assert_answers(page, "wasm")
    assert page.evaluate("crossOriginIsolated")


def test_without_isolation(without_webgpu: Browser, host_folder: Path) -> None:
    page = without_webgpu.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.add_init_script("delete Navigator.prototype.serviceWorker")
    with plain_host(host_folder) as origin:
        page.goto(f"{origin}/some/path/")
        assert_answers(page, "wasm")
        assert not page.evaluate("crossOriginIsolated")


@pytest.mark.heavy
def test_firefox_with_webgpu(playwright: Playwright, model: Path, tmp_path: Path) -> None:
    with launch_firefox(playwright) as firefox, serving(model, tmp_path, backend="webgpu") as site:
        page = firefox.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(site.origin)
        assert_answers(page, "webgpu")


def test_the_local_server_may_go_after_one_visit(page: Page, model: Path, tmp_path: Path) -> None:
    with serving(model, tmp_path) as site:
        page.goto(site.origin)
        assert_answers(page, "wasm")
        page.evaluate(WAIT_UNTIL_KEPT)
    page.reload()
    assert_answers(page, "wasm")


@pytest.mark.heavy
def test_a_kept_site_opens_when_its_server_never_answers(page: Page, model: Path, tmp_path: Path) -> None:
    with serving(model, tmp_path) as site:
        page.goto(site.origin)
        assert_answers(page, "wasm")
        page.evaluate(WAIT_UNTIL_KEPT)
        site.silent = True
        page.reload()
        assert_answers(page, "wasm")


def test_on_debians_nginx_and_then_offline_with_code_and_maths(page: Page, host_folder: Path, tmp_path: Path) -> None:
    with debian_nginx(host_folder, tmp_path) as origin:
        page.goto(f"{origin}/some/path/", wait_until="commit")
        assert_answers(page, "wasm")
        page.evaluate(WAIT_UNTIL_KEPT)
    page.reload()
    expect(answers(page)).to_have_count(1)
    import_chats(page, linear_export({"id": ["Rich", "$x^2$\n\n```python\nimport this\n```"]}))
    button(page, "Rich").click()
    expect(page.locator(".hljs-keyword")).to_have_text("import")
    expect(page.locator(".katex")).to_be_visible()
    assert page.evaluate("async () => (await document.fonts.load('1em KaTeX_Main')).length") == 1


def test_an_export_replaces_one_of_version_1_and_no_other_folder(model: Path, tmp_path: Path) -> None:
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(Error, match="not an earlier export"):
        export_site(tmp_path, model, {})
    assert (tmp_path / "index.html").read_text() == "mine"

    shutil.copy(Path(__file__).with_name("fixtures") / "site-settings-v1.json", tmp_path / "settings.json")
    (tmp_path / "model").mkdir()
    for name in "old model.gguf", "notes.txt":
        (tmp_path / "model" / name).touch()
    export_site(tmp_path, model, {})
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == [model.name, "notes.txt"]

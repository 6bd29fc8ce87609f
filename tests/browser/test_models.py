"""Choosing a model on the page, and the cache that keeps it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tests.browser.driving import answers, ask, button, completion, load, open_blank
from tests.browser.loopback import Site, plain_host, serving
from tests.support.scripted import scripted_gguf

MIB = 1 << 20
STORED = "async () => (await webgguf.cachedModels()).map(({ name, size, stored }) => [name, stored, size])"
DROP = """async (url) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([await (await fetch(url)).blob()], "dropped.gguf"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
WATCH_READS = """
self.largestRead = 0;
const read = FileSystemSyncAccessHandle.prototype.read;
FileSystemSyncAccessHandle.prototype.read = function (into, options) {
  largestRead = Math.max(largestRead, into.byteLength);
  return read.call(this, into, options);
};
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Of several download chunks."""
    return scripted_gguf(tmp_path_factory.mktemp("large") / "large.gguf", ["Large", " model"], padding_mib=40)


@pytest.fixture
def site(large: Path, tmp_path: Path) -> Iterator[Site]:
    """A site with no model of its own, whose /files has `large.gguf` and `small.gguf`."""
    (tmp_path / "large.gguf").symlink_to(large)
    scripted_gguf(tmp_path / "small.gguf", ["Small", " model"])
    with serving(None, tmp_path) as running:
        yield running


def look_up(page: Page, text: str) -> None:
    page.get_by_role("textbox", name="URL or Hub name").fill(text)
    button(page, "Look up").click()


def assert_says(page: Page, text: str) -> None:
    ask(page, "Hi")
    expect(answers(page).last).to_have_text(text)


def test_a_url_is_sized_up_then_downloaded_with_progress_listed_and_deleted(page: Page, site: Site) -> None:
    page.goto(site.origin)
    look_up(page, f"{site.origin}/files/large.gguf")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"large.gguf is 44 MB\.\s+It fits: it takes \d+ MB"))
    assert site.bytes_asked < 16 * MIB

    page.clock.install()
    site.stall_from = 16 * MIB
    button(page, "Download").click()
    expect(page.locator("#loading")).to_contain_text("Downloading: 17 MB of 44 MB")
    page.clock.fast_forward(10_000)
    site.stall_from = 24 * MIB
    expect(page.locator("#loading")).to_contain_text(re.compile(r"Downloading: 25 MB of 44 MB, \d+ (s|min) left"))
    site.stall_from = None
    assert_says(page, "Large model")

    site.ranges.clear()
    page.reload()
    assert_says(page, "Large model")
    assert site.bytes_asked == 1

    button(page, "large").click()
    expect(page.locator("#cached")).to_contain_text("large.gguf44 MB")
    button(page, "Delete large.gguf").click()
    expect(page.locator("#cached li")).to_have_count(0)


def test_a_model_that_does_not_fit_is_said_before_its_download(
    page: Page, smollm: Callable[[str], Path], tmp_path: Path
) -> None:
    (tmp_path / "real.gguf").symlink_to(smollm("Q8_0"))
    with serving(None, tmp_path, context=1 << 21) as site:
        page.goto(site.origin)
        look_up(page, "files/real.gguf")
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"real.gguf is 145 MB\.\s+It does not fit"))
        expect(button(page, "Try anyway")).to_be_visible()
    assert site.bytes_asked < 16 * MIB


def test_a_hub_name_on_another_origin(page: Page, site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    names = ["m-BF16.gguf", "m-Q4_0_4_4.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-Q8_0.gguf", "README.md"]
    (site.folder / "api/models/owner").mkdir(parents=True)
    (site.folder / "api/models/owner/repo").write_text(json.dumps({"siblings": [{"rfilename": n} for n in names]}))
    (files := site.folder / "owner/repo/resolve/main").mkdir(parents=True)
    for name in "m-Q4_0", "m-Q8_0":
        scripted_gguf(files / f"{name}.gguf", ["I am ", name])
    monkeypatch.setenv("HF_ENDPOINT", hub := f"{site.origin}/files")
    with serving(None, site.folder) as other:
        page.goto(other.origin)
        for text, said in {
            "owner/absent": "no such public Hub repo",
            "owner/repo:F16": "no single file for F16",
            "owner/repo": "m-Q8_0.gguf is",
            "owner/repo:q4_0": "m-Q4_0.gguf is",
        }.items():
            look_up(page, text)
            expect(page.get_by_role("dialog")).to_contain_text(said)
        button(page, "Download").click()
        assert_says(page, "I am m-Q4_0")
        assert page.evaluate("localStorage['webgguf/last-model']") == f"{hub}/owner/repo/resolve/main/m-Q4_0.gguf"


def test_each_bad_file_is_named_nothing_is_cached_and_a_dropped_file_then_works(page: Page, site: Site) -> None:
    (site.folder / "page.gguf").write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    (site.folder / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    (site.folder / "nothing.gguf").touch()
    (site.folder / "half.gguf").write_bytes((site.folder / "small.gguf").read_bytes()[:-1000])
    causes = {
        "/files/absent.gguf": "Error: cannot fetch .* HTTP 404",
        "/no-length/page.gguf": "FormatError: .*HTML",
        "/files/pointer.gguf": "FormatError: .*LFS",
        "/files/nothing.gguf": "FormatError: .*empty",
        "/files/half.gguf": "FormatError: .*cut short",
    }
    open_blank(page, site)
    for url, cause in causes.items():
        assert re.match(cause, page.evaluate("(url) => failure(webgguf.load(url))", url))
    assert page.evaluate(STORED) == []

    page.goto(site.origin)
    look_up(page, "/files/pointer.gguf")
    expect(page.get_by_role("dialog")).to_contain_text("Git LFS pointer")
    page.set_input_files("#model-file", site.folder / "page.gguf")
    expect(page.get_by_role("alert")).to_contain_text("an HTML page")
    page.evaluate(DROP, "/files/small.gguf")
    assert_says(page, "Small model")


def test_a_download_resumes_after_a_dropped_connection_and_a_closed_tab(page: Page, site: Site, large: Path) -> None:
    size = large.stat().st_size
    site.drop_from = 16 * MIB
    open_blank(page, site)
    assert "stopped part-way" in page.evaluate("failure(webgguf.load('/files/large.gguf'))")
    assert page.evaluate(STORED) == [["large.gguf", 16 * MIB, size]]

    site.drop_from, site.stall_from = None, 32 * MIB
    tab = open_blank(page.context.new_page(), site)
    script = """(bytes) => new Promise((reached) => {
      webgguf.load("/files/large.gguf", { onProgress: ({ done }) => done === bytes && reached() });
    })"""
    tab.evaluate(script, 32 * MIB)
    assert "being loaded" in page.evaluate("failure(webgguf.deleteCachedModel('/files/large.gguf'))")
    tab.close()
    site.stall_from = None
    assert page.evaluate(STORED) == [["large.gguf", 32 * MIB, size]]

    site.ranges.clear()
    load(page, "/files/large.gguf")
    assert completion(page) == "Large model"
    assert {asked.start for asked in site.ranges if asked.start >= 8 * MIB} == {32 * MIB, 40 * MIB}
    assert page.evaluate(STORED) == [["large.gguf", size, size]]


def test_two_tabs_download_once_and_a_cached_model_streams(page: Page, site: Site) -> None:
    site.stall_from = 16 * MIB
    tabs = [open_blank(each, site) for each in (page, page.context.new_page())]
    start = """(stage) => new Promise((reached) => {
      window.loading = webgguf.load("/files/large.gguf", { onProgress: (p) => p.stage === stage && reached() });
    })"""
    for tab, stage in zip(tabs, ["Downloading", "Waiting for another tab"], strict=True):
        tab.evaluate(start, stage)
    site.stall_from = None
    for tab in tabs:
        tab.evaluate("async () => { window.model = await loading; }")
        assert completion(tab) == "Large model"
    assert [asked.start for asked in site.ranges].count(32 * MIB) == 1

    site.worker_prefix = WATCH_READS
    with page.expect_worker() as worker:
        load(page, "/files/large.gguf")
    assert 0 < worker.value.evaluate("largestRead") <= 8 * MIB


def test_a_changed_file_replaces_the_cached_one_whole_or_part(page: Page, site: Site) -> None:
    path = site.folder / "changing.gguf"
    open_blank(page, site)
    scripted_gguf(path, ["one"], padding_mib=12)
    site.drop_from = 8 * MIB
    assert "stopped part-way" in page.evaluate("failure(webgguf.load('/files/changing.gguf'))")
    site.drop_from = None
    for word in "two", "six":
        scripted_gguf(path, [word], padding_mib=12)  # the same size
        load(page, "/files/changing.gguf")
        assert completion(page) == word


@pytest.mark.parametrize("way", ["no-range", "no-length"])
def test_a_server_that_does_less(page: Page, site: Site, way: str) -> None:
    load(open_blank(page, site), f"/{way}/large.gguf")
    assert completion(page) == "Large model"
    (site.folder / "large.gguf").unlink()
    load(page, f"/{way}/large.gguf")
    assert completion(page) == "Large model"


def test_a_full_quota_is_said_and_the_model_still_runs(page: Page, large: Path, tmp_path: Path) -> None:
    with serving(large, tmp_path) as site:
        devtools = page.context.new_cdp_session(open_blank(page, site))
        devtools.send("Storage.overrideQuotaForOrigin", {"origin": site.origin, "quotaSize": 30 * MIB})
        page.goto(site.origin)
        expect(page.get_by_role("alert")).to_contain_text("large.gguf was not cached")
        expect(page.get_by_role("alert")).to_contain_text("storage is full")
        assert_says(page, "Large model")
        assert open_blank(page, site).evaluate(STORED) == []


def test_version_1_of_the_cache_opens_with_its_server_gone(page: Page, site: Site, tmp_path: Path) -> None:
    with plain_host(tmp_path) as gone:
        url = f"{gone}/gone.gguf"
    fixture = (Path(__file__).with_name("fixtures") / "cache-v1.js").read_text()
    open_blank(page, site).evaluate(fixture, [url, "/files/small.gguf"])
    load(page, url)
    assert completion(page) == "Small model"

"""Choosing a model on the page, and the cache that keeps it."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router

from tests.browser.driving import answers, ask, button, completion, eventually, load, open_blank
from tests.browser.loopback import CORS, Site, plain_host, serving
from tests.support.scripted import scripted_gguf
from webgguf.hosting import running

MIB = 1 << 20
STORED = "async () => (await webgguf.cachedModels()).map(({ name, size, stored }) => [name, stored, size])"
# The timers that notice a stall fire when a test says so, and never because the machine is slow.
HOLD_STALL_TIMERS = """{
  const [set, clear, held] = [setTimeout, clearTimeout, new Map()];
  self.setTimeout = (act, ms, ...rest) => {
    if (ms !== 30000) return set(act, ms, ...rest);
    const id = set(() => {});
    held.set(id, act);
    return id;
  };
  self.clearTimeout = (id) => held.delete(id) || clear(id);
  AbortSignal.timeout = () => new AbortController().signal;
  self.stall = () => held.forEach((act, id) => held.delete(id) && act());
}"""
SAFARIS_LOCK = """{
  const open = FileSystemFileHandle.prototype.createSyncAccessHandle;
  let refusals = 2;
  FileSystemFileHandle.prototype.createSyncAccessHandle = function () {
    return refusals-- > 0 ? Promise.reject(new DOMException("", "InvalidStateError")) : open.call(this);
  };
}"""
LOAD_UNTIL = """([url, bytes]) => new Promise((reached) => {
  window.outcome = failure(webgguf.load(url, { onProgress: ({ done }) => done === bytes && reached() }));
})"""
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
    with serving(None, tmp_path) as served:
        served.worker_prefix = HOLD_STALL_TIMERS
        yield served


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
    page.reload()
    expect(page.get_by_role("dialog", name="Models")).to_be_visible()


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
            "qwen3:0.6b": "no such public Hub repo: Qwen/Qwen3-0.6B-GGUF",  # a short name
            "owner/repo:F16": "no single file for F16",
            "owner/repo": "m-Q8_0.gguf is",
            "hf.co/owner/repo:Q4_0": "m-Q4_0.gguf is",
            "https://huggingface.co/owner/repo/tree/main": "m-Q8_0.gguf is",
            "owner/repo/m-Q4_0.gguf": "m-Q4_0.gguf is",
            "https://hf.co/owner/repo/blob/main/m-Q8_0.gguf": "m-Q8_0.gguf is",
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


@pytest.mark.heavy
def test_a_busy_hub_that_redirects_and_then_is_gone(page: Page, site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    asked: list[str] = []

    def hub(request: Request) -> Response:
        asked.append(path := request.url.path)
        if asked.count(path) == 1:
            return Response("Slow down", 429, CORS)
        if path.startswith("/api/"):
            return Response(json.dumps({"siblings": [{"rfilename": "m-Q4_0.gguf"}]}), headers=CORS)
        return RedirectResponse(f"{site.origin}/files/small.gguf", 302, CORS)  # which exposes no ETag or Content-Range

    with serving(None, site.folder) as other:
        with running(Router([Route("/{path:path}", hub)])) as origin:
            monkeypatch.setenv("HF_ENDPOINT", origin)
            page.goto(other.origin)
            look_up(page, "owner/repo:Q4_0")
            button(page, "Download").click()
            assert_says(page, "Small model")
        button(page, "m-Q4_0").click()
        look_up(page, "owner/repo:Q4_0")
        expect(button(page, "Load")).to_be_visible()


def test_a_working_model_outlives_each_successor_that_fails(page: Page, site: Site) -> None:
    (site.folder / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    plain = scripted_gguf(site.folder / "plain.gguf", ["Plain"], template="")
    page.goto(site.origin)
    look_up(page, "files/plain.gguf")
    expect(page.get_by_role("dialog")).to_contain_text("plain.gguf has no chat template")
    expect(page.locator("#download")).to_be_hidden()
    look_up(page, "files/small.gguf")
    button(page, "Download").click()
    assert_says(page, "Small model")

    page.evaluate(DROP, "/files/picture.png")
    expect(page.get_by_role("alert")).to_contain_text("is not a GGUF file")
    page.set_input_files("#model-file", plain)
    expect(page.get_by_role("alert")).to_contain_text("no chat template")
    button(page, "small").click()
    look_up(page, "files/large.gguf")
    site.stall_from = 16 * MIB
    button(page, "Download").click()
    button(page, "Cancel").click()
    assert_says(page, "Small model")
    page.reload()
    assert_says(page, "Small model")


@pytest.mark.heavy
def test_a_successor_that_the_device_refuses_may_be_given_the_room(page: Page, site: Site) -> None:
    page.add_init_script("delete Navigator.prototype.serviceWorker")  # which could supply a good worker
    page.goto(site.origin)
    expect(page.get_by_role("dialog")).to_be_visible()
    page.set_input_files("#model-file", site.folder / "small.gguf")
    assert_says(page, "Small model")
    site.worker_prefix = "throw new Error('no room');"
    page.set_input_files("#model-file", site.folder / "large.gguf")
    expect(page.get_by_role("alert")).to_contain_text("large did not load")
    site.worker_prefix = ""
    button(page, "Unload the current model and retry").click()
    assert_says(page, "Large model")


def test_a_cancelled_model_is_not_loaded_again_unasked(page: Page, large: Path, tmp_path: Path) -> None:
    page.add_init_script("window.Worker = class { postMessage() {} terminate() {} }")
    with serving(large, tmp_path) as site:
        page.goto(site.origin)
        button(page, "Cancel").click()
        page.reload()
        expect(page.get_by_role("dialog", name="Models")).to_be_visible()
        expect(page.locator("#loading")).to_be_hidden()


def test_a_look_up_reads_only_the_start_and_blames_the_right_thing(page: Page, site: Site) -> None:
    page.add_init_script("delete Navigator.prototype.serviceWorker")  # which could supply a good worker
    page.goto(site.origin)
    look_up(page, "/held/large.gguf")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"does not tell the size of large.gguf\.\s+It fits"))
    eventually(lambda: site.held == 0)
    look_up(page, "/no-length/small.gguf")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"small.gguf\.\s+It fits"))

    site.worker_prefix = "not JavaScript at all"
    look_up(page, "/files/small.gguf")
    expect(page.get_by_role("dialog")).to_contain_text("The page's own files did not start")


def test_busy_servers_and_held_files_are_tried_again(page: Page, site: Site) -> None:
    site.worker_prefix += SAFARIS_LOCK
    site.stall_from, site.refusals = 8 * MIB, [503, 429]
    open_blank(page, site).evaluate(LOAD_UNTIL, ["/files/large.gguf", 8 * MIB])
    site.refusals, site.stall_from = [500, 429], None
    assert page.evaluate("outcome") == "no error"
    assert site.refusals == []
    [(_, stored, size)] = page.evaluate(STORED)
    assert stored == size


@pytest.mark.heavy
@pytest.mark.parametrize("within", ["headers", "body"])
def test_a_stall_is_retried_and_then_said(page: Page, site: Site, within: str) -> None:
    last = 40 * MIB
    site.stall_from, site.drop_from, site.hang = (last, None, False) if within == "headers" else (None, last, True)
    with open_blank(page, site).expect_worker() as worker:
        page.evaluate(LOAD_UNTIL, ["/files/large.gguf", last])
    for attempt in range(1, 5):
        eventually(lambda: [asked.start for asked in site.ranges].count(last) == attempt)  # noqa: B023
        worker.value.evaluate("setTimeout(stall, 100)")
    assert re.search("stopped part-way: .*sent nothing for 30 s", page.evaluate("outcome"))


@pytest.mark.heavy
def test_the_cached_copy_works_until_its_successor_does(page: Page, site: Site) -> None:
    path = scripted_gguf(site.folder / "changing.gguf", ["old"], padding_mib=12)
    load(open_blank(page, site), "/files/changing.gguf")
    page.evaluate("() => { console.warn = (text) => { window.warning = text; }; }")

    path.write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    load(page, "/files/changing.gguf")
    assert (completion(page), "an HTML page" in page.evaluate("warning")) == ("old", True)

    size = scripted_gguf(path, ["new"], padding_mib=12).stat().st_size
    site.drop_from = 8 * MIB
    load(page, "/files/changing.gguf")
    assert (completion(page), "stopped part-way" in page.evaluate("warning")) == ("old", True)
    assert page.evaluate(STORED) == [["changing.gguf", size, size]]

    site.drop_from = None
    load(page, "/files/changing.gguf")
    assert completion(page) == "new"
    folders = """async () => {
      const root = await (await navigator.storage.getDirectory()).getDirectoryHandle("webgguf");
      return (await Array.fromAsync((await root.getDirectoryHandle("models-v1")).keys())).length;
    }"""
    assert page.evaluate(folders) == 1
    page.evaluate("webgguf.deleteCachedModel('/files/changing.gguf')")
    assert page.evaluate(folders) == 0


def test_a_change_that_only_the_date_shows_ends_the_download(page: Page, site: Site, large: Path) -> None:
    (path := site.folder / "dated.gguf").write_bytes(large.read_bytes())
    site.stall_from = 8 * MIB
    with serving(None, site.folder) as other:  # another origin cannot see the ETag
        open_blank(page, other).evaluate(LOAD_UNTIL, [f"{site.origin}/files/dated.gguf", 8 * MIB])
        os.utime(path, (0, 0))
        site.stall_from = None
        assert "the file changed on the server" in page.evaluate("outcome")
        [(_, stored, size)] = page.evaluate(STORED)
        assert stored < size

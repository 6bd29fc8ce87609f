"""The JavaScript API, with good files, bad files and failing machinery."""

import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from gguf import GGUFReader
from playwright.sync_api import Page, Playwright

from tests.browser.conftest import Tiny
from tests.browser.loopback import PROBE, Site
from tests.support.tiny import tiny_gguf

MIB = 1 << 20
HELPERS = """async () => {
  window.webgguf = await import("/webgguf.js");
  window.failure = (promise) => promise.then(() => "no error", (error) => `${error.name}: ${error.message}`);
  window.greedy = async (prompt, maxTokens, options) => {
    const tokens = [];
    for await (const piece of model.complete(prompt, { maxTokens, temperature: 0, ...options })) {
      tokens.push(...piece.tokens);
      window.lastPiece = piece;
    }
    return tokens;
  };
}"""


def open_blank(page: Page, site: Site) -> Page:
    page.goto(f"{site.origin}/blank")
    page.evaluate(HELPERS)
    return page


@pytest.fixture
def client(page: Page, site: Site) -> Page:
    return open_blank(page, site)


def load(page: Page, url: str, **options: Any) -> Any:
    script = "async ([url, options]) => (window.model = await webgguf.load(url, options)).info"
    return page.evaluate(script, [url, options])


def assert_answers_as_numpy_does(page: Page, tiny: Tiny) -> None:
    assert page.evaluate("([prompt, count]) => greedy(prompt, count)", [tiny.prompt, len(tiny.tokens)]) == tiny.tokens


def write_scattered(model: Path, out: Path) -> None:
    """A sparse copy whose tensors lie in reverse order, 256 MiB apart, from just under 2 GiB to well past 4."""
    reader = GGUFReader(model)
    header = bytearray(model.read_bytes()[: reader.data_offset])
    with out.open("wb") as file:
        for index, tensor in enumerate(reversed(reader.tensors)):
            offset = (7 + index) * 256 * MIB
            end_of_entry = tensor.field.offset + sum(part.nbytes for part in tensor.field.parts)
            struct.pack_into("<Q", header, end_of_entry - 8, offset)
            file.seek(reader.data_offset + offset)
            file.write(tensor.data.tobytes())
        file.seek(0)
        file.write(header)
    assert out.stat().st_size > 5 << 30


def test_each_bad_download_is_named_and_a_later_load_works(client: Page, site: Site, tiny: Tiny) -> None:
    (site.folder / "page.gguf").write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    (site.folder / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    (site.folder / "nothing.gguf").touch()
    (site.folder / "half.gguf").write_bytes(tiny.path.read_bytes()[:-1000])
    causes = {
        "/files/absent.gguf": ("Error", "HTTP 404"),
        "/no-length/page.gguf": ("FormatError", "HTML"),
        "/files/pointer.gguf": ("FormatError", "LFS"),
        "/files/nothing.gguf": ("FormatError", "empty"),
        "/files/half.gguf": ("FormatError", "cut short"),
        "/dropped/tiny.gguf": ("Error", "the download of tiny.gguf stopped part-way"),
    }
    failures = client.evaluate("(urls) => Promise.all(urls.map((url) => failure(webgguf.load(url))))", list(causes))
    for failure, (name, cause) in zip(failures, causes.values(), strict=True):
        assert failure.startswith(f"{name}: ")
        assert cause in failure

    load(client, "/no-range/tiny.gguf", precision="f32")
    assert_answers_as_numpy_does(client, tiny)


@pytest.mark.parametrize("source", ["'/files/scattered.gguf'", "document.querySelector('input').files[0]"])
def test_tensors_past_4_gib_and_out_of_order(client: Page, site: Site, tiny: Tiny, source: str) -> None:
    write_scattered(tiny.path, site.folder / "scattered.gguf")
    client.set_input_files("input", site.folder / "scattered.gguf")
    client.evaluate(f"async () => {{ window.model = await webgguf.load({source}, {{ precision: 'f32' }}); }}")
    assert_answers_as_numpy_does(client, tiny)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("throw new Error('broken script');", "broken script"),
        ("setTimeout(() => self.close(), 500);", "the worker died: it was ended"),
        ("WebAssembly.Memory.prototype.grow = () => { throw new RangeError('no more'); };", "ran out of memory"),
    ],
    ids=["throws", "is killed", "runs out of memory"],
)
def test_a_worker_that_fails_while_loading_rejects(
    client: Page, site: Site, smollm: Callable[[str], Path], sabotage: str, cause: str
) -> None:
    (site.folder / "real.gguf").symlink_to(smollm("Q8_0"))  # its vocabulary outgrows Python's first heap
    site.worker_prefix = sabotage
    assert cause in client.evaluate("failure(webgguf.load('/files/real.gguf'))")


def test_aborting_a_load(client: Page) -> None:
    script = "failure(webgguf.load('/files/tiny.gguf', { signal: AbortSignal.timeout(100) }))"
    assert client.evaluate(script).startswith("TimeoutError")


def test_generating_allocates_nothing_and_survives_being_cut_off(client: Page, site: Site, tiny: Tiny) -> None:
    site.worker_prefix = PROBE
    assert load(client, "/files/tiny.gguf", precision="f32")["dispatchesPerToken"] > 0
    assert_answers_as_numpy_does(client, tiny)
    assert client.evaluate("[lastPiece.finishReason, lastPiece.usage.completionTokens]") == ["length", len(tiny.tokens)]

    allocations = client.workers[0].evaluate("probe.allocations")
    assert allocations > 0
    assert len(client.evaluate("(prompt) => greedy(prompt, 64)", tiny.prompt)) == 64
    assert client.workers[0].evaluate("probe.allocations") == allocations

    client.evaluate("async () => { for await (const _ of model.complete('The quick', { temperature: 0 })) break; }")
    assert_answers_as_numpy_does(client, tiny)
    assert client.evaluate("failure(greedy('x y '.repeat(5000), 1))").startswith("ContextError")
    client.evaluate("model.close()")
    assert client.evaluate("failure(greedy('Hello', 1))") == "Error: the model is closed"


def test_loading_holds_at_most_128_mib_however_slow_the_gpu(client: Page, site: Site) -> None:
    large = tiny_gguf(site.folder, "llama", hidden_size=256, intermediate_size=16384, num_hidden_layers=8)
    assert large.stat().st_size > 384 * MIB
    site.worker_prefix = PROBE + "probe.fenceDelay = 400;"
    load(client, f"/files/{large.name}", context=64)
    written, peak = client.workers[0].evaluate("[probe.written, probe.peakHeld]")
    assert written > 384 * MIB
    assert 0 < peak <= 128 * MIB


def test_firefox_with_shader_f16(playwright: Playwright, site: Site, tiny: Tiny) -> None:
    program = shutil.which("firefox-esr") or pytest.fail("firefox-esr is not on PATH; `make test` installs it")
    preferences: dict[str, str | float | bool] = {"dom.webgpu.enabled": True, "gfx.webgpu.ignore-blocklist": True}
    with playwright.firefox.launch(
        channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
    ) as firefox:
        page = open_blank(firefox.new_page(), site)
        assert load(page, "/files/tiny.gguf", precision="f16")["precision"] == "f16"
        assert_answers_as_numpy_does(page, tiny)

"""Split models, and models that are refused before their download, in a browser."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

import webgguf
from tests.browser.driving import answers, ask, button, completion, load, open_blank
from tests.browser.loopback import Site, serving
from tests.support.downloads import split, unsupported
from tests.support.edit_gguf import edited
from tests.support.scripted import scripted_gguf


@pytest.fixture
def site(tmp_path: Path) -> Iterator[Site]:
    with serving(None, tmp_path) as running:
        yield running


@pytest.fixture
def parts(llama_tool: Callable[[str], str], tmp_path: Path) -> list[Path]:
    """They are also the repo `owner/repo` of a Hub at /files."""
    whole = scripted_gguf(tmp_path / "whole.gguf", ["In", " parts"])
    files = split(llama_tool("llama-gguf-split"), whole, tmp_path / "owner/repo/resolve/main/m-Q4_K_M")
    (tmp_path / "api/models/owner").mkdir(parents=True)
    siblings = [{"rfilename": name} for name in ("m-Q8_0.gguf", *(file.name for file in files))]
    (tmp_path / "api/models/owner/repo").write_text(json.dumps({"siblings": siblings}))
    return files


def test_a_headless_browser_runs_a_split_model(parts: list[Path]) -> None:
    with webgguf.load(parts[1], backend="webgpu") as model:
        assert "".join(piece.text for piece in model.complete("Hi", temperature=0)) == "In parts"


def test_a_split_model_is_cached_and_deleted_as_one(page: Page, site: Site, parts: list[Path]) -> None:
    size, folder = sum(part.stat().st_size for part in parts), f"{site.origin}/files/owner/repo/resolve/main"
    script = """async (hub) => {
      const seen = [];
      window.model = await webgguf.load("owner/repo:Q4_K_M", { hub, onProgress: (step) => seen.push(step) });
      return seen.filter(({ stage }) => stage === "Downloading").map(({ done, total }) => [done, total]);
    }"""
    progress = open_blank(page, site).evaluate(script, f"{site.origin}/files")
    assert completion(page) == "In parts"
    assert (progress, progress[-1]) == (sorted(progress), [size, size])
    listed = {"url": f"{folder}/{parts[0].name}", "name": parts[0].name, "size": size, "stored": size}
    assert page.evaluate("webgguf.cachedModels()") == [listed]

    for part in parts[2:]:
        part.unlink()
    load(page, f"{folder}/{parts[-1].name}")
    assert completion(page) == "In parts"
    page.evaluate("(url) => webgguf.deleteCachedModel(url)", listed["url"])
    assert page.evaluate("webgguf.cachedModels()") == []
    assert re.search(f"{parts[2].name}: HTTP 404", page.evaluate("(url) => failure(webgguf.load(url))", listed["url"]))


def test_a_file_of_the_site_wins_over_a_hub_name(page: Page, site: Site) -> None:
    scripted_gguf(site.folder / "model", ["Local"])
    load(open_blank(page, site), "files/model", hub=f"{site.origin}/files")
    assert completion(page) == "Local"


def test_the_page_takes_several_files(page: Page, site: Site, parts: list[Path]) -> None:
    page.goto(site.origin)
    expect(page.get_by_role("dialog")).to_be_visible()
    page.set_input_files("#model-file", [*parts[:2], parts[3]])
    expect(page.get_by_role("alert")).to_contain_text(f"{parts[2].name} is missing")
    page.set_input_files("#model-file", [*parts, site.folder / "whole.gguf"])
    expect(page.get_by_role("alert")).to_contain_text("whole.gguf is not another part")
    page.set_input_files("#model-file", parts[::-1])
    ask(page, "Hi")
    expect(answers(page).last).to_have_text("In parts")
    expect(button(page, "m-Q4_K_M")).to_be_visible()


def test_sentencepiece_and_the_rarer_filters_work_in_pyodide(page: Page, site: Site) -> None:
    template = "{{ messages[0].content | truncate(9) | center(9) }}{{ 'é' | urlencode | wordcount - 1 }}"
    model = scripted_gguf(site.folder / "m.gguf", ["<0x41>", "b"], template=template)
    edited(model, site.folder / "pieces.gguf", {"tokenizer.ggml.model": "llama"})
    load(open_blank(page, site), "/files/pieces.gguf")
    pieces = page.evaluate("collect(model.chat([{ role: 'user', content: 'ab ab' }], { temperature: 0 }))")
    assert "".join(piece["text"] for piece in pieces) == "Ab"
    assert pieces[-1]["usage"]["promptTokens"] == 4  # BOS, "ab" twice and "1": this vocabulary spells no whitespace


def test_what_cannot_run_is_refused_by_name_before_its_download(page: Page, site: Site) -> None:
    open_blank(page, site)
    for cause, file in unsupported(scripted_gguf(site.folder / "m.gguf", ["Hi"]), site.folder).items():
        failure = page.evaluate("(url) => failure(webgguf.load(url))", f"/files/{file.name}")
        assert re.match(f"UnsupportedError: .*{cause}", failure)
    assert site.bytes_asked < 2 << 20
    assert page.evaluate("webgguf.cachedModels()") == []

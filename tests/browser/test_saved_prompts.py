"""Saved prompts in the origin private file system: the JavaScript API's, and the page's chats'."""

from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tests.browser.conftest import Tiny
from tests.browser.driving import answers, button, converse, delete, eventually, load, open_blank
from tests.browser.loopback import Site, serving
from tests.support.scripted import scripted_gguf

pytestmark = pytest.mark.heavy

DOCUMENT = "0123456789" * 30
SAVED = "async () => (await (await import('/webgguf.js')).cachedPrompts()).map(({ name }) => name)"
TRUNCATE_THE_SMALLEST = """async () => {
  let folder = await navigator.storage.getDirectory();
  for (const name of ["webgguf", "prompts-v1", "notes"]) folder = await folder.getDirectoryHandle(name);
  const files = await Promise.all((await Array.fromAsync(folder.values())).map((file) => file.getFile()));
  const [{ name }] = files.sort((a, b) => a.size - b.size);
  const file = await (await folder.getFileHandle(name)).createWritable({ keepExistingData: true });
  await file.truncate(1000);
  await file.close();
}"""
LEAVE_A_STATE_WITH_NO_CHAT = """async () => {
  let folder = await navigator.storage.getDirectory();
  for (const name of ["webgguf", "prompts-v1", "chat-gone"])
    folder = await folder.getDirectoryHandle(name, { create: true });
  const file = await (await folder.getFileHandle("entry", { create: true })).createWritable();
  await file.write("state");
  await file.close();
}"""
RECORD_USAGE = """
window.Worker = class extends Worker {
  constructor(...what) {
    super(...what);
    this.addEventListener("message", ({ data }) => {
      if (data.kind === "item") window.usage = JSON.parse(data.json)?.usage ?? window.usage;
    });
  }
};
"""


def test_a_later_load_reuses_what_is_whole_and_a_full_quota_costs_no_answer(page: Page, site: Site, tiny: Tiny) -> None:
    def in_a_new_load() -> tuple[list[int], int]:
        load(page, "/files/tiny.gguf", backend="wasm", context=512, promptCache="notes")
        return page.evaluate("(text) => greedy(text, 6)", DOCUMENT), page.evaluate("lastPiece.usage.cachedTokens")

    open_blank(page, site)
    tokens, cached = in_a_new_load()
    assert (cached, page.evaluate(SAVED)) == (0, ["notes"])
    assert in_a_new_load() == (tokens, page.evaluate("lastPiece.usage.promptTokens") - 1)
    page.evaluate(TRUNCATE_THE_SMALLEST)
    assert in_a_new_load() == (tokens, 256)

    page.evaluate("webgguf.deleteCachedPrompts()")
    usage = page.evaluate("async () => (await navigator.storage.estimate()).usage")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": site.origin, "quotaSize": usage + 1000})
    assert page.evaluate("(text) => greedy(text, 6)", DOCUMENT) == tokens
    assert page.evaluate(SAVED) == []


def test_a_chat_is_not_read_again_after_a_reload_and_its_state_goes_with_it(page: Page, tmp_path: Path) -> None:
    page.context.add_init_script(RECORD_USAGE)
    model = scripted_gguf(tmp_path / "hello.gguf", ["Hello", " there"])
    with serving(model, tmp_path, backend="wasm", context=1024) as site:
        page.goto(site.origin)
        converse(page, "One", DOCUMENT)
        before = page.evaluate("usage.prompt_tokens")
        page.evaluate(LEAVE_A_STATE_WITH_NO_CHAT)
        page.reload()
        expect(answers(page)).to_have_count(2)
        converse(page, "And then?")
        assert page.evaluate("usage.cached_tokens") >= before > len(DOCUMENT)
        (first,) = page.evaluate(SAVED)

        button(page, "New chat").click()
        converse(page, "Two")
        (second,) = set(page.evaluate(SAVED)) - {first}
        delete(page, "One")
        eventually(lambda: page.evaluate(SAVED) == [second])

        page.locator("#open-picker").click()
        expect(page.locator("#states")).to_contain_text("kB")
        button(page, "Clear what models have read").click()
        expect(page.locator("#states")).to_be_hidden()
        assert page.evaluate(SAVED) == []
        expect(answers(page)).to_have_text(["Hello there"])

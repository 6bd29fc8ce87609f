"""What tests do to the chat page, and to a blank page that has imported the JavaScript API."""

import json
import time
from collections.abc import Callable
from typing import Any

from playwright.sync_api import FilePayload, Locator, Page, expect

from tests.browser.loopback import Site

PATIENCE_MS = 180_000  # SwiftShader on a busy machine is slow, and no test here is about time
# Records what the page asks of its worker.
RECORD_CHATS = """
window.chats = [];
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (request, ...more) {
  if (request.method === "chat") chats.push(JSON.parse(request.json));
  post.call(this, request, ...more);
};
"""
NO_WORKER = "window.Worker = class { postMessage() {} terminate() {} }"
REFUSE_WRITES = """
const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (...what) {
  if (sessionStorage.full) throw new DOMException("", "QuotaExceededError");
  return put.apply(this, what);
};
"""
HAND_OVER = """([how, files, text]) => {
  const data = new DataTransfer();
  for (const [name, type, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name, { type }));
  if (text) data.setData("text/plain", text);
  const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
  return !document.activeElement.dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, options));
}"""
KEPT = "async () => Boolean(await caches.match('settings.json'))"
WAIT_UNTIL_KEPT = f"async () => {{ while (!(await ({KEPT})())) await new Promise((go) => setTimeout(go, 50)); }}"
API_HELPERS = """async () => {
  window.webgguf = await import("/webgguf.js");
  window.failure = (promise) => promise.then(() => "no error", (error) => `${error.name}: ${error.message}`);
  window.collect = async (answer) => {
    const pieces = [];
    for await (const piece of answer) pieces.push(piece);
    return pieces;
  };
  window.greedy = async (prompt, maxTokens) => {
    const pieces = await collect(model.complete(prompt, { maxTokens, temperature: 0 }));
    window.lastPiece = pieces.at(-1);
    return pieces.flatMap((piece) => piece.tokens);
  };
}"""


def open_blank(page: Page, site: Site) -> Page:
    page.goto(f"{site.origin}/blank")
    page.evaluate(API_HELPERS)
    return page


def load(page: Page, url: str, **options: Any) -> Any:
    script = """async ([url, options]) => {
      window.model?.close();
      window.model = await webgguf.load(url, options);
      return model.info;
    }"""
    return page.evaluate(script, [url, options])


def completion(page: Page) -> str:
    pieces = page.evaluate("collect(model.complete('Hi', { temperature: 0, maxTokens: 64 }))")
    return "".join(piece["text"] for piece in pieces)


def button(scope: Page | Locator, name: str) -> Locator:
    return scope.get_by_role("button", name=name, exact=True)


def box(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message")


def answers(page: Page) -> Locator:
    return page.locator(".assistant .text:not(:empty)")


def send(page: Page, text: str) -> None:
    box(page).fill(text)
    button(page, "Send").click()


def ask(page: Page, text: str) -> None:
    """Sends a message and waits for its answer to begin."""
    expect(box(page)).to_be_enabled()
    before = answers(page).count()
    send(page, text)
    expect(answers(page)).to_have_count(before + 1)


def attach(page: Page, files: dict[str, bytes]) -> None:
    expect(button(page, "Attach files")).to_be_enabled()
    payloads: list[FilePayload] = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    page.set_input_files("#attach-file", payloads)


def hand_over(page: Page, how: str, files: dict[str, bytes], text: str = "", kind: str = "") -> Any:
    """Whether the page took the drop or the paste."""
    expect(button(page, "Attach files")).to_be_enabled()
    return page.evaluate(HAND_OVER, [how, [[name, kind, list(data)] for name, data in files.items()], text])


def wait_until_idle(page: Page) -> None:
    expect(button(page, "Send")).to_be_visible()


def last_request(page: Page) -> dict[str, Any]:
    wait_until_idle(page)
    return dict(page.evaluate("chats.at(-1)"))


def contents(request: dict[str, Any]) -> list[str]:
    return [message["content"] for message in request["messages"]]


def converse(page: Page, *questions: str) -> None:
    for question in questions:
        ask(page, question)
        wait_until_idle(page)


def questions(page: Page) -> Locator:
    return page.locator(".user .text")


def titles(page: Page) -> Locator:
    return page.get_by_role("navigation").locator(".title")


def edit(page: Page, index: int, text: str) -> None:
    button(page, "Edit").nth(index).click()
    page.get_by_role("textbox", name="Edited text").fill(text)
    button(page, "Save").click()


def delete(page: Page, title: str) -> None:
    button(page, title).hover()
    button(page, f"Delete {title}").click()


def exported(page: Page) -> Any:
    with page.expect_download() as download:
        button(page, "Export chats").click()
    return json.loads(download.value.path().read_text())


def import_chats(page: Page, export: Any) -> None:
    file: FilePayload = {"name": "chats.json", "mimeType": "application/json", "buffer": json.dumps(export).encode()}
    page.set_input_files("#import-file", file)


def stored(page: Page, name: str) -> list[Any]:
    """What one object store of the page's database holds."""
    script = """(name) => new Promise((resolve) => {
      indexedDB.open("webgguf").onsuccess = ({ target: { result: db } }) => {
        db.transaction(name).objectStore(name).getAll().onsuccess = ({ target }) => resolve(target.result);
        db.close();
      };
    })"""
    return list(page.evaluate(script, name))


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)


def linear_export(chats: dict[str, list[str]]) -> Any:
    """An export of version 1, from each chat's id and its turns."""
    listed = [
        {
            "version": 1,
            "id": name,
            "updated": 1798200000000 + index,
            "messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)],
        }
        for index, (name, turns) in enumerate(chats.items())
    ]
    return {"version": 1, "chats": listed}

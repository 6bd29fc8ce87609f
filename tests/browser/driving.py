"""What tests do to the chat page, and to a blank page that has imported the JavaScript API."""

from typing import Any

from playwright.sync_api import Locator, Page, expect

from tests.browser.loopback import Site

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


def wait_until_idle(page: Page) -> None:
    expect(button(page, "Send")).to_be_visible()

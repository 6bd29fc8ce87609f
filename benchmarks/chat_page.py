"""What the chat page costs with 500 chats, one of them of 400 messages, against one short chat.

It counts the CPU time of the page's main thread. A stand-in for the worker gives the tokens, so no model is measured.
"""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Browser, FilePayload, sync_playwright

from webgguf.browser.chromium import find_program
from webgguf.browser.site import create_app
from webgguf.hosting import running

RUNS = 5
ANSWER = "A paragraph with **bold** words and `code`, of the length that models write.\n\n- one\n- two\n\n" * 3
WORKER = """window.Worker = class {
  terminate() {}
  async postMessage({ call, method }) {
    const reply = (kind, value) => this.onmessage({ data: { call, kind, json: JSON.stringify(value) } });
    if (method === "load") reply("item", { context: 4096, has_chat_template: true, sampling: {} });
    if (method !== "chat") return;
    for (let token = 1; token <= 100; token++) {
      await new Promise((go) => setTimeout(go, 20));
      reply("item", { text: token % 25 ? "word " : "end.\\n\\n", tokens: [0] });
    }
    reply("done", null);
  }
}"""


def chat(number: int, turns: int) -> dict[str, object]:
    pair = [{"role": "user", "content": f"Chat {number}"}, {"role": "assistant", "content": ANSWER}]
    return {"version": 1, "id": str(number), "updated": -number, "messages": pair * turns}


def costs(browser: Browser, origin: str, chats: list[dict[str, object]]) -> dict[str, float]:
    page = browser.new_context(service_workers="block").new_page()
    page.add_init_script(WORKER)
    page.goto(origin)
    page.wait_for_selector("#message:enabled")
    export = json.dumps({"version": 1, "chats": chats}).encode()
    page.set_input_files("#import-file", FilePayload(name="chats.json", mimeType="application/json", buffer=export))
    page.click(".title", timeout=0)
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def thread_ms() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(1000 * float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime")

    def opening() -> None:
        page.reload()
        page.wait_for_selector(".assistant")
        page.wait_for_selector(".title")

    def typing() -> None:
        page.keyboard.type("a" * 50, delay=20)

    def streaming() -> None:
        page.fill("#message", "Go on")
        page.keyboard.press("Enter")
        page.evaluate("new Promise((done) => new MutationObserver(done).observe(send, { attributes: true }))")

    def median_ms(act: Callable[[], None]) -> float:
        spent = []
        for _ in range(RUNS):
            before = 0 if act is opening else thread_ms()  # the count starts again with each document
            act()
            spent.append(thread_ms() - before)
        return round(statistics.median(spent))

    return {act.__name__: median_ms(act) for act in (opening, typing, streaming)}


def main() -> None:
    with running(create_app(Path(__file__), {})) as origin, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program())
        short = costs(browser, origin, [chat(0, 2)])
        long = costs(browser, origin, [chat(0, 200), *(chat(number, 2) for number in range(1, 500))])
    print(json.dumps({act: {"short_ms": short[act], "long_ms": long[act]} for act in short}, indent=2))


if __name__ == "__main__":
    main()

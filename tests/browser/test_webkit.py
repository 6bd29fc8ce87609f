"""The WASM path in WebKit, the engine of Safari. Playwright cannot drive Debian's build, so WebDriver does."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.browser.driving import PATIENCE_MS
from tests.browser.loopback import serving
from webgguf.hosting import listen, origin_of

pytestmark = pytest.mark.heavy

Command = Callable[..., Any]
CONVERSE = """
const finish = arguments[0];
const until = async (condition) => {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 50));
};
const text = (selector) => document.querySelector(selector)?.textContent;
(async () => {
  await until(() => !message.disabled);
  message.value = "What is the capital of France?";
  composer.requestSubmit();
  await until(() => !send.hidden);
  finish({ answer: text(".assistant .text"), status: text("#status"), problem: text("#problem-text") });
})();
"""


@pytest.fixture
def webkit() -> Iterator[Command]:
    """Sends a command to a new WebDriver session."""
    if not (shutil.which("WebKitWebDriver") and shutil.which("xvfb-run")):
        pytest.fail("WebKitWebDriver or xvfb-run is not on PATH; `make test` installs them")
    with listen(None) as free:
        origin, port = origin_of(free), free.getsockname()[1]

    def post(path: str, **body: Any) -> Any:
        with build_opener(ProxyHandler({})).open(Request(origin + path, json.dumps(body).encode())) as response:
            return json.load(response)["value"]

    def new_session() -> str:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while time.monotonic() < deadline and driver.poll() is None:
            with suppress(OSError):  # until the driver listens
                wanted = {"alwaysMatch": {"timeouts": {"script": PATIENCE_MS}}}
                return str(post("/session", capabilities=wanted)["sessionId"])
            time.sleep(0.1)
        pytest.fail("WebKit did not start")

    with subprocess.Popen(["xvfb-run", "-a", "WebKitWebDriver", f"--port={port}"], start_new_session=True) as driver:
        try:
            session = new_session()
            yield lambda path, **body: post(f"/session/{session}/{path}", **body)
        finally:
            os.killpg(driver.pid, signal.SIGTERM)


def test_a_real_model_answers_on_wasm(webkit: Command, smollm: Callable[[str], Path], tmp_path: Path) -> None:
    with serving(smollm("Q8_0"), tmp_path, temperature=0, context=256) as site:
        webkit("url", url=site.origin)
        seen = webkit("execute/async", script=CONVERSE, args=[])
    assert "Paris" in (seen["answer"] or ""), seen
    assert seen["status"].startswith("wasm · ")

"""The npm package, installed as its users install it."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tests.browser.loopback import plain_host
from tests.conftest import ROOT
from tests.support.scripted import scripted_gguf

pytestmark = pytest.mark.heavy

TOOLS = ("vite@8.4.5", "typescript@7.1.2")
USE = """
const model = await load("model.gguf", { onProgress: ({ done }) => done.toFixed() });
for await (const piece of model.chat([{ role: "user", content: "Hi" }], { maxTokens: 8 })) {
  document.body.append(piece.text);
}
model.close();
"""
AS_OPENAI = f"""
import type OpenAI from {json.dumps(str(ROOT / "web/node_modules/openai/index.mjs"))};
import {{ load }} from "webgguf";
const {{ completions }} = (await load("model.gguf")).chat;
const whole: OpenAI.ChatCompletion = await completions.create({{ messages: [{{ role: "user", content: "Hi" }}] }});
const chunks: AsyncIterable<OpenAI.ChatCompletionChunk> = await completions.create({{ messages: [], stream: true }});
"""
# Neither WASM nor a GPU may be touched by the main thread.
GUARD = "delete window.WebAssembly; delete Navigator.prototype.gpu;"


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def app(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("app")
    run(ROOT / "web", "npm", "run", "dist")  # what is left of `prepack`, since pytest has built the assets
    run(ROOT / "web", "npm", "pack", "--ignore-scripts", "--pack-destination", folder)
    (folder / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
    run(folder, "npm", "install", "--no-audit", "--no-fund", *folder.glob("*.tgz"), *TOOLS)
    (folder / "public").mkdir()
    scripted_gguf(folder / "public/model.gguf", ["Hello", " there"])
    (folder / "main.ts").write_text(f'import {{ load }} from "webgguf";{USE}')
    (folder / "index.html").write_text('<!doctype html><body><script type="module" src="/main.ts"></script>')
    return folder


def assert_answers(page: Page, url: str) -> None:
    page.add_init_script(GUARD)
    page.add_init_script("onerror = (message) => document.body.append(`failed: ${message}`)")
    page.goto(url)
    expect(page.locator("body")).to_have_text(re.compile("there|failed"))
    assert page.locator("body").inner_text() == "Hello there"


@contextmanager
def vite(app: Path, *arguments: str) -> Iterator[str]:
    headers = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
    (app / "vite.config.js").write_text(f"export default {json.dumps({'server': {'headers': headers}})}")
    command = ["node", "node_modules/vite/bin/vite.js", *arguments, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=app, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            plain = (re.sub(r"\x1b\[\d+m", "", line) for line in server.stdout)
            yield next(found[0] for line in plain if (found := re.search(r"http://\S+", line)))
        finally:
            server.terminate()


def test_its_types_accept_good_code_and_refuse_bad(app: Path) -> None:
    (app / "bad.ts").write_text('import { load } from "webgguf";\n// @ts-expect-error\nload("m", { context: "big" });')
    options = "--strict", "--noEmit", "--target", "es2022", "--module", "preserve"
    (app / "openai.ts").write_text(AS_OPENAI)
    run(app, "npx", "tsc", *options, "--skipLibCheck", "openai.ts")
    run(app, "npx", "tsc", *options, "main.ts", "bad.ts")


def test_a_vite_app_in_development(page: Page, app: Path) -> None:
    with vite(app) as url:
        assert_answers(page, url)


def test_a_vite_app_built(page: Page, app: Path) -> None:
    run(app, "npx", "vite", "build")
    with vite(app, "preview") as url:
        assert_answers(page, url)


def test_a_plain_script_tag(page: Page, app: Path) -> None:
    script = f'import {{ load }} from "../node_modules/webgguf/dist/webgguf.js";{USE}'
    (app / "public/plain.html").write_text(f'<!doctype html><body><script type="module">{script}</script>')
    with plain_host(app) as origin:
        assert_answers(page, f"{origin}/public/plain.html")

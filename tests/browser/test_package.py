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

TOOLS = ("vite7@npm:vite@7.3.8", "vite8@npm:vite@8.4.5", "webpack@5.114.4", "typescript@7.1.2")
VITES = ("vite7", "vite8")
USE = """
const model = await load("model.gguf", { onProgress: ({ done }) => done.toFixed() });
let text = "";
for await (const piece of model.chat([{ role: "user", content: "Hi" }], { maxTokens: 8 })) text += piece.text;
for await (const piece of model.complete("Hi", { grammar: 'root ::= "!"' })) text += piece.text;
document.body.append(text);
model.close();
"""
AS_OPENAI = f"""
import type OpenAI from {json.dumps(str(ROOT / "web/node_modules/openai/index.mjs"))};
import {{ load }} from "webgguf";
const {{ completions }} = (await load("model.gguf")).chat;
const whole: OpenAI.ChatCompletion = await completions.create({{ messages: [{{ role: "user", content: "Hi" }}] }});
const chunks: AsyncIterable<OpenAI.ChatCompletionChunk> = await completions.create({{ messages: [], stream: true }});
"""
WEBPACK = """
const config = { ...JSON.parse(process.argv[1]), performance: false };
require("webpack")(config, (error, stats) => process.stdout.write(String(error ?? stats.toString("errors-warnings"))));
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
    page.add_init_script("onunhandledrejection = ({ reason }) => onerror(reason)")
    page.goto(url)
    expect(page.locator("body")).to_have_text(re.compile("there|failed"))
    assert page.locator("body").inner_text() == "Hello there!"


@contextmanager
def vite(app: Path, version: str, *arguments: str) -> Iterator[str]:
    headers = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
    (app / "vite.config.js").write_text(f"export default {json.dumps({'server': {'headers': headers}})}")
    command = ["node", f"node_modules/{version}/bin/vite.js", *arguments, "--host", "127.0.0.1", "--port", "0"]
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


@pytest.mark.parametrize("version", VITES)
def test_a_vite_app_in_development(page: Page, app: Path, version: str) -> None:
    with vite(app, version, "--force") as url:
        assert_answers(page, url)


@pytest.mark.parametrize("version", VITES)
def test_a_vite_app_built(page: Page, app: Path, version: str) -> None:
    run(app, "node", f"node_modules/{version}/bin/vite.js", "build")
    with vite(app, version, "preview") as url:
        assert_answers(page, url)


@pytest.mark.parametrize("mode", ["development", "production"])
def test_a_webpack_app(page: Page, app: Path, mode: str) -> None:
    (app / "main.js").write_text((app / "main.ts").read_text())
    config = {"mode": mode, "entry": "./main.js", "output": {"path": str(app / "public" / mode)}}
    assert run(app, "node", "--eval", WEBPACK, json.dumps(config)) == "webpack compiled successfully"
    (app / f"public/{mode}.html").write_text(f'<!doctype html><body><script src="{mode}/main.js"></script>')
    with plain_host(app / "public") as origin:
        assert_answers(page, f"{origin}/{mode}.html")


def test_a_plain_script_tag(page: Page, app: Path) -> None:
    script = f'import {{ load }} from "../node_modules/webgguf/dist/webgguf.js";{USE}'
    (app / "public/plain.html").write_text(f'<!doctype html><body><script type="module">{script}</script>')
    with plain_host(app) as origin:
        assert_answers(page, f"{origin}/public/plain.html")

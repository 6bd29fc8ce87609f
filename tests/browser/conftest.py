import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader
from playwright.sync_api import Browser, Page, Playwright, expect, sync_playwright

import webgguf
from tests.browser.driving import PATIENCE_MS, RECORD_CHATS
from tests.browser.loopback import Site, serving
from tests.support.scripted import scripted_gguf
from tests.support.tiny import CONTROL_TOKENS, tiny_gguf
from webgguf.browser.chromium import find_program

expect.set_options(timeout=PATIENCE_MS)


@dataclass
class Tiny:
    """A tiny model, and the tokens that NumPy picks greedily after `prompt`."""

    path: Path
    prompt: str
    tokens: list[int]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory: pytest.TempPathFactory) -> Tiny:
    path, prompt = tiny_gguf(tmp_path_factory.mktemp("tiny"), "llama", "Q8_0"), "Once upon a time"
    output = next(tensor for tensor in GGUFReader(path, "r+").tensors if tensor.name == "output.weight")
    output.data[: len(CONTROL_TOKENS)] = 0  # no answer ends by itself, so there is always one to interrupt
    with webgguf.load(path, backend="numpy", precision="f32") as model:
        tokens = [token for piece in model.complete(prompt, max_tokens=6, temperature=0) for token in piece.tokens]
        ranked = np.sort(model.logits(model.tokenizer.encode(prompt) + tokens[:-1])[-len(tokens) :])
    assert len(set(tokens)) > 4
    assert (ranked[:, -1] - ranked[:, -2]).min() > 0.05, "rounding could change a choice this close"
    return Tiny(path, prompt, tokens)


@pytest.fixture(scope="module")
def playwright(request: pytest.FixtureRequest) -> Iterator[Playwright]:
    """Playwright occupies this thread's event loop, so it starts after `tiny` is made and ends with the module."""
    if any("tiny" in test.fixturenames for test in request.session.items if test.module is request.module):
        request.getfixturevalue("tiny")
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def chromium(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(executable_path=find_program(), args=["--enable-unsafe-webgpu"])


def launch_firefox(playwright: Playwright, webgpu: bool = True) -> Browser:
    program = shutil.which("firefox-esr") or pytest.fail("firefox-esr is not on PATH; `make test` installs it")
    preferences: dict[str, str | float | bool] = {"dom.webgpu.enabled": webgpu, "gfx.webgpu.ignore-blocklist": webgpu}
    return playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences)


@pytest.fixture
def page(chromium: Browser) -> Iterator[Page]:
    with chromium.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def site(tiny: Tiny, tmp_path: Path) -> Iterator[Site]:
    shutil.copy(tiny.path, tmp_path / "tiny.gguf")
    with serving(tiny.path, tmp_path, temperature=0) as running:
        yield running


@pytest.fixture
def endless(page: Page, tmp_path: Path) -> Iterator[Site]:
    """A site whose model never ends an answer, so there is always one to interrupt."""
    page.add_init_script(RECORD_CHATS)
    model = scripted_gguf(tmp_path / "endless.gguf", ["la", " di", " da\n\n"], endless=True)
    with serving(model, tmp_path, temperature=0, context=1 << 16) as site:
        yield site


@pytest.fixture
def chat(page: Page, tmp_path: Path) -> Iterator[Page]:
    """The page, with a model that always answers "Hello there"."""
    page.add_init_script(RECORD_CHATS)
    with serving(scripted_gguf(tmp_path / "hello.gguf", ["Hello", " there"]), tmp_path) as site:
        page.goto(site.origin)
        yield page

"""Images through the JavaScript API, and how a browser finds a model's projector."""

import shutil

import numpy as np
import pytest

import webgguf
from tests.browser.driving import load, open_blank
from tests.browser.loopback import publish, serving
from tests.support.pictures import asking, saved, shapes
from tests.support.towers import tower_files

PHOTO = saved(shapes(150, 100))
REPO = "/files/owner/repo/resolve/main"
HELPERS = """async () => {
  window.file = async (url, name) => new File([await (await fetch(url)).blob()], name);
  window.photo = await file("/files/photo.png", "photo.png");
  window.asking = (image) => [{ role: "user", content: [{ type: "image", image }, { type: "text", text: "What?" }] }];
  window.look = async (image = photo, options = {}) => {
    const [stages, prompts] = [new Set(), []];
    const hearing = { onProgress: ({ stage }) => stages.add(stage), onPrompt: ({ tokens }) => prompts.push(tokens) };
    const pieces = await collect(model.chat(asking(image), { maxTokens: 1, logprobs: 5, ...hearing, ...options }));
    return { stages: [...stages], prompts, top: pieces.flatMap(({ logprobs }) => logprobs)[0].top };
  };
}"""


@pytest.fixture(scope="module")
def files():
    return tower_files("idefics3")


@pytest.fixture
def site(page, files, tmp_path):
    publish(tmp_path, {"m-F32.gguf": files.model, "mmproj-other-F16.gguf": files.model, "mmproj-m.gguf": files.mmproj})
    shutil.copy(files.model, tmp_path / "alone.gguf")
    (tmp_path / "photo.png").write_bytes(PHOTO)
    with serving(None, tmp_path) as running:
        open_blank(page, running).evaluate(HELPERS)
        yield running


def assert_as_natively(seen, files, **options):
    with webgguf.load(files.model, "cpu", threads=1, **options) as model:
        pieces = list(model.chat([asking("What?", PHOTO)], max_tokens=1, logprobs=20))
    expected = dict(next(score for piece in pieces for score in piece.logprobs).top)
    assert seen["prompts"] == [pieces[-1].usage.prompt_tokens]
    np.testing.assert_allclose([score for _, score in seen["top"]], [expected[id] for id, _ in seen["top"]], atol=0.02)


def cached(page):
    return [each["name"] for each in page.evaluate("webgguf.cachedModels()") if each["stored"] == each["size"]]


def test_a_repos_projector_comes_at_the_first_image_and_is_then_kept(page, site, files):
    hub = f"{site.origin}/files"
    assert load(page, "owner/repo:F32", hub=hub)["takesImages"]
    page.evaluate("collect(model.chat([{ role: 'user', content: 'Hi' }], { maxTokens: 1 }))")
    assert cached(page) == ["m-F32.gguf"]
    first = page.evaluate("look()")
    assert first["stages"] == ["Downloading", "Loading the vision tower", "Reading the image"]
    assert_as_natively(first, files)
    assert cached(page) == ["m-F32.gguf", "mmproj-m.gguf"]
    assert page.evaluate("async () => look(new Uint8Array(await photo.arrayBuffer()))")["stages"] == []
    assert_as_natively(page.evaluate("async () => look(await createImageBitmap(photo))"), files)

    openai = """async (url) => {
      const messages = [{ role: "user", content: [{ type: "image_url", image_url: { url: url ?? photo } }] }];
      return (await model.chat.completions.create({ messages, max_tokens: 1 })).usage.prompt_tokens;
    }"""
    as_url = page.evaluate(
        "async () => `data:image/png;base64,${new Uint8Array(await photo.arrayBuffer()).toBase64()}`"
    )
    assert 20 < page.evaluate(openai) == page.evaluate(openai, as_url) < first["prompts"][0]
    assert "webgguf fetches no images" in page.evaluate("failure(look('/files/photo.png'))")
    assert "messages[0] is damaged" in page.evaluate("failure(look(photo.slice(0, 200)))")

    for folder in "owner", "api":
        shutil.rmtree(site.folder / folder)
    load(page, f"{REPO}/m-F32.gguf", hub=hub, maxImageTokens=4)
    assert_as_natively(page.evaluate("look()"), files, max_image_tokens=4)


@pytest.mark.heavy
def test_a_projector_is_named_or_comes_with_the_files(page, site, files):
    page.evaluate(f"""async () => {{
      window.weights = await file("/files/alone.gguf", "m.gguf");
      window.tower = await file("{REPO}/mmproj-m.gguf", "mmproj-F32.gguf");
      window.lookWith = async (source, options) => {{
        window.model?.close();
        window.model = await webgguf.load(source, {{ hub: `${{origin}}/files`, ...options }});
        return look();
      }};
    }}""")
    for arguments in "[tower, weights]", "'/files/alone.gguf', { mmproj: tower }", "weights, { mmproj: 'owner/repo' }":
        assert_as_natively(page.evaluate(f"lookWith({arguments})"), files)
    assert "does not take images without its vision tower" in page.evaluate("failure(lookWith('/files/alone.gguf'))")
    assert "no mmproj file" in page.evaluate("failure(lookWith(weights, { mmproj: '/files/alone.gguf' }))")

"""LoRA adapters through the JavaScript API and in the chat page."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import webgguf
from tests.browser.driving import RECORD_CHATS, button, converse, last_request, load, open_blank
from tests.browser.loopback import publish, serving
from tests.lora.conftest import tuned  # noqa: F401
from webgguf.cli import sites

pytestmark = pytest.mark.heavy
NAMES = "adapter_model.safetensors", "adapter_config.json"
PROMPT = "Once upon a time"
ANSWER = """async ([prompt, lora]) =>
  (await collect(model.complete(prompt, { maxTokens: 6, temperature: 0, lora }))).flatMap(({ tokens }) => tokens)"""


def test_the_client_takes_urls_hub_names_and_files_and_keeps_what_it_fetched(page, tuned, tmp_path):  # noqa: F811
    with webgguf.load(tuned.model, "cpu", lora=tuned.folders) as model:
        answers = {name: model.complete(PROMPT, max_tokens=6, temperature=0, lora=name) for name in tuned.logits}
        expected = {name: [token for piece in pieces for token in piece.tokens] for name, pieces in answers.items()}
    publish(tmp_path, {name: tuned.folders["clerk"] / name for name in NAMES})
    shutil.copy(tuned.model, tmp_path / "model.gguf")
    shutil.copytree(tuned.folders["poet"], tmp_path / "poet")
    with serving(None, tmp_path) as site:
        script = """async ([names, hub]) => {
          const chosen = names.map(async (name) => new File([await (await fetch(`/files/poet/${name}`)).blob()], name));
          const lora = { chosen: await Promise.all(chosen), byUrl: "/files/poet/", fromHub: "owner/repo" };
          window.model = await webgguf.load("/files/model.gguf", { backend: "wasm", hub, lora });
          return model.info.loras;
        }"""
        names = open_blank(page, site).evaluate(script, [NAMES, f"{site.origin}/files"])
        assert names == ["chosen", "byUrl", "fromHub"]
        found = [page.evaluate(ANSWER, [PROMPT, name]) for name in [*names, None]]
        assert found == [expected[name] for name in ("poet", "poet", "clerk", None)]

        shutil.rmtree(tmp_path / "poet")
        load(page, "/files/model.gguf", backend="wasm", lora="/files/poet/")
        assert page.evaluate(ANSWER, [PROMPT, None]) == expected["poet"]


def test_the_page_adds_adapters_and_switches_without_loading(page, tuned, tmp_path):  # noqa: F811
    page.context.add_init_script(RECORD_CHATS)
    title = page.locator("#open-picker")
    shutil.copytree(tuned.folders["poet"], tmp_path / "poet")

    def asked():
        converse(page, "Hello")
        request = last_request(page)
        return request.get("lora"), request.get("lora_scale")

    with serving(tuned.model, tmp_path, backend="wasm", context=128, maxTokens=8, temperature=0) as site:
        page.goto(site.origin)
        assert asked() == (None, 0)
        title.click()
        page.get_by_label("An adapter's address").fill("/files/poet/")
        button(page, "Add").click()
        expect(title).to_contain_text("+ poet")
        page.set_input_files("#adapter-files", tuned.model)
        expect(page.get_by_role("alert")).to_contain_text("no LoRA adapter")
        page.set_input_files("#adapter-files", [tuned.folders["clerk"] / name for name in NAMES])
        expect(title).to_contain_text("+ adapter")
        assert asked() == ("adapter", None)

        page.evaluate("window.Worker = undefined")  # so that another load would fail
        title.click()
        page.get_by_role("radio", name="poet").check()
        page.get_by_label("Strength").fill("0.5")
        button(page, "Close").click()
        assert asked() == ("poet", 0.5)
        page.reload()
        assert asked() == ("poet", 0.5)


def test_an_export_holds_its_adapters(tuned, tmp_path):  # noqa: F811
    for name in "poet", "clerk":
        sites.export(tmp_path, str(tuned.model), lora=[f"{name}={tuned.folders[name]}"])
        urls = json.loads((tmp_path / "settings.json").read_text())["lora"]
        assert [*urls] == [name]
        assert (tmp_path / urls[name] / NAMES[0]).read_bytes() == (tuned.folders[name] / NAMES[0]).read_bytes()

"""The check of a new GPU, and what a page keeps for its reload, on a software adapter that poses as hardware."""

import json

import pytest
from playwright.sync_api import Page

from tests.browser.conftest import Tiny
from tests.browser.driving import open_blank
from tests.browser.loopback import PROBE, Site

pytestmark = pytest.mark.heavy  # the kernels for hardware are slow to compile

# With no clock, the adapter is not timed.
POSE = """
Object.defineProperty(GPUAdapter.prototype, "info", { get: () => ({ description: "Posing GPU" }) });
wrap(GPUAdapter.prototype, "requestDevice", (proceed, descriptor) => {
  descriptor.requiredFeatures = descriptor.requiredFeatures.filter((feature) => feature !== "timestamp-query");
  return proceed();
});
probe.kept = [];
wrap(Cache.prototype, "put", (proceed, url) => (probe.kept.push(url.split(".").at(-1)), proceed()));
wrap(GPUDevice.prototype, "createShaderModule", (proceed, module) => {
  module.code = module.code.replaceAll(...probe.fault);
  return proceed();
});
"""
ANSWER = """async ([backend, prompt, options]) => {
  const warnings = [];
  window.model = await webgguf.load("/files/tiny.gguf", { backend, onWarning: (w) => warnings.push(w), ...options });
  return { backend: model.info.backend, tokens: await greedy(prompt, 3), warnings };
}"""
OPTIONS = {"context": 64, "precision": "f32", "draft": "off"}  # the kernels for drafts would double the time


def visit(page: Page, site: Site, right: str, wrong: str) -> None:
    site.worker_prefix = f"{PROBE}{POSE}probe.fault = {json.dumps([right, wrong])};"
    open_blank(page, site)


def test_a_faulty_feature_is_left_out_and_a_reload_works_nothing_out_again(page: Page, site: Site, tiny: Tiny) -> None:
    visits = (OPTIONS, ["json", "verdict", "layout"]), (OPTIONS, []), (OPTIONS | {"context": 48}, ["layout"])
    for options, kept in visits:
        visit(page, site, "subgroupShuffleXor(sum, 1u)", "subgroupShuffleXor(sum, 2u)")
        found = page.evaluate(ANSWER, ["webgpu", tiny.prompt, options])
        assert (found["backend"], found["tokens"]) == ("webgpu", tiny.tokens[:3])
        (warning,) = found["warnings"]
        assert "Posing GPU gave wrong answers in a check of its kernels, so it runs without subgroups" in warning
        assert page.evaluate("model.info.context") == options["context"]
        assert page.workers[0].evaluate("probe.kept") == kept


def test_with_no_sound_kernels_auto_takes_wasm_and_a_named_gpu_is_an_error(page: Page, site: Site, tiny: Tiny) -> None:
    visit(page, site, "var<storage, read> ", "nonsense ")  # so that no kernel of a model compiles
    found = page.evaluate(ANSWER, ["auto", tiny.prompt, OPTIONS])
    assert (found["backend"], found["tokens"]) == ("wasm", tiny.tokens[:3])
    assert "so the model runs on the CPU" in found["warnings"][0]
    named = page.evaluate(
        "(options) => failure(webgguf.load('/files/tiny.gguf', options))", OPTIONS | {"backend": "webgpu"}
    )
    assert named.startswith("DeviceError: Posing GPU gave wrong answers in a check of even its plainest kernels")

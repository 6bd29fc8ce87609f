"""The notebooks, cell by cell in a real JupyterLite, and the wheel in a plain Pyodide page."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from tests.browser.loopback import plain_host
from tests.conftest import ROOT
from tests.support.scripted import scripted_gguf
from webgguf.browser.notebook import build_site, notebook_app
from webgguf.hosting import running
from webgguf.progress import no_progress

pytestmark = pytest.mark.heavy

PLAIN_PYODIDE = """async ([wheel, backend]) => {
  const { loadPyodide } = await import("/pyodide/pyodide.mjs");
  const pyodide = await loadPyodide({ packages: ["micropip"] });
  await pyodide.pyimport("micropip").install(new URL(wheel, location).href);
  return pyodide.runPythonAsync(`
import webgguf
model = await webgguf.aload("/model.gguf", "${backend}")
text = "".join(piece.text for piece in model.chat([{"role": "user", "content": "Hi"}]))
text += "".join(piece.text for piece in model.complete("Hi", grammar='root ::= "!"'))
f"{model.info.backend}: {text} ({webgguf.__file__})"`);
}"""


@pytest.fixture(scope="module")
def lite() -> Path:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEBGGUF_CACHE", str(ROOT / ".tools/test-notebooks"))
        return build_site(no_progress)


@pytest.fixture
def run_notebook(page: Page, lite: Path, smollm: Callable[[str], Path]) -> Iterator[Callable[[str], list[Locator]]]:
    """Runs a notebook, and gives each code cell's output."""

    def run(name: str) -> list[Locator]:
        page.set_viewport_size({"width": 1200, "height": 2400})  # JupyterLab draws only the cells in view
        page.goto(f"{origin}/lab/index.html?path={name}.ipynb")
        expect(page.get_by_text("Python (Pyodide) | Idle")).to_be_visible()
        cells = json.loads((lite / f"files/{name}.ipynb").read_text())["cells"]
        outputs = []
        for number in range(sum(cell["cell_type"] == "code" for cell in cells)):
            cell = page.locator(".jp-CodeCell").nth(number)
            cell.locator(".jp-InputPrompt").click()
            page.keyboard.press("Control+Enter")
            expect(cell.locator(".jp-InputPrompt")).to_have_text(f"[{number + 1}]:")
            outputs.append(cell.locator(".jp-OutputArea"))
            assert "Traceback" not in (text := "".join(outputs[-1].all_text_contents())), text
        return outputs

    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(request.url))
    with running(notebook_app(lite, smollm("Q8_0"))) as origin:
        yield run
    assert any(url.endswith(".whl") for url in requested), "the kernel's requests were not seen"
    assert any("comlink.worker" in url for url in requested), "the kernel used its racy shared-memory channel"
    assert [url for url in requested if not url.removeprefix("blob:").startswith((origin, "data:"))] == []


def test_chat(run_notebook: Callable[[str], list[Locator]]) -> None:
    loading, first, second, _ = run_notebook("chat")
    expect(loading.locator("progress")).to_be_visible()
    expect(loading.locator("table")).to_contain_text("1,024 tokens")
    expect(loading.locator("table")).not_to_contain_text("not cross-origin isolated")
    expect(first).to_contain_text("Paris")
    expect(second).to_contain_text(re.compile(r"cached_tokens=[1-9]"))


def test_probabilities(run_notebook: Callable[[str], list[Locator]]) -> None:
    logits, likeliest, plot, _ = run_notebook("probabilities")
    expect(logits).to_contain_text("((5, 49152), dtype('float32'))")
    expect(likeliest).to_contain_text("[{'token': \"' Paris'\"")
    expect(plot.locator("canvas")).to_be_visible()


def test_precision(run_notebook: Callable[[str], list[Locator]]) -> None:
    loading, comparison = run_notebook("precision")
    expect(loading).to_contain_text(re.compile(r"f16 on .*f32 on", re.DOTALL))
    (divergence,) = re.findall(r"mean KL divergence: (\S+)", comparison.inner_text())
    assert 0 < float(divergence) < 0.02


@pytest.fixture(scope="module")
def compiled_wheel() -> Path:
    subprocess.run([sys.executable, ROOT / "scripts/pyodide_wheel.py"], check=True)
    return next((ROOT / "dist/pyodide").glob("webgguf-*-cp314-*.whl"))


@pytest.mark.parametrize(("backend", "suffix"), [("webgpu", ".py"), ("wasm", ".pyc")])
def test_micropip_installs_the_wheel_in_a_plain_page(
    page: Page, lite: Path, tmp_path: Path, request: pytest.FixtureRequest, backend: str, suffix: str
) -> None:
    pyodide = Path(shutil.copytree(lite / "static/pyodide", tmp_path / "pyodide"))
    wheel = request.getfixturevalue("compiled_wheel") if suffix == ".pyc" else next(pyodide.glob("webgguf-*.whl"))
    shutil.copy(wheel, tmp_path)
    scripted_gguf(tmp_path / "model.gguf", ["Hello", " there"])
    with plain_host(tmp_path) as origin:
        page.goto(origin)
        said = page.evaluate(PLAIN_PYODIDE, [wheel.name, backend])
    assert said.startswith(f"{backend}: Hello there!")
    assert said.endswith(f"__init__{suffix})")

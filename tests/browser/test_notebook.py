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

import webgguf
from tests.browser.driving import eventually
from tests.browser.loopback import plain_host, publish
from tests.conftest import ROOT
from tests.support.pictures import asking, saved, shapes
from tests.support.scripted import scripted_gguf
from tests.support.towers import tower_files
from webgguf.browser.notebook import build_site, notebook_app
from webgguf.hosting import running
from webgguf.progress import no_progress

pytestmark = pytest.mark.heavy

RED_OUTPUT = '[data-mime-type="application/vnd.jupyter.stderr"]'
ENDLESS = """said = None
while True:
    {loop}("Hi"):
        said = said or not print({count}, piece.text, flush=True)"""
STOPPED_AS_IT_ENDS = """import asyncio
from webgguf.api import runner
async def work():
    asyncio.current_task().add_done_callback(lambda _: runner.interrupt())
runner.wait(work())"""
COUNT_ENDS = """self.ended = 0;
for (const [{ prototype }, name] of [[Worker, "terminate"], [GPUDevice, "destroy"]]) {
  const end = prototype[name];
  prototype[name] = function () { ended++; end.call(this); };
}
undefined"""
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

WITH_IMAGES = """async (wheel) => {
  const { loadPyodide } = await import("/pyodide/pyodide.mjs");
  const pyodide = await loadPyodide({ packages: ["micropip"] });
  await pyodide.pyimport("micropip").install(new URL(wheel, location).href);
  return pyodide.runPythonAsync(`
import js, json, os, pathlib, webgguf
from pyodide.http import pyfetch
os.environ["HF_ENDPOINT"] = js.location.origin
for name in "owner/repo/resolve/main/m-F32.gguf", "owner/repo/resolve/main/mmproj-F32.gguf", "photo.png":
    pathlib.Path(os.path.basename(name)).write_bytes(await (await pyfetch(name)).bytes())
messages, answers = [{"role": "user", "content": [{"type": "image", "image": "photo.png"}]}], []
for source in "owner/repo", "m-F32.gguf":
    with await webgguf.aload(source, "wasm") as model:
        answers.append([piece async for piece in model.achat(messages, max_tokens=1)][-1].usage.prompt_tokens)
json.dumps(answers)`);
}"""


@pytest.fixture(scope="module")
def lite() -> Path:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEBGGUF_CACHE", str(ROOT / ".tools/test-notebooks"))
        return build_site(no_progress)


def open_notebook(page: Page, origin: str, name: str) -> Locator:
    """Gives its code cells."""
    page.set_viewport_size({"width": 1200, "height": 2400})  # JupyterLab draws only the cells in view
    page.goto(f"{origin}/lab/index.html?path={name}.ipynb")
    expect(page.get_by_text("Python (Pyodide) | Idle")).to_be_visible()
    return page.locator(".jp-CodeCell")


def start(cell: Locator, source: str | None = None) -> Locator:
    """Gives the cell's output."""
    if source:
        cell.get_by_role("textbox").fill(source)
    cell.locator(".jp-InputPrompt").click()
    cell.page.keyboard.press("Control+Enter")
    return cell.locator(".jp-OutputArea")


def wait_for(cell: Locator, count: int) -> None:
    expect(cell.locator(".jp-InputPrompt")).to_have_text(f"[{count}]:")


@pytest.fixture
def run_notebook(page: Page, lite: Path, smollm: Callable[[str], Path]) -> Iterator[Callable[[str], list[Locator]]]:
    """Runs all of a notebook, and gives each code cell's output."""

    def run(name: str) -> list[Locator]:
        cells = open_notebook(page, origin, name)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Run All Cells", exact=True).click()
        count = (lite / f"files/{name}.ipynb").read_text().count('"cell_type": "code"')
        red = page.locator(RED_OUTPUT)
        expect(cells.nth(count - 1).get_by_text(f"[{count}]:").or_(red).first).to_be_visible()
        # What a close leaves behind is reported only when it is collected.
        page.keyboard.press("Escape")
        page.keyboard.press("b")
        start(cells.nth(count), "import asyncio, gc; await asyncio.sleep(0); gc.collect()")
        wait_for(cells.nth(count), count + 1)
        assert red.all_text_contents() == []
        return [cells.nth(number).locator(".jp-OutputArea") for number in range(count)]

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


def test_search(run_notebook: Callable[[str], list[Locator]]) -> None:
    vectors, nearest, plot, _ = run_notebook("search")
    expect(vectors).to_contain_text("(9, 384)")
    expect(nearest).to_contain_text("[('owl', ")
    expect(plot.locator("canvas")).to_be_visible()


def test_precision(run_notebook: Callable[[str], list[Locator]]) -> None:
    loading, comparison = run_notebook("precision")
    expect(loading).to_contain_text(re.compile(r"f16 on .*f32 on", re.DOTALL))
    (divergence,) = re.findall(r"mean KL divergence: (\S+)", comparison.inner_text())
    assert 0 < float(divergence) < 0.02


@pytest.mark.parametrize("backend", ["webgpu", "wasm"])
def test_stop_keeps_the_model_and_a_second_load_frees_it(page: Page, lite: Path, tmp_path: Path, backend: str) -> None:
    model = scripted_gguf(tmp_path / "endless.gguf", ["la", " di", " da\n"], endless=True)
    with running(notebook_app(lite, model)) as origin:
        cells = open_notebook(page, origin, "chat")
        loading, asking = cells.nth(0), cells.nth(1)
        source = f'import webgguf; model = await webgguf.aload("model.gguf", "{backend}", 65536, threads=2); model'
        expect(start(loading, source)).to_contain_text(f"{backend} on ")
        wait_for(loading, 1)
        kernel = next(worker for worker in page.workers if "comlink" in worker.url)
        kernel.evaluate(COUNT_ENDS)

        for count, loop in enumerate(["async for piece in model.acomplete", "for piece in model.complete"], 2):
            output = start(asking, ENDLESS.format(loop=loop, count=count))
            expect(output).to_contain_text(f"{count} la")
            page.get_by_title("Interrupt the kernel").first.click()
            wait_for(asking, count)
            expect(output.locator(RED_OUTPUT)).to_contain_text("KeyboardInterrupt")
        output = start(asking, 'kept = [model]; [p.text async for p in model.acomplete("Hi", max_tokens=2)]')
        expect(output).to_contain_text("['la', ' di', '']")

        start(loading)  # the first model is still in `kept`
        wait_for(loading, 5)
        assert kernel.evaluate("ended") == 0
        start(loading)
        wait_for(loading, 6)
        each = 1 if backend == "webgpu" else 2  # a device, or a worker for each thread
        eventually(lambda: kernel.evaluate("ended") == each)
        output = start(asking, 'next(kept[0].complete("Hi")).text')
        expect(output).to_have_text(re.compile("'la'$"))
        assert page.locator(RED_OUTPUT).all_text_contents() == []
        expect(start(asking, STOPPED_AS_IT_ENDS).locator(RED_OUTPUT)).to_contain_text("KeyboardInterrupt")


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


def test_a_projector_is_found_in_a_repo_and_beside_a_file(page: Page, lite: Path, tmp_path: Path) -> None:
    pyodide = Path(shutil.copytree(lite / "static/pyodide", tmp_path / "pyodide"))
    files, photo = tower_files("idefics3"), saved(shapes(60, 40))
    publish(tmp_path, {"m-F32.gguf": files.model, "mmproj-F32.gguf": files.mmproj})
    (tmp_path / "photo.png").write_bytes(photo)
    with webgguf.load(files.model, "cpu", threads=1) as model:
        *_, last = model.chat([asking("", photo)], max_tokens=1)
    with plain_host(tmp_path) as origin:
        page.goto(origin)
        counts = page.evaluate(WITH_IMAGES, f"pyodide/{next(pyodide.glob('webgguf-*.whl')).name}")
    assert json.loads(counts) == [last.usage.prompt_tokens] * 2

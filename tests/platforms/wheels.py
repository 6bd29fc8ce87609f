"""What `make wheels` built, as users install it. `make test-platforms` runs this."""

import json
import os
import platform
import re
import subprocess
import sys
import tarfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen
from zipfile import ZipFile

import pytest

from native_backends.build import PLATFORMS
from tests.platforms import wine
from tests.support.file_server import file_server
from tests.support.scripted import scripted_gguf

WHEELS = Path(__file__).parents[2] / "dist/wheels"
UV = (sys.executable, "-m", "uv", "--quiet", "--no-python-downloads")
AWKWARD = "Zoë’s modèles"
# Each wheel's platform as uv names it, and the start and the processor's mark of a library there.
TARGETS = {
    "manylinux_2_17_x86_64": ("x86_64-manylinux_2_31", rb"\x7fELF.{14}\x3e\0"),
    "manylinux_2_17_aarch64": ("aarch64-manylinux_2_31", rb"\x7fELF.{14}\xb7\0"),
    "macosx_11_0_x86_64": ("x86_64-apple-darwin", rb"\xcf\xfa\xed\xfe\x07\0\0\x01"),
    "macosx_11_0_arm64": ("aarch64-apple-darwin", rb"\xcf\xfa\xed\xfe\x0c\0\0\x01"),
    "win_amd64": ("x86_64-pc-windows-msvc", rb"MZ.{,256}PE\0\0\x64\x86"),
    "win_arm64": ("aarch64-pc-windows-msvc", rb"MZ.{,256}PE\0\0\x64\xaa"),
}
# Made inside, so that under Wine it is a pipe of Windows's kind.
THROUGH_A_PIPE = """
import subprocess, sys
subprocess.run([sys.executable, "-P", "-m", "webgguf", *sys.argv[1:]], input=b"notes", check=True)
"""
# Python's reader would otherwise stand in for a failed one, in silence.
WITHOUT_THE_PLAIN_READER = """
import sys, webgguf, webgguf.backends.upload
del webgguf.backends.upload._scatter
with webgguf.load(sys.argv[1], "cpu") as model:
    print(next(model.complete("Hi", temperature=0)).text)
"""


def wheel(tag: str) -> Path:
    (found,) = WHEELS.glob(f"*-{tag}.whl")
    return found


@pytest.mark.parametrize("tag", [tag for _, tag in PLATFORMS.values()])
def test_a_wheel_has_its_own_core_and_needs_no_compiler(tag):
    target, start = TARGETS[tag]
    with ZipFile(wheel(tag)) as files:
        names = files.namelist()
        assert [name for name in names if name.endswith("core.bin")] == ["webgguf/_native/core.bin"]
        assert re.match(start, files.read("webgguf/_native/core.bin"), re.DOTALL)
    assert {"webgguf/_assets/worker.js", "webgguf/shaders/matvec.wgsl"} <= set(names)
    assert "webgguf/gguf/generated_grids.py" in names
    assert ("webgguf/_native/hexagon/emulated.bin" in names) == ("linux" in tag)
    command = [*UV, "pip", "compile", "-", "--only-binary=:all:", "--python-version", wine.PYTHON]
    subprocess.run([*command, "--python-platform", target], input=bytes(wheel(tag)), check=True)


def test_the_npm_tarball_has_the_client_and_its_types():
    (path,) = WHEELS.glob("*.tgz")
    with tarfile.open(path) as files:
        assert {"package/dist/webgguf.js", "package/dist/types/client/index.d.ts"} <= set(files.getnames())


@dataclass
class Installed:
    command: list[str]
    python: list[str]
    variables: dict[str, str]
    spell: Callable[[Path], str] = str

    def start(self, *arguments, **variables: str) -> subprocess.Popen:
        words = [self.spell(each) if isinstance(each, Path) else str(each) for each in arguments]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "HF_"))}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = inherited | self.variables | variables
        return subprocess.Popen([*self.command, *words], env=env, encoding="utf-8", **pipes)

    def run(self, *arguments, stdin: str = "", **variables: str) -> tuple[str, str]:
        with self.start(*arguments, **variables) as process:
            out, errors = process.communicate(stdin)
        assert process.returncode == 0, errors
        return out, errors

    def script(self, source: str, *arguments) -> tuple[str, str]:
        return replace(self, command=[*self.python, "-c", source]).run(*arguments)

    @contextmanager
    def serving(self, *arguments):
        """Gives the origin that the command prints."""
        with self.start(*arguments, "--port", 0) as process:
            try:
                found = re.search(r"http://127.0.0.1:\d+", process.stdout.readline())
                assert found, process.stderr.read()
                yield found[0]
            finally:
                process.kill()


@pytest.fixture(scope="module", params=["lowest", "windows"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / AWKWARD
    install = [*UV, "pip", "install", "--only-binary=:all:"]
    caches = {"WEBGGUF_CACHE": folder / "cache", "HF_HOME": folder / "hub"}
    if request.param == "lowest":
        subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
        # Only the requirements that are named count as direct, so the project's own list comes with its wheel.
        lowest = ["--resolution", "lowest-direct", "-r", WHEELS.parents[1] / "pyproject.toml"]
        here = wheel(PLATFORMS[sys.platform, platform.machine()][1])
        subprocess.run([*install, "--python", folder / "bin/python", *lowest, here], check=True)
        assert list(folder.glob("lib/*/site-packages/numpy-2.0.0.dist-info"))
        variables = {name: str(path) for name, path in caches.items()}
        return Installed([str(folder / "bin/webgguf")], [str(folder / "bin/python"), "-P"], variables)
    windows = request.getfixturevalue("windows")
    target = ["--python-platform", TARGETS["win_amd64"][0], "--python-version", wine.PYTHON]
    subprocess.run(
        [*install, *target, "--target", windows.folder / "Lib/site-packages", wheel("win_amd64")], check=True
    )
    variables = windows.variables | {name: wine.windows_path(path) for name, path in caches.items()}
    variables["HF_HUB_DISABLE_SYMLINKS"] = "1"  # Wine says that it made one, and makes none
    return Installed([*windows.python, "-m", "webgguf"], windows.python, variables, wine.windows_path)


@pytest.fixture
def model(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return scripted_gguf(tmp_path / AWKWARD / "un modèle.gguf", ["a", " → é"])


def test_run_writes_any_character_and_minds_its_input(installed, model):
    assert installed.run("run", model, "Hi", "--file", "-", "--temperature", 0, stdin="→")[0] == "a → é\n"
    assert "standard input was not read" in installed.script(THROUGH_A_PIPE, "run", model, "Hi", "--backend", "cpu")[1]


def test_the_c_core_reads_the_weights(installed, model):
    assert installed.script(WITHOUT_THE_PLAIN_READER, model)[0] == "a\n"


def test_a_converted_model_answers(installed, smollm_folder, tmp_path):
    out = tmp_path / AWKWARD / "converti é.gguf"
    installed.run("convert", smollm_folder, "-o", out)
    assert list(out.parent.iterdir()) == [out]
    greedy = "--raw", "-n", 3, "--temperature", 0, "--backend", "cpu", "--threads", 2
    assert "Paris" in installed.run("run", out, "The capital of France is", *greedy)[0]


def test_a_hub_name_is_downloaded(installed, model):
    with file_server() as hub:
        hub.publish("owner/repo", {"m-Q8_0.gguf": model.read_bytes()})
        out, _ = installed.run("run", "owner/repo", "Hi", "--backend", "cpu", "--temperature", 0, HF_ENDPOINT=hub.url)
    assert out == "a → é\n"


def test_serve_answers_plainly_and_to_a_schema(installed, model):
    def answer(**fields):
        body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, **fields}).encode()
        with urlopen(Request(f"{origin}/v1/chat/completions", body, {"Content-Type": "application/json"})) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    with installed.serving("serve", model, "--backend", "cpu") as origin:
        assert answer() == "a → é"
        form = {"type": "json_schema", "json_schema": {"name": "it", "schema": {"const": 7}}}
        assert json.loads(answer(response_format=form)) == 7


def test_web_hands_out_its_scripts_and_the_model(installed, model):
    with installed.serving("web", model, "--no-open") as origin:
        with urlopen(f"{origin}/worker.js") as response:
            assert "javascript" in response.headers["Content-Type"]
        with urlopen(Request(f"{origin}/model/{quote(model.name)}", headers={"Range": "bytes=0-3"})) as response:
            assert response.read() == b"GGUF"

"""A file that changes under a load, and conversions that fail, are killed or go out of date."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import webgguf
from tests.support.scripted import scripted_gguf
from webgguf.api import loading
from webgguf.backends.reader import FileReader
from webgguf.cli import app
from webgguf.convert.writer import convert
from webgguf.sources.fetch import resolve

pytestmark = pytest.mark.usefixtures("server")

STALLED_CONVERSION = """
import sys
from pathlib import Path
from webgguf.convert.writer import convert
convert(Path(sys.argv[1]), Path(sys.argv[2]), "F32", lambda *_: (print(flush=True), input()))
"""


@pytest.mark.parametrize("backend", ["cpu", "numpy", "vulkan"])
@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_a_file_replaced_after_its_header_was_read_is_an_error(tmp_path, monkeypatch, backend, replace):
    old, new = (scripted_gguf(tmp_path / f"{word}.gguf", [word]) for word in ("old", "new"))
    os.utime(old, (0, 0))
    start = loading._start
    monkeypatch.setattr(loading, "_start", lambda *arguments: (replace(new, old), start(*arguments))[1])
    with pytest.raises(webgguf.Error, match=r"old\.gguf changed while it was being read"):
        webgguf.load(old, backend)


def test_a_file_written_over_while_threads_read_it_is_an_error(tmp_path, monkeypatch):
    old, new = (scripted_gguf(tmp_path / f"{word}.gguf", [word]) for word in ("old", "new"))
    os.utime(old, (0, 0))
    run = FileReader._run
    monkeypatch.setattr(FileReader, "_run", lambda *arguments: (shutil.copyfile(new, old), run(*arguments))[1])
    with pytest.raises(webgguf.Error, match="changed while it was being read"):
        webgguf.load(old, "cpu")


def test_a_full_disk_leaves_the_file_that_was_there(server, tmp_path, monkeypatch):
    def fill(source, target):
        Path(target).write_bytes(b"GG")
        raise OSError(errno.ENOSPC, "No space left on device")

    server.publish("owner/repo", {"m-Q8_0.gguf": scripted_gguf(tmp_path / "m.gguf", ["Hi"]).read_bytes()})
    resolve("owner/repo:Q8_0")
    (out := tmp_path / "out/good.gguf").parent.mkdir()
    out.write_text("good")
    monkeypatch.setattr(shutil, "copyfile", fill)
    assert "No space left" in str(CliRunner().invoke(app, ["convert", "owner/repo", "-o", str(out)]).exception)
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], "good")


def test_a_conversion_clears_up_after_a_killed_one_but_not_a_running_one(tiny_llama, tmp_path):
    out = tmp_path / "out/m.gguf"
    command = [sys.executable, "-c", STALLED_CONVERSION, tiny_llama.parent, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stalled:
        stalled.stdout.readline()
        convert(tiny_llama.parent, out, "F32")
        assert len(list(out.parent.rglob("m.gguf"))) == 2
        stalled.kill()
    convert(tiny_llama.parent, out, "F32")
    assert list(out.parent.iterdir()) == [out]


def test_a_folders_outdated_copies_go_once_there_is_a_new_one(tiny_llama, tmp_path):
    folder, other = (shutil.copytree(tiny_llama.parent, tmp_path / name) for name in ("folder", "other"))
    outdated, unrelated = [resolve(folder), resolve("folder:F16")], resolve(other)
    weights = folder / "model.safetensors"
    good = weights.read_bytes()
    weights.write_bytes(b"")
    with pytest.raises(webgguf.Error):
        resolve(folder)
    assert all(path.exists() for path in outdated)
    weights.write_bytes(good)
    fresh = resolve(folder)
    assert set((tmp_path / "cache").rglob("*.gguf")) == {fresh, unrelated}

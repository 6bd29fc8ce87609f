"""Split models, and models that are refused before their download, from every kind of source."""

import asyncio
import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from typer.testing import CliRunner

import webgguf
from tests.support.downloads import split, unsupported
from tests.support.gguf_bytes import header_of
from tests.support.scripted import scripted_gguf
from webgguf.browser.export import export_site
from webgguf.cli import app
from webgguf.errors import UnsupportedError
from webgguf.gguf.source import FileSource


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return scripted_gguf(tmp_path_factory.mktemp("whole") / "whole.gguf", ["In", " parts"])


@pytest.fixture
def parts(whole, llama_tool, tmp_path):
    return split(llama_tool("llama-gguf-split"), whole, tmp_path / "parts/m-Q8_0")


def answer(source, backend="cpu"):
    with webgguf.load(source, backend=backend) as model:
        return "".join(piece.text for piece in model.complete("Hi", temperature=0))


def test_the_joined_parts_hold_the_tensors_of_the_whole(whole, parts):
    source, header = FileSource(parts[2]), header_of(parts[2])
    assert len(parts) == 4
    assert header.file_size == sum(part.stat().st_size for part in parts)
    read = {name: asyncio.run(source.read(info.offset, info.nbytes)) for name, info in header.tensors.items()}
    assert read == {tensor.name: np.asarray(tensor.data).tobytes() for tensor in gguf.GGUFReader(whole).tensors}
    assert asyncio.run(source.read(1, source.size - 2)) == b"".join(map(Path.read_bytes, parts))[1:-1]


def test_any_part_names_the_model(parts):
    assert [answer(parts[0]), answer(str(parts[-1]), "numpy")] == ["In parts"] * 2
    assert webgguf.load_tokenizer(parts[1]).encode("ab") == [259]
    report = json.loads(CliRunner().invoke(app, ["inspect", str(parts[1]), "--json"]).stdout)
    assert (len(report["tensors"]), report["problem"]) == (12, None)


@pytest.mark.parametrize(
    "source",
    [
        "{url}/owner/repo/resolve/main/Q8_0/m-Q8_0-00002-of-00004.gguf",
        "{url}/m-Q8_0-00003-of-00004.gguf?download=true",
        "owner/repo:Q8_0",
        "owner/repo",
    ],
)
def test_a_split_model_is_fetched_and_then_opens_offline(server, parts, source):
    files = {part.name: part.read_bytes() for part in parts}
    server.publish("owner/repo", {f"Q8_0/{name}": data for name, data in files.items()} | {"m-F16.gguf": b""})
    server.files |= {f"/{name}": data for name, data in files.items()}
    assert answer(source.format(url=server.url)) == "In parts"
    server.stop()
    assert answer(source.format(url=server.url)) == "In parts"


def test_convert_does_not_pass_one_part_off_as_the_model(server, parts):
    server.publish("owner/repo", {part.name: part.read_bytes() for part in parts})
    result = CliRunner().invoke(app, ["convert", "owner/repo", "-o", "out.gguf"])
    assert "split GGUF model already" in str(result.exception)


def test_a_missing_part_is_named_before_any_is_downloaded(server, parts, tmp_path):
    parts[2].unlink()
    server.files |= {f"/{part.name}": part.read_bytes() for part in parts if part.exists()}
    for source in parts[0], f"{server.url}/{parts[0].name}":
        with pytest.raises(webgguf.Error, match=parts[2].name):
            webgguf.load(source)
    assert not list(tmp_path.glob("cache/**/*.gguf"))


def test_a_mismatched_part_is_named(whole, parts, llama_tool, tmp_path):
    other = split(llama_tool("llama-gguf-split"), whole, tmp_path / "other/m", tensors_each=5)
    for data, cause in (
        (parts[1].read_bytes(), "is misnamed: it holds part 2 of 4"),
        (whole.read_bytes(), "is misnamed: it holds part 1 of 1"),
        (parts[2].read_bytes()[:-100], "is cut short"),
    ):
        parts[2].write_bytes(data)
        with pytest.raises(webgguf.Error, match=f"{parts[2].name} {cause}"):
            webgguf.load(parts[0])
    shutil.copy(other[2], parts[2])
    with pytest.raises(webgguf.Error, match=f"{parts[3].name} is from another model, or another split"):
        webgguf.load(parts[0])
    with pytest.raises(webgguf.Error, match="one of a model's 4 parts"):
        webgguf.load(parts[0].rename(tmp_path / "renamed.gguf"))


def test_an_export_has_every_part_until_the_model_changes(whole, parts, tmp_path):
    export_site(site := tmp_path / "site", parts[1], {})
    assert answer(site / json.loads((site / "settings.json").read_text())["model"]) == "In parts"
    export_site(site, whole, {})
    assert [file.name for file in (site / "model").iterdir()] == [whole.name]


@pytest.mark.parametrize("source", ["{url}/m.gguf", "{url}/owner/repo/blob/main/m.gguf", "owner/repo"])
def test_what_cannot_run_is_refused_by_name_before_its_download(server, whole, tmp_path, source):
    for cause, file in unsupported(whole, tmp_path).items():
        server.files["/m.gguf"] = file.read_bytes()
        server.publish("owner/repo", {"m.gguf": b""})
        server.files |= {path: server.files["/m.gguf"] for path in server.files if path.endswith("/m.gguf")}
        with pytest.raises(UnsupportedError, match=cause):
            webgguf.load(source.format(url=server.url))
    assert server.bytes_sent < 2 << 20


def test_a_server_that_ignores_ranges_is_checked_too(server, tmp_path):
    model = scripted_gguf(tmp_path / "m.gguf", ["Long", " header"], padding_mib=8)
    server.ranges, server.files["/good.gguf"] = False, model.read_bytes()
    server.files["/bad.gguf"] = model.read_bytes().replace(b"qwen2", b"novel")
    with pytest.raises(UnsupportedError, match="pre-tokenizer 'novel'"):
        webgguf.load(f"{server.url}/bad.gguf")
    assert not list(tmp_path.glob("cache/**/*.gguf"))
    assert answer(f"{server.url}/good.gguf") == "Long header"


@pytest.mark.parametrize("path", ["/m.gguf", "/owner/repo/resolve/main/m.gguf"])
@pytest.mark.parametrize(("body", "cause"), [(None, "404"), (b"", "empty"), (b"<!doctype html>", "HTML page")])
def test_the_check_says_what_a_bad_file_is(server, path, body, cause):
    server.files |= {} if body is None else {path: body}
    with pytest.raises(webgguf.Error, match=cause):
        webgguf.load(server.url + path)


def test_a_tokenizer_loads_from_a_model_that_cannot_run(server, whole, tmp_path):
    server.files["/m.gguf"] = unsupported(whole, tmp_path)["architecture 'mamba'"].read_bytes()
    assert webgguf.load_tokenizer(f"{server.url}/m.gguf").encode("ab") == [259]

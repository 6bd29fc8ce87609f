import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.encoder_checkpoints import encoder_checkpoint
from tests.support.gguf_bytes import STRING, gguf_file, header_of, key, string, tensor
from tests.support.tiny import tiny_checkpoint
from webgguf.cli.progress import terminal_progress
from webgguf.errors import Error
from webgguf.sources.fetch import resolve


def model(name):
    return gguf_file([key("general.name", STRING, string(name))], [tensor("t", [1024])], bytes(range(256)) * 16)


MODEL = model("one")
pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("checkpoint"), "llama")


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def embedding_type(path):
    return header_of(path).tensors["token_embd.weight"].type_name


def test_a_path_is_used_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a:b.gguf").write_bytes(MODEL)
    assert resolve("~/a:b.gguf") == resolve(tmp_path / "a:b.gguf") == tmp_path / "a:b.gguf"


@pytest.mark.parametrize("source", ["typo", "./typo", "/no/typo", "other/typo.gguf", "models/typo", Path("other/typo")])
def test_a_mistyped_path_is_no_such_file(source):
    Path("models").mkdir()
    with pytest.raises(Error, match=r"^no such file: "):
        resolve(source)


def test_a_folder_is_converted_once_until_it_changes(checkpoint):
    folder = shutil.copytree(checkpoint, Path("folder"))
    first = resolve(folder)
    assert (embedding_type(first), embedding_type(resolve("folder:f16"))) == ("q8_0", "f16")
    assert resolve(folder, lambda *report: pytest.fail("converted again")) == first
    (folder / "chat_template.jinja").write_text("new")
    assert header_of(resolve(folder)).get("tokenizer.chat_template", str) == "new"
    with pytest.raises(Error, match="cannot convert to Q4_K_M"):
        resolve("folder:Q4_K_M")


def test_a_url_is_downloaded_once_even_inside_an_event_loop(server, tmp_path):
    server.files["/my módel.gguf"] = MODEL
    url, reports = server.url + "/my módel.gguf?download=true", []

    async def load():
        return resolve(url, lambda *report: reports.append(report))

    path = asyncio.run(load())
    assert path.is_relative_to(tmp_path / "cache")
    assert path.read_bytes() == MODEL
    assert reports[-1][1:] == (len(MODEL), len(MODEL))
    server.stop()
    assert resolve(url) == path


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "404"),
        (b"<!doctype html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (b"", "empty"),
        (MODEL[:-1], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("path", ["/m.gguf", "/owner/repo/resolve/main/m.gguf"])
def test_a_bad_download_is_named_and_not_kept(server, tmp_path, path, body, cause):
    if body is not None:
        server.files[path] = body
    with pytest.raises(Error, match=cause):
        resolve(server.url + path)
    assert not [file for file in tmp_path.rglob("*") if file.suffix in (".gguf", ".part") and file.stat().st_size]
    server.files[path] = MODEL
    assert resolve(server.url + path).read_bytes() == MODEL


@pytest.mark.parametrize(("ranges", "second", "start"), [(True, "one", 1000), (False, "one", 0), (True, "two", 0)])
def test_a_dropped_download_resumes_only_the_same_file(server, ranges, second, start):
    server.files["/m.gguf"], server.drop_after, server.ranges = MODEL, 1000, ranges
    with pytest.raises(Error, match="cut short"):
        resolve(server.url + "/m.gguf")
    server.files["/m.gguf"], server.drop_after = model(second), None
    assert resolve(server.url + "/m.gguf").read_bytes() == model(second)
    assert server.gets[-1] == ("/m.gguf", start)


def test_a_download_interrupted_at_its_last_byte_starts_again(server):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    server.files["/m.gguf"] = MODEL
    with pytest.raises(KeyboardInterrupt):
        resolve(server.url + "/m.gguf", interrupt)
    assert resolve(server.url + "/m.gguf").read_bytes() == MODEL


def test_a_second_process_waits_for_the_first(server):
    server.files["/m.gguf"] = MODEL
    script = "import sys, webgguf.sources.fetch as f; print(flush=True); print(f.resolve(sys.argv[1]))"
    others = []

    def start_another(*report):
        others.append(subprocess.Popen([sys.executable, "-c", script, server.url + "/m.gguf"], stdout=subprocess.PIPE))
        others[0].stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            others[0].wait(0.3)

    path = resolve(server.url + "/m.gguf", start_another)
    assert others[0].communicate()[0].decode().strip() == str(path)
    assert len(server.gets) == 1


QUANTS = ["m-BF16", "m-f16", "m-Q4_0_4_4", "m.Q4_0", "m-Q4_K_M", "mmproj-Q8_0", "m-Q6_K-00001-of-00002"]


@pytest.mark.parametrize(
    ("tag", "chosen"), [("", "m-Q4_K_M"), (":Q4_0", "m.Q4_0"), (":F16", "m-f16"), (":m-Q4_K_M.gguf", "m-Q4_K_M")]
)
def test_a_gguf_repo_gives_one_file_and_opens_offline(server, tag, chosen):
    server.publish("owner/repo", {f"{name}.gguf": model(name) for name in QUANTS})
    reports = []
    path = resolve("owner/repo" + tag, lambda *report: reports.append(report))
    assert path.read_bytes() == model(chosen)
    assert reports[-1] == (f"Downloading {chosen}.gguf", len(model(chosen)), len(model(chosen)))
    assert sum(path.endswith(".gguf") for path, _ in server.gets) == 1
    server.stop()
    assert resolve("owner/repo" + tag) == path


def test_hub_misses_are_explained(server):
    server.publish("owner/repo", {f"{name}.gguf": MODEL for name in QUANTS})
    server.publish("owner/empty", {"README.md": b""})
    for source, cause in {
        "owner/repo:Q8_0": "no single file for Q8_0.*m-Q4_K_M.gguf",
        "owner/repo:Q6_K": "lacks m-Q6_K-00002-of-00002.gguf",
        "owner/empty": "neither GGUF",
        "owner/absent": "no such file or Hub repo",
    }.items():
        with pytest.raises(Error, match=cause):
            resolve(source)
    assert not any(path.endswith(".gguf") for path, _ in server.gets)
    server.stop()
    with pytest.raises(Error, match="cannot fetch owner/repo"):
        resolve("owner/repo")


def test_a_blob_url_means_the_file(server):
    server.publish("owner/repo", {"sub/m.gguf": MODEL})
    assert resolve(server.url + "/owner/repo/blob/main/sub/m.gguf").read_bytes() == MODEL


def test_a_checkpoint_repo_is_converted_once_for_each_revision(server, checkpoint):
    files = files_in(checkpoint) | {"onnx/model.onnx": b"unused", "consolidated.safetensors": b"unused"}
    server.publish("owner/repo", files)
    first = resolve("owner/repo:Q4_0")
    assert (embedding_type(first), header_of(first).get("general.name", str)) == ("q4_0", "repo")
    assert not any("onnx" in path or "consolidated" in path for path, _ in server.gets)
    assert resolve("owner/repo:Q4_0", lambda *report: pytest.fail("converted again")) == first
    server.publish("owner/repo", files | {"chat_template.jinja": b"new"})
    second = resolve("owner/repo:Q4_0")
    assert header_of(second).get("tokenizer.chat_template", str) == "new"
    server.stop()
    assert resolve("owner/repo:Q4_0") == second


def test_an_unsupported_checkpoint_is_refused_before_its_weights(server, checkpoint):
    config = json.dumps({"architectures": ["MambaForCausalLM"]}).encode()
    server.publish("owner/repo", files_in(checkpoint) | {"config.json": config})
    with pytest.raises(Error, match="MambaForCausalLM"):
        resolve("owner/repo")
    assert not any(path.endswith(".safetensors") for path, _ in server.gets)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_bars_in_a_terminal_and_a_line_a_stage_elsewhere(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with terminal_progress() as progress:
        for report in ("Get [a]", 0, 9), ("Get [a]", 9, 9), ("Convert", 1, 0):
            progress(*report)
    out, err = capsys.readouterr()
    assert out == ""
    assert "9/9 bytes" in err if terminal else err == "Get [a]\nConvert\n"


def test_an_encoder_comes_with_its_modules_and_no_other_copy(server, tmp_path):
    folder = encoder_checkpoint(tmp_path / "encoder", "BertModel", "cls", dense=((32, "Tanh"),))
    needed = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    copies = dict.fromkeys(["onnx/model.onnx", "onnx/config.json", "openvino/model.bin", "pytorch_model.bin"], b"copy")
    server.publish("org/encoder", needed | copies)
    header = header_of(resolve("org/encoder"))
    assert (header.get("bert.pooling_type", int), header.tensors["dense_2.weight"].shape) == (2, (32, 64))
    assert {path.split("/", 5)[5] for path, _ in server.gets if "/resolve/" in path} == needed.keys()

    assert header_of(resolve(folder)).get("bert.pooling_type", int) == 2
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')
    assert header_of(resolve(folder)).get("bert.pooling_type", int) == 1

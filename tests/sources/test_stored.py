"""`pull`, `list` and `rm`, short names, and a plan that fetches no weights."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from typer.testing import CliRunner

from tests.support.edit_gguf import edited
from tests.support.towers import tower_files
from webgguf.cli import app
from webgguf.errors import Error
from webgguf.sources import cache
from webgguf.sources.fetch import DEFAULT_MODEL, resolve

pytestmark = pytest.mark.usefixtures("server")


def command(*words):
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)


def as_json(*words):
    return json.loads(command(*words, "--json").stdout)


def listed():
    return {row["name"]: row for row in as_json("list")["models"]}


def checkpoint_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix != ".gguf"}


def weights_on_disk():
    """Anything large, whatever its name."""
    files = [file for root in ("cache", "hub") for file in Path(root).rglob("*") if not file.is_symlink()]
    return sum(size for file in files if (size := file.stat().st_size) > 50_000)


def test_a_checkpoint_is_counted_and_freed_apart_from_its_model(server, tiny_llama):
    server.publish(DEFAULT_MODEL, files := checkpoint_in(tiny_llama.parent))
    assert "rm --checkpoint smollm2:360m" in command("pull", "smollm2:360m").stderr
    command("pull", "SmolLM2:360m:F16")
    rows = listed()
    assert [*rows] == [f"{DEFAULT_MODEL}:F16", "smollm2:360m"]
    row = rows["smollm2:360m"]
    assert row["bytes"] == Path(row["path"]).stat().st_size
    assert len(files["model.safetensors"]) < row["checkpoint_bytes"] <= sum(map(len, files.values()))

    assert as_json("rm", f"{DEFAULT_MODEL}:F16")["freed_bytes"] == rows[f"{DEFAULT_MODEL}:F16"]["bytes"]
    assert as_json("rm", "--checkpoint", DEFAULT_MODEL)["freed_bytes"] == row["checkpoint_bytes"]
    server.gets.clear()
    assert (str(resolve("smollm2:360m")), weights_on_disk()) == (row["path"], row["bytes"])
    assert not any("safetensors" in path for path, _ in server.gets)
    command("rm", "smollm2:360m")
    assert (listed(), weights_on_disk()) == ({}, 0)


def test_rm_takes_only_what_webgguf_fetched_or_made(server, tiny_llama, tmp_path):
    data, other = tiny_llama.read_bytes(), edited(tiny_llama, tmp_path / "own.gguf", {"general.name": "own"})
    server.publish("owner/repo", {"m-F32.gguf": data, "m-Q8_0.gguf": other.read_bytes()})
    server.files["/plain.gguf"] = data
    theirs = Path(hf_hub_download("owner/repo", "m-Q8_0.gguf"))
    folder = shutil.copytree(tiny_llama.parent, tmp_path / "tuned")
    before = checkpoint_in(folder)
    for name in "owner/repo:F32", "owner/repo:Q8_0", f"{server.url}/plain.gguf?token=secret", "tuned", other:
        command("pull", name)
    assert [*listed()] == [str(folder), f"{server.url}/plain.gguf", "owner/repo:Q8_0", "owner/repo:F32"]
    resolve("owner/repo:F32")
    assert next(iter(listed())) == "owner/repo:F32"

    for name, cause in (other, "your own file"), ("owner/repo", "may be any of"), ("nothing", "not among"):
        with pytest.raises(Error, match=cause):
            command("rm", "tuned", name)
    assert len(listed()) == 4
    assert "stays" in command("rm", "tuned", "owner/repo:F32", "owner/repo:q8_0", "plain.gguf").stderr
    assert (listed(), checkpoint_in(folder), theirs.read_bytes()) == ({}, before, other.read_bytes())
    assert weights_on_disk() == theirs.stat().st_size


def test_a_cache_from_before_the_records_is_listed(server, tiny_llama):
    server.publish("owner/repo", {"m-F32.gguf": tiny_llama.read_bytes()})
    resolve("owner/repo")
    converted = resolve(tiny_llama.parent)
    for section in "used", "fetched":
        shutil.rmtree(cache.section(section))
    assert {*listed()} == {"owner/repo:m-F32.gguf", converted.name}
    command("rm", converted.name)
    assert not converted.exists()


def test_an_unknown_name_gets_suggestions_and_a_path_wins():
    for name, advice in ("smollm2:36m", "smollm2:360m"), ("qwen3", "qwen3:0.6b or qwen3:1.7b"), ("x", "owner/repo"):
        with pytest.raises(Error, match=advice):
            resolve(name)
    Path("all-minilm").touch()
    assert resolve("all-minilm") == Path("all-minilm")


@pytest.mark.parametrize("sees", [False, True])
def test_a_checkpoint_is_planned_without_its_weights(server, tiny_llama, sees):
    files = checkpoint_in((tower_files("gemma4").model if sees else tiny_llama).parent)
    server.publish("owner/repo", files)
    plan = "plan", "owner/repo:Q4_0", "--backend", "cpu", "--memory", "1GiB"
    planned = as_json(*plan)
    assert server.bytes_sent < sum(map(len, files.values())) - len(files["model.safetensors"]) / 2
    assert (listed(), bool(planned["tower_bytes"])) == ({}, sees)
    assert resolve("owner/repo:Q4_0").stat().st_size == planned["file_bytes"]
    assert as_json(*plan) == planned


def test_inspect_says_what_a_model_can_do(tiny_llama, shared_dir, tmp_path):
    template = (shared_dir / "cases/templates/Qwen-Qwen3-0.6B.jinja").read_text("utf-8")
    able = edited(tiny_llama, tmp_path / "able.gguf", {"tokenizer.chat_template": template})
    for file, expected in {
        able: [True, "Hermes", True, False],
        tiny_llama: [False, "plain", False, False],
        tower_files("idefics3").model: [False, "plain", False, True],
    }.items():
        assert [*map(as_json("inspect", file).get, ("tools", "tool_style", "thinking", "images"))] == expected
    assert "tools: yes, in the style of Hermes\nthinking: yes\nimages: no" in command("inspect", able).stdout

"""Which file a Hub name means, in repos laid out as their publishers do. Python and TypeScript share the table."""

import json
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import webgguf
from tests.support.edit_gguf import edited
from tests.support.scripted import scripted_gguf
from webgguf.cli import app
from webgguf.sources.hub import _Repo, from_name

WEB = Path(__file__).parents[2] / "web"
REPOS = {
    "unsloth/full": "BF16/M-BF16-00001-of-00002 BF16/M-BF16-00002-of-00002 M-Q4_K_M M-UD-IQ2_M M-UD-Q8_K_XL "
    "MTP/mtp-M-Q8_0 imatrix_unsloth mmproj-BF16",
    "unsloth/dynamic": "M-UD-IQ1_S M-UD-Q4_K_XL M-UD-Q5_K_XL MTP/mtp-M-Q8_0 imatrix_unsloth",
    "bartowski/all": "O_M-IQ2_M O_M-Q4_K_L O_M-Q4_K_M O_M-Q8_0/O_M-Q8_0-00001-of-00002 "
    "O_M-Q8_0/O_M-Q8_0-00002-of-00002 O_M-imatrix mmproj-O_M-f16",
    "ggml-org/drafted": "M-MXFP4 dflash-M-Q8_0 dspark-M-Q8_0 eagle3-M-F16 mmproj-M-Q8_0",
    "Qwen/lower": "m-fp16 m-q2_k m-q4_k_m-00001-of-00002 m-q4_k_m-00002-of-00002 m-q4_k_m",
    "other/built-in-drafter": "M-MTP-Q8_0 M-Q4_0",
    "other/named-imatrix": "M-imatrix-Q4_0 M-imatrix-Q4_K_M",
    "other/lone": "model",
    "other/lone-iq2": "M-IQ2_XS",
    "other/smallest": "M-Q1_0 M-TQ1_0 M-TQ2_0 M-UD-IQ1_S M-UD-IQ2_M M-UD-IQ3_XXS",
    "other/ternary": "M-TQ1_0 M-TQ2_0",
    "other/withdrawn": "M-Q4_0_4_4 M-Q4_0_8_8",
}
CHOICES = {
    "unsloth/full": "M-Q4_K_M",
    "unsloth/full:BF16": "BF16/M-BF16-00001-of-00002",
    "unsloth/full:UD-Q8_K_XL": "M-UD-Q8_K_XL",
    "unsloth/full:Q8_0": None,
    "unsloth/dynamic": "M-UD-Q4_K_XL",
    "bartowski/all": "O_M-Q8_0/O_M-Q8_0-00001-of-00002",
    "bartowski/all:F16": None,
    "ggml-org/drafted": "M-MXFP4",
    "Qwen/lower": "m-q4_k_m",
    "Qwen/lower:Q2_K": "m-q2_k",
    "other/built-in-drafter": "M-MTP-Q8_0",
    "other/named-imatrix": "M-imatrix-Q4_K_M",
    "other/lone": "model",
    "other/lone-iq2": "M-IQ2_XS",
    "other/lone-iq2:IQ2_XS": "M-IQ2_XS",
    "other/smallest": "M-UD-IQ3_XXS",
    "other/ternary": "M-TQ2_0",
    "other/withdrawn": None,
}
LOCATE = """
const [module, hub, ...names] = process.argv.slice(1);
const { locate } = await import(module);
for (const name of names) console.log(await locate(name, hub, hub).catch((error) => error.message));
"""


@pytest.fixture
def hub(server):
    for repo, names in REPOS.items():
        server.publish(repo, {"README.md": b""} | {f"{name}.gguf": b"" for name in names.split()})
    return server


def test_python_chooses_as_the_table_says(hub, monkeypatch):
    monkeypatch.setattr(_Repo, "gguf", lambda self, file, check: file)
    for name, file in CHOICES.items():
        repo, _, tag = name.partition(":")
        if file:
            assert from_name(repo, tag, print) == f"{file}.gguf"
        else:
            with pytest.raises(webgguf.Error, match="has no single file"):
                from_name(repo, tag, print)


def test_typescript_chooses_as_the_table_says(hub, tmp_path):
    module = tmp_path / "hub.mjs"
    bundle = [WEB / "node_modules/.bin/esbuild", WEB / "sources/hub.ts", "--bundle", "--format=esm"]
    module.write_bytes(subprocess.check_output(bundle))
    command = ["node", "--input-type=module", "-e", LOCATE, module, hub.url, *CHOICES]
    for file, line in zip(CHOICES.values(), subprocess.check_output(command, text=True).splitlines(), strict=True):
        assert line.endswith(f"/resolve/main/{file}.gguf") if file else "has no single file" in line


def test_plan_lists_the_models_whatever_lies_beside_them(server, tmp_path):
    model = scripted_gguf(tmp_path / "m.gguf", ["Hi"]).read_bytes()
    other = edited(tmp_path / "m.gguf", tmp_path / "other.gguf", {"general.architecture": "clip"}).read_bytes()
    files = {"M-Q4_0.gguf": model, "M-Q8_0.gguf": model, "M-Q6_K.gguf": model[:-100], "mmproj-F16.gguf": other}
    files |= dict.fromkeys(["M-imatrix.gguf", "imatrix_unsloth.gguf", "MTP/mtp-M-Q8_0.gguf"], b"GGUF")
    server.publish("owner/repo", files, gguf={"architecture": "clip"})
    report = json.loads(CliRunner().invoke(app, ["plan", "owner/repo", "--backend", "cpu", "--json"]).stdout)
    assert sorted(Path(each["model"]).name for each in report["files"]) == ["M-Q4_0.gguf", "M-Q8_0.gguf"]
    assert ["M-Q6_K.gguf is cut short" in reason for reason in report["refused"]] == [True]
    with webgguf.load("owner/repo", "cpu") as loaded:  # the listing described the projector
        assert next(loaded.complete("a", temperature=0)).text == "Hi"

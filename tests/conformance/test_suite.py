"""The suite as users run it: it passes on sound adapters, fails on planted faults, and survives dead ones."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from gguf import GGUFReader
from typer.testing import CliRunner
from wgpu.backends.wgpu_native._ffi import lib

from tests.support.encoders import encoder_variant
from tests.support.tiny import tiny_gguf
from webgguf.backends.adapters import choose_adapter
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.cli import app
from webgguf.conformance.report import apply, failures, new_entry
from webgguf.conformance.suite import Choice, run_suite
from webgguf.conformance.summary import as_html, as_text
from webgguf.conformance.verdict import verdict_of
from webgguf.errors import Error
from webgguf.gguf.source import BytesSource

SAVED = Path(__file__).with_name("report-v1.json")


def conform(*args, status=0, **environment):
    command = [sys.executable, "-m", "webgguf", "conform", *map(str, args)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def entry_from(executor_class, *patterns, model=None):
    async def run():
        async def open_executor():
            return executor_class(choose_adapter("vulkan", None))

        entry = new_entry("", "", ["--device", "0"])
        async for event in run_suite(open_executor, Choice(list(patterns)), model):
            apply(entry, event)
        return entry

    return asyncio.run(run())


FAULTS = {
    "a wrong stride": ("set_rows-f32-f32-to-f32-odd", "row * 68", "row * 67"),
    "a dropped offset": ("set_rows-f16-f32-to-f16-odd", "put(1 + b", "put(b"),
    "an f16 accumulator": ("matmul-q8_0-one-token-subgroups", "dot(halves,", "dot(quantizeToF16(halves),"),
    "a write one element over": ("fill-f32-7-at-2", "at < 9;", "at <= 9;"),
    "a clobbered half word": ("set_rows-packed-f16-f32-to-f16-width-1", "~(0xffffu << shift)", "0u"),
    "a shader that does not compile": ("fill-f32-7-at-2", "put(at, bits);", "put(at);"),
    "a fault in decode, met by the whole model": ("model", "sum / mass", "sum"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    name, right, wrong = FAULTS[fault]
    planted = []

    class Faulty(NativeGpuExecutor):
        async def load(self, program, *rest):
            planted.extend(kernel for kernel in program.kernels if right in kernel.source)
            kernels = [replace(kernel, source=kernel.source.replace(right, wrong)) for kernel in program.kernels]
            await super().load(replace(program, kernels=kernels), *rest)

    entry = entry_from(Faulty, name)
    assert planted
    ((_, command),) = failures(entry)
    assert command == f"webgguf conform --device 0 --case {name}"
    assert verdict_of(entry).headline.startswith("Not fit to use")
    assert verdict_of(entry).totals == "1 ran: 0 passed and 1 failed."


def test_a_lost_device_is_reported_with_the_results_so_far():
    class Doomed(NativeGpuExecutor):
        loads = 0

        async def load(self, *args):
            self.loads += 1
            if self.loads == 3:
                lib.wgpuDeviceDestroy(self.device._internal)
            await super().load(*args)

    entry = entry_from(Doomed, "fill-f32-*")
    assert (entry["status"], [case["status"] for case in entry["cases"]]) == ("lost", ["pass", "pass"])
    assert failures(entry)[0][1].endswith("--case fill-f32-7-at-2")
    assert verdict_of(entry).headline.startswith("The device was lost")


def fake_browser(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_every_adapter_has_its_turn_although_some_die(tmp_path):
    for name in "chromium-headless-shell", "firefox":
        fake_browser(tmp_path / name, "exit 3")
    done = conform("--case", "fill-f32-7-at-2", "--json", status=1, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert [entry["status"] for entry in json.loads(done.stdout)["adapters"]][-3:] == ["complete", "lost", "lost"]


def test_an_adapter_that_hangs_is_given_up_on(tmp_path):
    browser = fake_browser(tmp_path / "chromium", "exec sleep 600")
    assert "hung: no progress for 1 s" in conform("--browser", browser, "--timeout", 1, status=1).stdout


def test_a_users_model_and_the_reports_fields(tmp_path):
    model = tiny_gguf(tmp_path, "llama").rename(tmp_path / "<b>mine.gguf")
    done = conform(model, "--backend", "vulkan", "--case", "primitives", "--json", "-o", tmp_path / "report")
    report = json.loads(done.stdout)
    assert report == json.loads((tmp_path / "report.json").read_text())
    assert report["version"] == 1
    assert report["webgguf"]["commit"] != "unknown"
    (entry,) = report["adapters"]
    assert "shader-f16" in entry["features"]
    assert entry["driver"]
    assert entry["limits"]["max-storage-buffers-per-shader-stage"] == 8
    assert {(timing["dtype"], timing["timer"]) for timing in entry["primitives"]} == {
        (dtype, "timestamp queries") for dtype in ("f32", "f16", "packed-f16")
    }
    (result,) = entry["models"]
    assert 0 < result["kl"] < 1e-4
    assert result["first_parting"] == "rope_store(k.0).keys"
    assert {"fill", "set_rows (fused)"} <= set(result["ops_used"])
    full, half = result["costs"]
    cache_elements = 2 * 2 * 2 * 16 * half["context"]  # layers, K and V, KV heads, head width
    assert full["device_bytes"] - half["device_bytes"] == 2 * cache_elements
    html = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;mine" in html
    assert "<b>mine" not in html


def test_a_saved_report_compares_with_one_that_failed(tmp_path):
    report = json.loads(SAVED.read_text())
    case = report["adapters"][0]["cases"][0]
    case |= {"status": "fail", "reason": "it was off"}
    (tmp_path / "failed.json").write_text(json.dumps(report), "utf-8-sig")
    assert "FAIL" not in conform("--compare", SAVED, SAVED).stdout
    lines = conform("--compare", SAVED, tmp_path / "failed.json", "-o", tmp_path / "both", status=1).stdout.splitlines()
    assert [case["name"], "pass", "fail"] in [line.split() for line in lines]
    assert "it was off" in (tmp_path / "both.html").read_text()
    assert "1 pass" in conform(*shlex.split(lines[-1])[2:]).stdout  # the command that it printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<!doctype html>", "not JSON"),
        ("[]", "not a report"),
        ('{"format": "webgguf-conformance", "version": 99}', "version 99"),
        ('{"format": "webgguf-conformance", "version": 1, "adapters": [{}]}', "damaged"),
    ],
)
def test_a_bad_report_is_named(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    (line,) = conform("--compare", SAVED, tmp_path / "bad.json", status=1).stderr.splitlines()
    assert cause in line


def test_an_unknown_case_is_an_error_and_not_an_empty_pass():
    assert "no case is named" in conform("--case", "fil-*", status=1).stderr


@pytest.mark.parametrize(
    ("pattern", "offer"), [("f16", r"'\*f16\*' matches \d+, such as \w+-f16"), ("x?z", r"fill-\*")]
)
def test_an_unknown_case_is_answered_with_names_that_exist(pattern, offer):
    with pytest.raises(Error, match=offer):
        Choice([pattern]).names()


def test_a_file_that_is_no_model_is_refused_before_any_case():
    entry = entry_from(NativeGpuExecutor, "fill-f32-7-at-2", model=BytesSource(b"<!doctype html>" * 9))
    assert (entry["status"], entry["cases"], entry.get("running")) == ("error", [], None)
    assert "GGUF" in entry["problem"]


def test_an_encoder_is_refused_before_any_adapter_runs():
    with pytest.raises(Error, match="is an encoder"):
        CliRunner().invoke(app, ["conform", str(encoder_variant("bert-dense").file)], catch_exceptions=False)


def test_a_fault_between_cases_blames_none():
    entry = new_entry("", "", [])
    for event in {"running": "a"}, {"cases": [{"name": "a", "status": "pass"}]}, {"status": "lost", "problem": "gone"}:
        apply(entry, event)
    assert failures(entry) == [("lost: gone", "webgguf conform")]


@pytest.mark.heavy
def test_a_users_model_that_fails_comes_first_with_a_remedy_and_a_command_that_fails_too(tmp_path):
    model = tiny_gguf(tmp_path, "llama", "F32").rename(tmp_path / "my model.gguf")
    next(each for each in GGUFReader(model, "r+").tensors if each.name == "blk.0.attn_v.weight").data[:] *= (
        1e7  # past f16
    )
    done = conform(model, "--backend", "vulkan", "--case", "fill-f32-7-at-2", "-o", tmp_path / "report", status=1)
    _, headline, totals, advice, *_, command = map(str.strip, done.stdout.splitlines())
    assert headline.startswith("Not fit for my model.gguf")
    assert (totals, "--precision f32" in advice) == ("2 ran: 1 passed and 1 failed.", True)
    assert "FAILED my model.gguf" in conform(*shlex.split(command)[2:], status=1).stdout
    html = (tmp_path / "report.html").read_text()
    assert html.index(headline) < html.index("<table>") < html.index('my model.gguf<td class="fail">')


@pytest.mark.parametrize(
    ("change", "headline", "totals"),
    [
        ({}, "Every check that ran passed.", "3 ran: 3 passed and 0 failed."),
        ({"patterns": ["fill-*"]}, "Every check that ran passed.", "3 ran"),
        ({"patterns": []}, "Fit to use", "3 ran"),
        ({"patterns": [], "status": "interrupted", "problem": "Ctrl-C"}, "The run was stopped", "3 ran"),
        ({"status": "unavailable", "problem": "no WebGPU", "cases": [], "models": []}, "checked: no WebGPU", "0 ran."),
    ],
)
def test_a_report_of_version_1_opens_with_a_verdict_and_whole(change, headline, totals):
    report = json.loads(SAVED.read_text())
    report["adapters"][0] |= change
    text, html = as_text([report]), as_html([report])
    assert headline in text.splitlines()[1] and totals in text.splitlines()[2]
    assert html.index(headline) < html.index(totals) < html.index("What to do") < html.index("<table>")
    if not change:
        for kept in (
            "a4cc6e0be30d",
            "Mesa 26.2.3",
            "1 pass, exact",
            "3.0e-07",
            "4,422.7",
            "4,194,304",
            "max-bind-groups",
        ):
            assert kept in html


@pytest.mark.heavy
def test_lavapipe_at_another_subgroup_size():
    done = conform("--backend", "vulkan", "--json", LP_NATIVE_VECTOR_WIDTH="128")
    (entry,) = json.loads(done.stdout)["adapters"]
    assert "128 bits" in entry["name"]
    assert "128 bits" not in choose_adapter("vulkan", None).caps.adapter
    assert {case["status"] for case in entry["cases"]} == {"pass"}


@pytest.mark.heavy
def test_the_command_drives_each_installed_browser():
    done = conform("--backend", "webgpu", "--case", "fill-f16-7-at-2", "--default-limits", "--json")
    entries = json.loads(done.stdout)["adapters"]
    assert [entry["browser"].split()[0] for entry in entries] == ["Chrome", "Firefox"]
    assert [case["reason"] for entry in entries for case in entry["cases"]] == ["the adapter lacks shader-f16"] * 2
    assert done.stderr.count("0 ran. 1 skipped, because the adapter lacks shader-f16.") == 2
    assert shutil.which(entries[1]["flags"][1])


def test_ctrl_c_leaves_a_report_of_the_results_so_far(tmp_path, monkeypatch):
    def interrupt_after_a_case(entry, event):
        apply(entry, event)
        if event.get("cases"):
            raise KeyboardInterrupt

    monkeypatch.setattr("webgguf.browser.conform.apply", interrupt_after_a_case)
    assert CliRunner().invoke(app, ["conform", "--case", "fill-*", "-o", str(tmp_path / "r")]).exit_code == 130
    (entry,) = json.loads((tmp_path / "r.json").read_text())["adapters"]
    assert (entry["status"], entry["cases"][0]["status"]) == ("interrupted", "pass")
    assert "Ctrl-C" in (tmp_path / "r.html").read_text()


def test_a_comparison_never_overwrites_the_page_of_an_input(tmp_path):
    (tmp_path / "A.json").write_bytes(SAVED.read_bytes())
    (tmp_path / "A.html").write_text("mine")
    assert "overwritten" in conform("--compare", tmp_path / "A.json", SAVED, "-o", tmp_path / "A", status=1).stderr
    assert (tmp_path / "A.html").read_text() == "mine"

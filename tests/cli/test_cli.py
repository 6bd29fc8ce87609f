"""The `webgguf` command, as a shell runs it."""

import json
import re
import subprocess
import sys
import urllib.request

import pytest

import webgguf
from tests.support.scripted import scripted_gguf

COMMAND = [sys.executable, "-m", "webgguf"]
GREEDY = ("--temperature", 0, "-n", 12, "--backend", "numpy")


def cli(*args, stdin="", status=0):
    done = subprocess.run([*COMMAND, *map(str, args)], input=stdin, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    return done


def cli_json(*args, **options):
    return untimed(cli(*args, "--json", **options))


def untimed(done):
    return {key: value for key, value in json.loads(done.stdout).items() if key != "decode_s"}


def test_run_gives_the_apis_answer_however_the_prompt_arrives(tiny_llama, tmp_path):
    with webgguf.load(tiny_llama, "numpy") as model:
        pieces = list(model.chat([{"role": "user", "content": "héllo\nworld"}], temperature=0, max_tokens=12))
    result = cli_json("run", tiny_llama, "héllo\nworld", *GREEDY)
    assert result["tokens"] == [token for piece in pieces for token in piece.tokens]
    assert result["text"] == "".join(piece.text for piece in pieces)
    assert result["prompt_tokens"] == pieces[-1].usage.prompt_tokens
    assert (result["finish_reason"], result["backend"], result["precision"]) == ("length", "numpy", "f32")
    (tmp_path / "notepad.txt").write_bytes("héllo\r\nworld \r\n\r\n".encode("utf-8-sig"))
    assert cli_json("run", tiny_llama, "--file", tmp_path / "notepad.txt", *GREEDY) == result
    assert cli_json("run", tiny_llama, *GREEDY, stdin="héllo\nworld") == result
    assert cli_json("run", tiny_llama, "héllo\nworld", "--raw", *GREEDY)["prompt_tokens"] < result["prompt_tokens"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=pytest.mark.heavy)])
def test_a_second_run_does_not_read_a_saved_prompt_again(tmp_path, backend):
    model = scripted_gguf(tmp_path / "hello.gguf", ["Hello", " there"])
    command = "run", model, "a long question " * 25, "--backend", backend, "--context", 1024
    first, second = (cli_json(*command, "--prompt-cache", tmp_path / "prompts") for _ in range(2))
    assert (first["text"], first["cached_tokens"]) == ("Hello there", 0)
    assert (second["text"], second["cached_tokens"]) == ("Hello there", first["prompt_tokens"] - 1)


@pytest.mark.parametrize("command", ["--help", "run"])
def test_a_command_imports_no_library_that_it_does_not_use(tiny_llama, command):
    arguments = [command] if command == "--help" else [command, tiny_llama, "hi", "-n", "1", "--backend", "cpu"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "typer" in imported
    unused = {"huggingface_hub", "filelock", "gguf", "safetensors", "ml_dtypes", "starlette", "uvicorn", "websockets"}
    unused |= {"jsonschema", "llguidance", "wgpu", "rich"}
    if command == "--help":
        unused |= {"numpy", "psutil"}
    assert not imported & unused


def test_chat_keeps_its_history_until_new_and_survives_a_message_that_is_too_long(tiny_llama):
    def answers(script):
        return cli("chat", tiny_llama, *GREEDY, "--context", 200, stdin=script)

    alone = answers("the fox\n").stdout
    done = answers(f"the fox\n{'1' * 300}\n/new\nthe fox\n/exit\nunread\n")
    assert done.stdout == alone * 2
    assert "error: the prompt has" in done.stderr
    assert answers("the fox\nthe fox\n").stdout != alone * 2


def test_convert_then_inspect(tiny_llama, tmp_path):
    cli("convert", tiny_llama.parent, "-o", tmp_path / "out.gguf", "--type", "q4_0")
    report = cli_json("inspect", tmp_path / "out.gguf")
    assert (report["architecture"], report["types"], report["problem"]) == ("llama", {"F32": 5, "Q4_0": 16}, None)
    assert "blk.1.ffn_down.weight" in cli("inspect", tmp_path / "out.gguf", "--tensors").stdout


def test_devices_and_bench(tiny_llama):
    device = next(device for device in cli_json("devices")["devices"] if device["backend"] == "vulkan")
    report = cli_json("bench", tiny_llama, "-p", 40, "-n", 8, "--depth", 10, "--runs", 2, "--device", device["index"])
    assert (report["adapter"], report["dispatches_per_token"]) == (device["name"], 15)
    for rates in report["prefill_tps"], report["decode_tps"]:
        assert 0 < rates["min"] <= rates["median"] <= rates["max"]
    assert all(report[key] > 0 for key in ("first_token_ms", "load_s", "peak_host_bytes", "device_bytes"))


def test_web_serves_the_page(tiny_llama):
    with subprocess.Popen([*COMMAND, "web", tiny_llama, "--no-open"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for word in server.stdout.readline().split() if word.startswith("http://127.0.0.1"))
            assert b"Message" in urllib.request.urlopen(url).read()
        finally:
            server.terminate()


@pytest.mark.parametrize("command", ["run", "web", "inspect", "bench"])
def test_a_failure_is_one_line(tmp_path, command):
    (tmp_path / "page.gguf").write_text("<!DOCTYPE html><html>Sign in</html>")
    done = cli(command, tmp_path / "page.gguf", stdin="hi", status=1)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: page.gguf is not a GGUF file")


def test_a_prompt_that_is_not_utf_8_and_bad_usage(tiny_llama, tmp_path):
    (tmp_path / "wide.txt").write_text("hello", "utf-16")
    assert "not UTF-8" in cli("run", tiny_llama, "--file", tmp_path / "wide.txt", status=1).stderr
    assert "--backend" in cli("run", tiny_llama, "hi", "--backend", "cuda", status=2).stderr


def test_a_profile_times_every_dispatch(tiny_llama):
    report = cli_json("bench", tiny_llama, "-p", 4, "-n", 2, "--runs", 1, "--backend", "vulkan", "--profile")
    decode = report["profile"]["decode"]
    assert sum(kernel["dispatches"] for kernel in decode["kernels"]) == report["dispatches_per_token"]
    assert all(kernel["seconds"] > 0 for kernel in decode["kernels"] + report["profile"]["prefill"]["kernels"])
    assert "needs a GPU" in cli("bench", tiny_llama, "-p", 4, "--backend", "cpu", "--profile", status=1).stderr


def test_piped_notes_are_read_when_asked_for_and_mentioned_when_not(tiny_llama):
    joined = cli("run", tiny_llama, "Summarise\n\nthe notes", *GREEDY, "--json")
    piped = cli("run", tiny_llama, "Summarise", "--file", "-", *GREEDY, "--json", stdin="the notes\n")
    assert untimed(piped) == untimed(joined)
    assert "standard input" not in joined.stderr + piped.stderr
    assert "standard input was not read" in cli("run", tiny_llama, "Summarise", *GREEDY, stdin="the notes").stderr


def test_a_pipe_gets_utf_8_whatever_the_code_page(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert cli("run", scripted_gguf(tmp_path / "m.gguf", ["a→b"]), "Hi", *GREEDY).stdout == "a→b\n"

"""Runs webgguf, llama.cpp and wllama on one model. Each returns median `prefill` and `decode` tokens a second."""

import json
import os
import queue
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from webgguf.browser import site
from webgguf.browser.chromium import Chromium
from webgguf.hosting import running

PAGE_SECONDS = 900
F16_FLAG = "--enable-dawn-features=vulkan_enable_f16_on_nvidia"  # Chromium hides shader-f16 on NVIDIA under Linux


class PageError(SystemExit):
    """A peer could not run this model in the browser."""


def run_json(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed: {done.stderr[-2000:]}")
    return json.loads(done.stdout)


@contextmanager
def browser_args(extra: str) -> Iterator[None]:
    before = os.environ.get("WEBGGUF_BROWSER_ARGS", "")
    os.environ["WEBGGUF_BROWSER_ARGS"] = f"{before} {extra}"
    try:
        yield
    finally:
        os.environ["WEBGGUF_BROWSER_ARGS"] = before


def webgguf(model: Path, prompt: int, steps: int, runs: int, *flags: object) -> dict[str, Any]:
    sizes = "-p", prompt, "-n", steps, "--runs", runs
    report = run_json(sys.executable, "-m", "webgguf", "bench", model, "--json", *sizes, *flags)
    return {"prefill": report["prefill_tps"]["median"], "decode": report["decode_tps"]["median"], **report}


def llama_bench(
    program: str, model: Path, prompts: list[int], steps: int, runs: int, *flags: object
) -> dict[int, float]:
    """By prompt length, with decode at 0. Of all the settings that the flags list, each is the best one's median."""
    sizes = "-p", ",".join(map(str, prompts)), "-n", steps, "-r", runs
    best: dict[int, float] = {}
    for test in run_json(program, "-m", model, "-o", "json", *sizes, *flags):
        best[test["n_prompt"]] = max(best.get(test["n_prompt"], 0), statistics.median(test["samples_ts"]))
    return best


def llama_cpp(program: str, model: Path, prompt: int, steps: int, runs: int, *flags: object) -> dict[str, Any]:
    """With the better of its two kinds of attention, for each phase."""
    best = llama_bench(program, model, [prompt], steps, runs, "-fa", "0,1", *flags)
    return {"prefill": best[prompt], "decode": best[0]}


def llama_cpp_batched(
    program: str, model: Path, prompt: int, steps: int, runs: int, sequences: int, *flags: object
) -> dict[str, Any]:
    """Totals over the sequences, from llama-batched-bench. Its first run warms up, and its last line may be lost."""
    sizes = "-npp", prompt, "-ntg", steps, "-npl", ",".join([str(sequences)] * (runs + 1))
    command = program, "-m", model, "-c", sequences * (prompt + steps + 256), "-fa", "on", *sizes, *flags
    best = {"prefill": 0.0, "decode": 0.0}
    for batch in 512, 2048:
        words = [*map(str, command), "-ub", str(batch), "--output-format", "jsonl"]
        output = subprocess.check_output(words, stderr=subprocess.DEVNULL)
        tests = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")][1:]
        for phase, key in ("prefill", "speed_pp"), ("decode", "speed_tg"):
            best[phase] = max(best[phase], statistics.median(test[key] for test in tests))
    return best


def wllama(folder: Path, model: Path, prompt: int, steps: int, runs: int, threads: int, gpu: bool) -> dict[str, Any]:
    """`folder` holds the npm package's esm/index.js and esm/wasm/wllama.wasm."""
    settings = {"prompt": prompt, "steps": steps, "runs": runs, "threads": threads, "layers": 999 * gpu}
    return page_result("wllama.html", folder, model, settings)


def page_result(page: str, peer_folder: Path, model: Path, query: dict[str, Any]) -> dict[str, Any]:
    """Opens a page of this folder in the headless browser, and waits for the JSON that it posts."""
    results: queue.Queue[dict[str, Any]] = queue.Queue()

    async def receive(request: Request) -> Response:
        results.put(await request.json())
        return Response()

    routes = [
        Route("/result", receive, methods=["POST"]),
        Mount("/peer", StaticFiles(directory=peer_folder, follow_symlink=True)),
        Mount("/benchmarks", StaticFiles(directory=Path(__file__).parent)),
    ]
    search = urlencode({"model": f"/{site.model_url(model)}", **query})
    app = site.create_app(model, {}, routes)
    with running(app) as origin, closing(Chromium(f"{origin}/benchmarks/{page}?{search}")):
        result = results.get(timeout=PAGE_SECONDS)
    if "error" in result:
        raise PageError(f"{page} failed: {result['error']}")
    return result

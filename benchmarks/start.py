"""Seconds from a new process to one token, with the file and every cache warm, for webgguf and llama.cpp by turns.

With `--check`, the seconds that the check of a new GPU adds to that, with the driver's shader cache cold and warm.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SHADER_CACHES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")  # NVIDIA's and Mesa's


def seconds(command: list[str], **variables: str) -> float:
    start = time.perf_counter()
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=os.environ | variables
    )
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stderr[-2000:]}")
    return round(time.perf_counter() - start, 3)


def one_token_from(model: Path, backend: str, prompt: str = "hi") -> list[str]:
    return [sys.executable, "-m", "webgguf", "run", str(model), prompt, "--raw", "-n", "1", "--backend", backend]


def cost_of_check(model: Path, backend: str, runs: int, prompt: str) -> dict[str, Any]:
    """A start that finds no verdict runs the check and leaves one, so the next start goes without."""
    report: dict[str, Any] = {"model": model.name, "backend": backend}
    with TemporaryDirectory() as kept, TemporaryDirectory() as warm:

        def start(cold: bool, checked: bool) -> float:
            for verdict in Path(kept).glob("*/*.verdict") if checked else ():
                verdict.unlink()
            with TemporaryDirectory() as empty:
                shader_caches = dict.fromkeys(SHADER_CACHES, empty if cold else warm)
                return seconds(one_token_from(model, backend, prompt), WEBGGUF_CACHE=kept, **shader_caches)

        start(cold=False, checked=True)
        if not any(Path(kept).glob("*/*.verdict")):
            sys.exit(f"the {backend} back end ran no check; it needs a GPU")
        for cache in "cold", "warm":
            pairs = [(start(cache == "cold", checked=True), start(cache == "cold", checked=False)) for _ in range(runs)]
            checked, unchecked = map(statistics.median, zip(*pairs, strict=True))
            report[cache] = {"added_s": round(checked - unchecked, 3), "with_and_without_s": pairs}
    return report


def compare(model: Path, backend: str, llama_bench: str | None, runs: int) -> dict[str, Any]:
    commands = {"webgguf": one_token_from(model, backend)}
    if llama_bench:
        one_token = "-p", "0", "-n", "1", "-r", "1", "--no-warmup", "-ngl", "0" if backend == "cpu" else "999"
        commands["llama.cpp"] = [*shlex.split(llama_bench), "-m", str(model), *one_token]
    first, *later = ({name: seconds(command) for name, command in commands.items()} for _ in range(1 + runs))

    report: dict[str, Any] = {"model": model.name, "bytes": model.stat().st_size, "backend": backend}
    for name in commands:
        starts = [each[name] for each in later]
        report[name] = {"start_s": statistics.median(starts), "starts_s": starts, "first_start_s": first[name]}
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--llama-bench", metavar="COMMAND", help="llama-bench, with any flags of its own")
    parser.add_argument("--check", action="store_true", help="time the check of a new GPU instead")
    parser.add_argument("--words", type=int, default=0, help="of a longer prompt for that, which needs more kernels")
    parser.add_argument("--runs", type=int, default=3, help="after the first, which fills the caches")
    given = parser.parse_args()
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    for model in given.models:
        if given.check:
            report = cost_of_check(model, given.backend, given.runs, " the" * given.words or "hi")
        else:
            report = compare(model, given.backend, given.llama_bench, given.runs)
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()

"""Seconds from a new process to one token, with the file and every cache warm, for webgguf and llama.cpp by turns."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stderr[-2000:]}")
    return round(time.perf_counter() - start, 3)


def compare(model: Path, backend: str, llama_bench: str | None, runs: int) -> dict[str, Any]:
    ours = "-m", "webgguf", "run", str(model), "hi", "--raw", "-n", "1", "--backend", backend
    commands = {"webgguf": [sys.executable, *ours]}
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
    parser.add_argument("--runs", type=int, default=3, help="after the first, which fills the caches")
    given = parser.parse_args()
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    for model in given.models:
        print(json.dumps(compare(model, given.backend, given.llama_bench, given.runs)), flush=True)


if __name__ == "__main__":
    main()

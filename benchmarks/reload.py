"""Seconds from a reload to the first token with the model cached, for webgguf and wllama in one browser."""

import argparse
import json
import statistics
from pathlib import Path

from peers import F16_FLAG, browser_args, page_result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("wllama", type=Path, help="a folder with wllama's index.js and wllama.wasm")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--backend", choices=["webgpu", "wasm"], default="webgpu")
    given = parser.parse_args()
    with browser_args(F16_FLAG):
        result = page_result("reload.html", given.wllama, given.model, {"runs": given.runs, "backend": given.backend})

    report = {"model": given.model.name, "adapter": result["visits"][0]["adapter"], "f16": result.get("f16")}
    for runtime in "webgguf", "wllama":
        first, *reloads = (visit for visit in result["visits"] if visit["runtime"] == runtime)
        seconds = [visit["seconds"] for visit in reloads]
        report[runtime] = {
            "reload_s": statistics.median(seconds),
            "reloads_s": seconds,
            "first_visit_s": first["seconds"],
            "last_reload_stages_s": reloads[-1]["stages"],
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

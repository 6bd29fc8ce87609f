"""webgguf beside llama.cpp and wllama on this machine's GPU. Prints a Markdown table for each model.

Ratios are to the best of the llama.cpp builds that are given, each at the better of its batch sizes.
"""

import argparse
from pathlib import Path
from typing import Any

import peers

import webgguf
from webgguf.api import runner

PROMPTS = [16, 128, 2048]
DEEP_PROMPT, STEPS = 512, 128
MATRIX_LANE, PLAIN_LANE = "Chromium on matrix units", "Chromium"

Rates = dict[str, float]  # tokens a second, by column


def columns(depth: int) -> dict[str, int]:
    """Each one's prompt, or 0 for decode."""
    if depth:
        return {f"{DEEP_PROMPT} at depth {depth:,}": DEEP_PROMPT, f"decode at depth {depth:,}": 0}
    return {f"prompt of {length:,}": length for length in PROMPTS} | {"decode": 0}


def llama_cpp(program: str, model: Path, depths: list[int]) -> Rates:
    rates: Rates = {}
    for depth in depths:
        prompts = [length for length in columns(depth).values() if length]
        # A larger batch than the prompt changes nothing, and a GPU's first rounds are much slower than its later ones.
        flags = ("-d", depth, "-ub", 512) if depth else ("-ub", "512,2048")
        found = peers.llama_bench(program, model, prompts * 2, STEPS, 3 if depth else 5, "-t", 4, "-fa", 1, *flags)
        rates |= {column: found[length] for column, length in columns(depth).items()}
    return rates


def ours(model: Path, backend: str, depths: list[int]) -> tuple[Rates, str]:
    rates: Rates = {}
    with webgguf.load(model, backend, max(4096, max(depths) + DEEP_PROMPT + STEPS)) as loaded:
        for depth in depths:
            wanted = columns(depth)
            *prompts, decode = wanted
            for column in prompts:
                steps = STEPS if column == prompts[-1] else 2
                found: Any = runner.wait(loaded._open_engine.measure(wanted[column], steps, depth, 3 if depth else 5))
                rates |= {column: found["prefill_tps"]["median"], decode: found["decode_tps"]["median"]}
        return rates, loaded.info.adapter


def wllama(folder: Path, model: Path) -> Rates:
    try:
        with peers.browser_args(peers.F16_FLAG):
            found = peers.wllama(folder, model, max(PROMPTS), STEPS, 1, threads=2, gpu=True)
    except peers.PageError as error:
        print(f"wllama: {str(error).splitlines()[0]}\n")
        return {}
    if not found["f16"]:
        raise SystemExit("this browser has no shader-f16, so wllama ran on the CPU")
    return {f"prompt of {max(PROMPTS):,}": found["prefill"], "decode": found["decode"]}


def compare(
    model: Path, programs: dict[str, str], depths: list[int], browser: bool, wllama_folder: Path | None
) -> None:
    rows = {f"llama.cpp, {name}": llama_cpp(program, model, depths) for name, program in programs.items()}
    names = [name for depth in depths for name in columns(depth)]
    best = {name: max(rates[name] for rates in rows.values()) for name in names}
    rows["webgguf, native"], adapter = ours(model, "auto", depths)
    for lane, flag in ((MATRIX_LANE, peers.F16_FLAG), (PLAIN_LANE, "")) if browser else ():
        with peers.browser_args(flag):
            rows[f"webgguf, {lane}"], _ = ours(model, "webgpu", [0])
    if wllama_folder:
        rows["wllama, Chromium with `shader-f16`"] = wllama(wllama_folder, model)

    print(f"| {model.stem} on {adapter} |", " | ".join(names), "|\n" + "|---" * (1 + len(names)) + "|")
    for runtime, rates in rows.items():
        cells = {name: f"{rate:,.0f}" for name, rate in rates.items()}
        if runtime.startswith("webgguf"):
            cells = {name: f"{cell} ({rates[name] / best[name]:.2f}×)" for name, cell in cells.items()}
        print("|", runtime, "|", " | ".join(cells.get(name, "") for name in names), "|")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--cuda-bench", help="llama.cpp's llama-bench, built with CUDA")
    parser.add_argument("--llama-bench", help="the same, built with Vulkan")
    parser.add_argument("--browser", action="store_true", help="also run in Chromium, with and without matrix units")
    parser.add_argument("--wllama", type=Path, help="a folder with wllama's index.js and wllama.wasm")
    parser.add_argument("--depth", type=int, nargs="+", default=[], help="also with this many tokens in the cache")
    parser.add_argument("--prompts", type=int, nargs="+", default=PROMPTS, help="their lengths")
    args = parser.parse_args()
    PROMPTS[:] = args.prompts
    programs = {name: path for name, path in (("CUDA", args.cuda_bench), ("Vulkan", args.llama_bench)) if path}
    if not programs:
        parser.error("name at least one build of llama.cpp")
    for model in args.models:
        compare(model, programs, [0, *args.depth], args.browser, args.wllama)


if __name__ == "__main__":
    main()

"""webgguf beside llama.cpp (Vulkan) and wllama (WebGPU) on this machine's GPU. Prints a Markdown table."""

import argparse
from pathlib import Path
from typing import Any

import peers

STEPS = 128
NATIVE_PROMPT, BROWSER_PROMPT = 2048, 512


def show(model: Path, name: str, rates: dict[str, Any], peer: dict[str, Any] | None = None) -> None:
    cells = [
        f"{rates[phase]:,.0f}" + (f" ({rates[phase] / peer[phase]:.2f}×)" if peer else "")
        for phase in ("prefill", "decode")
    ]
    print("|", model.stem, "|", name, "|", " | ".join(cells), "|", rates["adapter"], "|", flush=True)


def in_browser(model: Path, wllama: Path) -> None:
    peer = None
    try:
        with peers.browser_args(peers.F16_FLAG):
            peer = peers.wllama(wllama, model, BROWSER_PROMPT, STEPS, 3, threads=2, gpu=True)
    except peers.PageError as error:
        print(f"| {model.stem} | wllama, Chromium | {str(error).splitlines()[0]} | | |", flush=True)
    if peer:
        if not peer["f16"]:
            raise SystemExit("this browser has no shader-f16, so wllama ran on the CPU")
        show(model, "wllama, Chromium", peer)
    for flag in (peers.F16_FLAG, ""):
        with peers.browser_args(flag):
            ours = peers.webgguf(model, BROWSER_PROMPT, STEPS, 5, "--backend", "webgpu")
        show(model, f"webgguf, Chromium, {ours['precision']}", ours, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--llama-bench", help="llama.cpp's llama-bench, built with Vulkan")
    parser.add_argument("--wllama", type=Path, help="a folder with wllama's index.js and wllama.wasm")
    parser.add_argument("--depth", type=int, help="also compare natively with this many tokens in the cache")
    args = parser.parse_args()
    if not (args.llama_bench or args.wllama):
        parser.error("name at least one peer")

    print("| model | runtime | prefill, tokens/s | decode, tokens/s | adapter |\n|---|---|---|---|---|")
    for model in args.models:
        if args.llama_bench:
            peer = peers.llama_cpp(args.llama_bench, model, NATIVE_PROMPT, STEPS, 9, "-t", 4, rounds=3)
            show(model, "llama.cpp, Vulkan", peer)
            show(model, "webgguf, Vulkan", peers.webgguf(model, NATIVE_PROMPT, STEPS, 9, "--backend", "vulkan"), peer)
        if args.llama_bench and args.depth:
            flags = "-t", 4, "-d", args.depth
            deep = peers.llama_cpp(args.llama_bench, model, BROWSER_PROMPT, STEPS, 3, *flags, rounds=3)
            show(model, f"llama.cpp at depth {args.depth:,}", deep)
            ours = peers.webgguf(model, BROWSER_PROMPT, STEPS, 3, "--backend", "vulkan", "--depth", args.depth)
            show(model, f"webgguf at depth {args.depth:,}", ours, deep)
        if args.wllama:
            in_browser(model, args.wllama)


if __name__ == "__main__":
    main()

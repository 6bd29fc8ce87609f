"""webgguf's `cpu` beside llama.cpp, and its `wasm` beside wllama. Prints a Markdown table.

Rounds alternate between webgguf and the peer, so that both meet the same noise. WEBGGUF_CPU forces an instruction set.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
from cpu_memory import memory_of
from gguf import GGUFReader

STEPS = 128
NATIVE_PROMPT, BROWSER_PROMPT = 512, 128
BANDWIDTH_BYTES = 2 << 30  # several times any last-level cache

Rates = dict[str, Any]


def read_bandwidth(threads: int) -> float:
    """The best of several passes, in bytes a second. NumPy's `max` is vectorised, and releases the interpreter."""
    shares = np.array_split(np.ones(BANDWIDTH_BYTES // 4, np.int32), threads)
    best = 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            started = time.perf_counter()
            list(pool.map(np.max, shares))
            best = max(best, BANDWIDTH_BYTES / (time.perf_counter() - started))
    return best


@cache
def bytes_a_token(model: Path) -> int:
    """Every weight is read once, but for an embedding that is not also the head."""
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in GGUFReader(model).tensors}
    return sum(sizes.values()) - ("output.weight" in sizes) * sizes["token_embd.weight"]


def alternate(rounds: int, runners: list[Callable[[], Rates]]) -> list[Rates]:
    results = zip(*([run() for run in runners] for _ in range(rounds)), strict=True)
    return [
        runs[0] | {phase: statistics.median(run[phase] for run in runs) for phase in ("prefill", "decode")}
        for runs in results
    ]


def show(model: Path, threads: int, name: str, rates: Rates, peer: Rates | None, bandwidth: float) -> None:
    cells = [
        f"{rates[phase]:,.0f}" + (f" ({rates[phase] / peer[phase]:.2f}×)" if peer else "")
        for phase in ("prefill", "decode")
    ]
    share = f"{rates['decode'] * bytes_a_token(model) / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s"
    print("|", " | ".join([model.stem, str(threads), name, *cells, share]), "|", flush=True)


def compare(model: Path, threads: int, bandwidth: float, args: argparse.Namespace) -> None:
    llama_cpp = partial(peers.llama_cpp, args.llama_bench, model, NATIVE_PROMPT, STEPS, 3, "-t", threads, "-ngl", 0)
    wllama = partial(peers.wllama, args.wllama, model, BROWSER_PROMPT, STEPS, 1, threads, gpu=False)
    lanes = [("cpu", NATIVE_PROMPT, "llama.cpp", llama_cpp if args.llama_bench else None)]
    if args.wllama:
        lanes.append(("wasm", BROWSER_PROMPT, "wllama", wllama))
    for backend, prompt, peer_name, run_peer in lanes:
        run_ours = partial(peers.webgguf, model, prompt, STEPS, 3, "--backend", backend, "--threads", threads)
        ours, *peer = alternate(args.rounds, [run_ours, run_peer] if run_peer else [run_ours])
        if peer:
            show(model, threads, peer_name, peer[0], None, bandwidth)
        show(model, threads, f"webgguf {backend}, {ours['adapter']}", ours, peer[0] if peer else None, bandwidth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--llama-bench", help="llama.cpp's llama-bench, built for this processor")
    parser.add_argument("--wllama", type=Path, help="a folder with wllama's index.js and wllama.wasm; adds wasm")
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print("| model | threads | runtime | prefill, tokens/s | decode, tokens/s | decode's share of read bandwidth |")
    print("|---|---|---|---|---|---|")
    for threads in args.threads:
        bandwidth = read_bandwidth(threads)
        for model in args.models:
            compare(model, threads, bandwidth, args)

    print("\n| model | back end | fixed cost, MiB | peak over that, MiB | file and cache, MiB | excess (at most 15%) |")
    print("|---|---|---|---|---|---|")
    for model in args.models:
        for backend in ("cpu", "wasm") if args.wllama else ("cpu",):
            fixed, peak, floor = (size / 2**20 for size in memory_of(model, backend, max(args.threads)))
            cells = f"{fixed:,.0f} | {peak - fixed:,.0f} | {floor:,.0f} | {(peak - fixed) / floor - 1:+.0%}"
            print(f"| {model.stem} | {backend} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

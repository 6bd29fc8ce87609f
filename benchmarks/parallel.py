"""Sequences that share their steps, beside llama-batched-bench on the same kind of device. Prints a Markdown table."""

import argparse
from pathlib import Path

import peers

PROMPT, STEPS = 128, 128
CONTEXT = 512  # of each sequence, as the peer is given


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-batched-bench", required=True, help="built for the back end's kind of device")
    parser.add_argument("--backend", default="vulkan")
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--parallel", type=int, nargs="+", default=[1, 4, 8])
    args = parser.parse_args()

    print("| sequences | llama.cpp prefill | webgguf | llama.cpp decode | webgguf | each request | adapter |")
    print("|---" * 7 + "|")
    for count in args.parallel:
        sizes = args.model, PROMPT, STEPS, args.runs
        layers = "-ngl", 0 if args.backend == "cpu" else 999
        peer = peers.llama_cpp_batched(args.llama_batched_bench, *sizes, count, "-t", args.threads, *layers)
        # llama-batched-bench decodes after its prompts, so these steps start at that depth too.
        flags = "--backend", args.backend, "--threads", args.threads, "--parallel", count, "--context", CONTEXT
        prompts = peers.webgguf(args.model, PROMPT, 2, args.runs, *flags)
        steps = peers.webgguf(args.model, 1, STEPS, args.runs, *flags, "--depth", PROMPT)
        cells = [
            f"{peer[phase]:,.0f} | {rate:,.0f} ({rate / peer[phase]:.2f}×)"
            for phase, rate in (("prefill", prompts["prefill"]), ("decode", steps["decode"]))
        ]
        print(
            "|", count, "|", " | ".join(cells), f"| {steps['request_decode_tps']['median']:,.0f} | {steps['adapter']} |"
        )


if __name__ == "__main__":
    main()

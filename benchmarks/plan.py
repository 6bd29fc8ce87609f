"""The total that `plan` gives, beside the peak that the operating system or NVIDIA's driver reports for a real run."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import peers

CONTEXTS = 4096, 40960
PROMPT = " the" * 600  # long enough to touch all the scratch
WEBGGUF = sys.executable, "-m", "webgguf"


def gpu_bytes() -> int:
    query = "nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"
    return int(subprocess.check_output(query)) << 20


def peak_of(model: Path, backend: str, context: int) -> int:
    """On a GPU, nothing else may start or stop meanwhile."""
    flags = "--raw", "-n", "40", "--backend", backend, "--context", str(context)
    before = peak = 0 if backend == "cpu" else gpu_bytes()
    with subprocess.Popen(
        [*WEBGGUF, "run", model, PROMPT, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        if backend == "cpu":
            _, status, usage = os.wait4(run.pid, 0)
            run.returncode, peak = status, usage.ru_maxrss << 10
        while run.poll() is None:
            peak = max(peak, gpu_bytes())
    if run.returncode:
        raise SystemExit(f"{model} did not run on {backend}")
    return peak - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backend", default="cpu")
    args = parser.parse_args()
    print("| model | context | buffers, MiB | planned total | peak | error |\n" + "|---" * 6 + "|")
    for model in args.models:
        for context in CONTEXTS:
            plan = peers.run_json(*WEBGGUF, "plan", model, "--json", "--backend", args.backend, "--context", context)
            sizes = plan["device_bytes"], plan["total_bytes"], peak_of(model, args.backend, context)
            cells = " | ".join(f"{size >> 20:,}" for size in sizes)
            print(f"| {model.stem} | {context:,} | {cells} | {sizes[1] / sizes[2] - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()

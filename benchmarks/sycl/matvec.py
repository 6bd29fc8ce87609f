"""The SYCL Q8_0 matvec on reordered weights, beside kernels on weights as stored. Prints a Markdown table.

Each round runs every kernel once, so that all meet the same noise. Bandwidth is the best of the kernels that only read.
"""

import argparse
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from webgguf.backends.sycl import runtime

HERE = Path(__file__).resolve().parent
ROWS, WIDTH = 131072, 4096  # 570 MB, several times any last-level cache
KERNELS = {
    "matvec": "reordered",
    "stored_by_row": "as stored, a work-item a row",
    "stored_along_1": "as stored, a sub-group a row",
    "stored_along_4": "as stored, a sub-group four rows",
    "read_1": "reading only, one stream",
    "read_4": "reading only, four streams",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = HERE / "kernels.cpp", runtime.SOURCES, ROWS, WIDTH, parser.parse_args().rounds
    command = [*map(str, (runtime.build(HERE / "matvec.cpp"), *arguments))]
    device, *lines = subprocess.check_output(command, env=runtime.environment(), text=True).splitlines()
    rates = defaultdict(list)
    for kernel, rate in map(str.split, lines):
        rates[kernel].append(float(rate))
    bandwidth = max(max(rates[kernel]) for kernel in rates if kernel.startswith("read"))
    print(f"{device}\n\n| kernel | best, GB/s | median, GB/s | best's share of bandwidth |\n|---|---|---|---|")
    for kernel, label in KERNELS.items():
        best = max(rates[kernel])
        print(f"| {label} | {best:.1f} | {statistics.median(rates[kernel]):.1f} | {best / bandwidth:.0%} |")


if __name__ == "__main__":
    main()

"""Seconds from a JPEG file to the first tokens of an answer, beside each peer at its best. Prints a Markdown table.

Each runtime is loaded and has seen a picture before it is timed, and every picture is new to it.
"""

import argparse
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import peers
from PIL import Image

import webgguf

QUESTION, CONTEXT = "Describe the image.", 2048
TOKENS = 2  # llama-mtmd-cli takes a step after its first token, so every runtime does


class Runs(NamedTuple):
    seconds: list[float]  # for each picture
    prompt_tokens: int


def photo(path: Path, size: tuple[int, int], number: int) -> Path:
    views = [(-2 + number / 9, -1.2 + band / 9, 1, 1.2) for band in range(3)]
    Image.merge("RGB", [Image.effect_mandelbrot(size, view, 40) for view in views]).save(path, quality=90)
    return path


def ours(args: argparse.Namespace, mmproj: Path, pictures: list[Path]) -> Runs:
    seconds = []
    with webgguf.load(args.model, args.backend, CONTEXT, threads=args.threads, mmproj=mmproj) as model:
        for picture in pictures:
            parts = [{"type": "image", "image": picture}, {"type": "text", "text": QUESTION}]
            started = time.perf_counter()
            *_, last = model.chat([{"role": "user", "content": parts}], max_tokens=TOKENS, temperature=0)
            seconds.append(time.perf_counter() - started)
    assert last.usage
    return Runs(seconds, last.usage.prompt_tokens)


def llama_cpp(args: argparse.Namespace, mmproj: Path, flash: str, pictures: list[Path]) -> Runs:
    command = [args.llama_mtmd, "-m", args.model, "--mmproj", mmproj, "-c", CONTEXT, "-n", TOKENS - 1, "--temp", 0]
    command += ["-t", args.threads, "-fa", flash, "--jinja", "--perf", "-lv", 4]
    pipe, seconds = subprocess.PIPE, []
    with subprocess.Popen(
        [*map(str, command)], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, errors="replace"
    ) as chat:
        assert chat.stdin and chat.stdout
        for lines in "", *(f"/image {picture}\n{QUESTION}\n" for picture in pictures):
            started = time.perf_counter()
            print(f"{lines}/clear", file=chat.stdin, flush=True)
            if not any("Chat history cleared" in line for line in chat.stdout):
                raise SystemExit(f"{' '.join(map(str, command))} failed")
            seconds.append(time.perf_counter() - started)
        chat.stdin.close()
        (read,) = re.findall(r"prompt eval time = .* / *(\d+) tokens", chat.stdout.read())
    return Runs(seconds[1:], int(read) // len(pictures))


def in_browser(args: argparse.Namespace, runtime: str, flags: str, mmproj: Path, pictures: list[Path]) -> Runs:
    with TemporaryDirectory() as folder, peers.browser_args(flags):
        for path in *args.wllama.iterdir(), mmproj, *pictures:
            Path(folder, path.name).symlink_to(path.resolve())
        settings: dict[str, object] = {
            "runtime": runtime,
            "mmproj": mmproj.name,
            "pictures": [picture.name for picture in pictures],
        }
        settings |= {"question": QUESTION, "context": CONTEXT, "tokens": TOKENS}
        query = {"settings": json.dumps(settings | {"gpu": args.backend != "cpu", "threads": args.threads})}
        return Runs(**peers.page_result("images.html", Path(folder), args.model, query))


def runtimes(args: argparse.Namespace) -> Iterator[tuple[str, str, Callable[[list[Path]], Runs]]]:
    """Each with a setting."""
    for mmproj in args.mmproj if args.llama_mtmd else ():
        yield f"webgguf {args.backend}", mmproj.name, partial(ours, args, mmproj)
        for flash in "on", "off":
            yield "llama.cpp", f"{mmproj.name}, -fa {flash}", partial(llama_cpp, args, mmproj, flash)
    lanes = [("webgguf", ""), ("wllama", "")]
    if args.backend != "cpu":  # without shader-f16, wllama would not use the GPU
        lanes[1:] = [("webgguf", peers.F16_FLAG), ("wllama", peers.F16_FLAG)]
    for (runtime, flags), mmproj in product(lanes, args.mmproj) if args.wllama else ():
        name = f"{runtime} in Chromium{' with shader-f16' if flags else ''}"
        yield name, mmproj.name, partial(in_browser, args, runtime, flags, mmproj)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("mmproj", type=Path, nargs="+", help="its projector, in each type that is to be tried")
    parser.add_argument("--backend", default="cpu", help="with a GPU's, the browser runs WebGPU")
    parser.add_argument("--llama-mtmd", help="llama.cpp's llama-mtmd-cli, built for this processor or GPU")
    parser.add_argument("--wllama", type=Path, help="a folder with wllama's index.js and wllama.wasm")
    parser.add_argument("--size", type=int, nargs=2, default=(1600, 1200), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--warm-up", type=int, default=1, help="pictures that are not counted")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if not (args.llama_mtmd or args.wllama):
        parser.error("name at least one peer")

    print("| runtime | setting | prompt tokens | seconds | least to most | the first picture |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as folder:
        pictures = [photo(Path(folder, f"{n}.jpg"), args.size, n) for n in range(args.warm_up + args.runs)]
        for runtime, setting, run in runtimes(args):
            seconds, tokens = run(pictures)
            warm = seconds[args.warm_up :]
            spread = f"{statistics.median(warm):.3f} | {min(warm):.3f} to {max(warm):.3f} | {seconds[0]:.3f}"
            print(f"| {runtime} | {setting} | {tokens} | {spread} |", flush=True)


if __name__ == "__main__":
    main()

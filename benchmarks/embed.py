"""Texts a second for all-MiniLM-L6-v2, tokenising included, beside each peer at its best. Prints a Markdown table.

Every setting gets a trial on a fifth of the texts. Each runtime's best then runs on them all, by turns.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import peers
from huggingface_hub import hf_hub_download

import webgguf
from webgguf.evaluate.host_memory import PeakMemory
from webgguf.sources.fetch import resolve

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx", "onnx/model_quantized.onnx")
TYPES = ("F16", "Q8_0")
FEWEST_WORDS, MOST_WORDS = 4, 120
WARM_UP_TEXTS = 64

Rate = Callable[[list[str]], float]


def passages(count: int) -> list[str]:
    """Runs of Python's reference manual, of few enough tokens that no runtime has to cut one."""
    words, rng = [word for word in " ".join(topics.values()).split() if len(word) < 20], random.Random(0)
    tokenizer, found = webgguf.load_tokenizer(f"{MODEL}:Q8_0"), list[str]()
    while len(found) < count:
        first = rng.randrange(len(words) - MOST_WORDS)
        text = " ".join(words[first : first + rng.randint(FEWEST_WORDS, MOST_WORDS)])
        if len(tokenizer.encode(text)) < 250:
            found.append(text)
    return found


def timed(embed: Callable[[list[str]], object], texts: list[str]) -> float:
    embed(texts[:WARM_UP_TEXTS])
    started = time.perf_counter()
    embed(texts)
    return len(texts) / (time.perf_counter() - started)


def ours(type_name: str, backend: str, threads: int, texts: list[str]) -> float:
    with webgguf.load(f"{MODEL}:{type_name}", backend, threads=threads) as model:
        return timed(model.embed, texts)


def sentence_transformers(dtype: str, batch: int, threads: int, texts: list[str]) -> float:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MODEL, device="cpu", model_kwargs={"dtype": dtype})
    return timed(partial(model.encode, batch_size=batch), texts)


def llama_cpp(program: str, type_name: str, flags: tuple[object, ...], texts: list[str]) -> float:
    """Less the time of a run on one text, which is the start."""

    def seconds(some: list[str]) -> float:
        with TemporaryDirectory() as folder:
            Path(folder, "texts").write_text("\n".join(some), "utf-8")
            command = program, "-m", resolve(f"{MODEL}:{type_name}"), "-f", Path(folder, "texts"), "--no-escape", *flags
            started = time.perf_counter()
            subprocess.run([*map(str, command), "--embd-output-format", "raw"], capture_output=True, check=True)
            return time.perf_counter() - started

    return len(texts) / (seconds(texts) - seconds(texts[:1]))


def in_browser(peer: Path, type_name: str, settings: dict[str, object], texts: list[str]) -> float:
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model/onnx").mkdir(parents=True)
        for file in ONNX_FILES:
            (folder / "model" / file).symlink_to(hf_hub_download(ONNX_MODEL, file))
        for path in peer.iterdir():
            (folder / path.name).symlink_to(path.resolve())
        (folder / "texts.json").write_text(json.dumps(texts))
        return float(peers.page_result("embed.html", folder, resolve(f"{MODEL}:{type_name}"), settings)["rate"])


def runtimes(args: argparse.Namespace) -> dict[str, dict[str, Rate]]:
    """The settings of each."""
    threads, found = args.threads, dict[str, dict[str, Rate]]()
    for name in TYPES:
        found[f"webgguf {args.backend}, {name}"] = {"": partial(ours, name, args.backend, threads)}
    for dtype in ("float32", "bfloat16") if args.backend == "cpu" else ():
        found[f"sentence-transformers, {dtype}"] = {
            f"batches of {batch}": partial(sentence_transformers, dtype, batch, threads) for batch in (4, 16, 64)
        }
    for name in TYPES if args.llama_embedding else ():
        sizes = product((256, 512) if args.backend == "cpu" else (512, 2048, 8192), ("on", "off"))
        flags = [("-b", size, "-ub", size, "-c", size, "-fa", flash, "-t", threads) for size, flash in sizes]
        found[f"llama.cpp, {name}"] = {
            f"-b {each[1]} -fa {each[7]}": partial(llama_cpp, args.llama_embedding, name, each) for each in flags
        }
    if args.transformers_js:
        device = "wasm" if args.backend == "cpu" else "webgpu"
        page, common = partial(in_browser, args.transformers_js), {"device": device, "threads": threads}
        for name in TYPES:
            found[f"webgguf {device}, {name}"] = {"": partial(page, name, common | {"runtime": "webgguf"})}
        found[f"transformers.js {device}"] = {
            f"{dtype}, batches of {batch}": partial(
                page, TYPES[0], common | {"runtime": "transformers", "dtype": dtype, "batch": batch}
            )
            for dtype, batch in product(("q8", "fp32"), (1, 8) if device == "wasm" else (32, 128))
        }
    return found


def memory_beyond_result(backend: str, threads: int, texts: list[str]) -> int:
    with webgguf.load(f"{MODEL}:Q8_0", backend, threads=threads) as model, PeakMemory() as memory:
        result = model.embed(texts)
        memory.sample()
    return memory.peak - result.nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", help="with a GPU's, the browser runs WebGPU")
    parser.add_argument("--llama-embedding", help="llama.cpp's program, built for this processor or GPU")
    parser.add_argument("--transformers-js", type=Path, help="a folder with transformers.min.js and ort-wasm-*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    texts = passages(1000)
    for times in 1, 10:
        peak = memory_beyond_result(args.backend, args.threads, texts * times)
        print(f"{len(texts) * times:,} texts take {peak >> 20} MiB beyond the result", flush=True)
    best = {}
    for runtime, settings in runtimes(args).items():
        trials = {label: rate(texts[:200]) if len(settings) > 1 else 0 for label, rate in settings.items()}
        label = max(trials, key=trials.__getitem__)
        best[runtime, label] = settings[label]
    rounds = [[rate(texts) for rate in best.values()] for _ in range(args.rounds)]
    print("\n| runtime | best setting | texts a second | least to most |\n|---|---|---|---|")
    for (runtime, label), rates in zip(best, zip(*rounds, strict=True), strict=True):
        print(f"| {runtime} | {label} | {statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} |")


if __name__ == "__main__":
    main()

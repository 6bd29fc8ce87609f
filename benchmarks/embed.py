"""Texts a second for all-MiniLM-L6-v2, beside each peer at its best. Prints a Markdown table.

Every setting gets a trial, on a CPU with a fifth of the texts. Each runtime's best then runs on them all, by turns.
Tokenising is included unless a row says otherwise.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

import peers
from huggingface_hub import hf_hub_download

import webgguf
from webgguf.api import runner
from webgguf.evaluate.host_memory import PeakMemory
from webgguf.sources.fetch import resolve

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = {"q8": "model_quantized", "fp32": "model", "fp16": "model_fp16", "q4": "model_q4", "q4f16": "model_q4f16"}
TYPES = ("F16", "Q8_0")
FEWEST_WORDS, MOST_WORDS = 4, 120
WARM_UP_TEXTS = 64
GPU_WARM_UP_TEXTS = 3000  # the same few over and over: a GPU meets full batches, and a tokenizer few words
GPU_PASSES = 5  # of ours over the texts where tokenising is aside, since one takes only milliseconds

Rate = Callable[[list[str]], float]


def passages(model: Path, count: int) -> list[str]:
    """Runs of Python's reference manual, of few enough tokens that no runtime has to cut one."""
    words, rng = [word for word in " ".join(topics.values()).split() if len(word) < 20], random.Random(0)
    tokenizer, found = webgguf.load_tokenizer(model), list[str]()
    while len(found) < count:
        first = rng.randrange(len(words) - MOST_WORDS)
        text = " ".join(words[first : first + rng.randint(FEWEST_WORDS, MOST_WORDS)])
        if len(tokenizer.encode(text)) < 250:
            found.append(text)
    return found


def warm_up_texts(texts: list[str], on_gpu: bool) -> list[str]:
    return [*islice(cycle(texts[:WARM_UP_TEXTS]), GPU_WARM_UP_TEXTS if on_gpu else WARM_UP_TEXTS)]


def timed(embed: Callable[[list[Any]], object], warm_up: list[Any], texts: list[Any]) -> float:
    embed(warm_up)
    started = time.perf_counter()
    embed(texts)
    return len(texts) / (time.perf_counter() - started)


def ours(file: Path, backend: str, threads: int, texts: list[str]) -> float:
    with webgguf.load(file, backend, threads=threads) as model:
        return timed(model.embed, warm_up_texts(texts, backend != "cpu"), texts)


def ours_from_tokens(file: Path, backend: str, texts: list[str]) -> float:
    with webgguf.load(file, backend) as model:
        embedder = model._embedder
        assert embedder

        async def vectors(some: list[Any]) -> list[Any]:
            return [rows async for rows in embedder.vectors(some, embedder.width(None), normalize=True)]

        tokenised = [*embedder.format.texts(texts, None, truncate=False)] * GPU_PASSES
        return timed(lambda some: runner.wait(vectors(some)), tokenised, tokenised)


def sentence_transformers(dtype: str, batch: int, threads: int, texts: list[str]) -> float:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MODEL, device="cpu", model_kwargs={"dtype": dtype})
    return timed(partial(model.encode, batch_size=batch), warm_up_texts(texts, on_gpu=False), texts)


def llama_embedding(command: tuple[object, ...], output: str, texts: list[str]) -> str:
    """Returns its log."""
    with TemporaryDirectory() as folder:
        Path(folder, "texts").write_text("\n".join(texts), "utf-8")
        words = [*map(str, command), "-f", f"{folder}/texts", "--no-escape", "--embd-output-format", output]
        return subprocess.run(words, capture_output=True, check=True, text=True, errors="replace").stderr


def llama_cpp(command: tuple[object, ...], texts: list[str]) -> float:
    """Less the time of a run on one text, which is the start."""

    def seconds(some: list[str]) -> float:
        started = time.perf_counter()
        llama_embedding(command, "raw", some)
        return time.perf_counter() - started

    return len(texts) / (seconds(texts) - seconds(texts[:1]))


def llama_cpp_from_tokens(command: tuple[object, ...], texts: list[str]) -> float:
    """It tokenises first, and then logs the time as it starts each batch. The first half of those warm it up."""
    log = llama_embedding((*command, "--log-prefix", "--log-timestamps"), "none", texts * 2)
    lines = re.findall(r"(\d+)\.(\d+)\.(\d+)\.(\d+) I batch_decode: .* n_seq = (\d+)", log)
    batches = [(60 * int(m) + float(f"{s}.{ms}{us}"), int(count)) for m, s, ms, us, count in lines[len(lines) // 2 :]]
    return sum(count for _, count in batches[:-1]) / (batches[-1][0] - batches[0][0])


def in_browser(args: argparse.Namespace, file: Path, flags: str, settings: dict[str, Any], texts: list[str]) -> float:
    weights = [f"onnx/{ONNX_FILES[settings['dtype']]}.onnx"] if "dtype" in settings else []
    with TemporaryDirectory() as name, peers.browser_args(flags):
        folder = Path(name)
        (folder / "model/onnx").mkdir(parents=True)
        for part in "config.json", "tokenizer.json", "tokenizer_config.json", *weights:
            found = args.onnx.resolve() / part if args.onnx else hf_hub_download(ONNX_MODEL, part)
            (folder / "model" / part).symlink_to(found)
        for path in args.transformers_js.iterdir():
            (folder / path.name).symlink_to(path.resolve())
        warm_up = warm_up_texts(texts, args.backend != "cpu")
        (folder / "texts.json").write_text(json.dumps({"warmUp": warm_up, "texts": texts}))
        return float(peers.page_result("embed.html", folder, file, settings)["rate"])


def native_runtimes(args: argparse.Namespace, files: dict[str, Path]) -> Iterator[tuple[str, dict[str, Rate]]]:
    """Each with its settings."""
    threads, on_gpu = args.threads, args.backend != "cpu"
    for name, file in files.items():
        yield f"webgguf {args.backend}, {name}", {"": partial(ours, file, args.backend, threads)}
        if on_gpu:
            yield f"webgguf {args.backend}, {name}, from tokens", {"": partial(ours_from_tokens, file, args.backend)}
    for dtype in () if on_gpu else ("float32", "bfloat16"):
        batches: dict[str, Rate] = {
            f"batches of {n}": partial(sentence_transformers, dtype, n, threads) for n in (4, 16, 64)
        }
        yield f"sentence-transformers, {dtype}", batches
    for name, file in files.items() if args.llama_embedding else ():
        settings: dict[str, Rate] = {}
        # CUDA has no flash attention for heads of 32, so with that on they go to the CPU, many times slower.
        for size, flash in product((256, 512, 1024, 2048), ["off"]) if on_gpu else product((256, 512), ("on", "off")):
            command = args.llama_embedding, "-m", file, "-b", size, "-ub", size, "-c", size, "-fa", flash, "-t", threads
            settings[f"-b {size} -fa {flash}"] = partial(llama_cpp_from_tokens if on_gpu else llama_cpp, command)
        yield f"llama.cpp, {name}{', from tokens' if on_gpu else ''}", settings


def browser_runtimes(args: argparse.Namespace, files: dict[str, Path]) -> Iterator[tuple[str, dict[str, Rate]]]:
    device, batches = ("wasm", (1, 8)) if args.backend == "cpu" else ("webgpu", (8, 32, 128))
    common = {"device": device, "threads": args.threads}
    lanes = [(device, "", ("q8", "fp32"))]
    if device == "webgpu":
        lanes = [(device, "", ("fp32", "q4")), (f"{device} with shader-f16", peers.F16_FLAG, ("fp16", "q4f16"))]
    for lane, flags, dtypes in lanes:
        for name, file in files.items():
            yield (
                f"webgguf {lane}, {name}",
                {"": partial(in_browser, args, file, flags, common | {"runtime": "webgguf"})},
            )
        settings: dict[str, Rate] = {}
        held = [each for each in dtypes if not args.onnx or (args.onnx / f"onnx/{ONNX_FILES[each]}.onnx").exists()]
        for dtype, batch in product(held, batches):
            query = common | {"runtime": "transformers", "dtype": dtype, "batch": batch}
            settings[f"{dtype}, batches of {batch}"] = partial(in_browser, args, files[TYPES[0]], flags, query)
        yield f"transformers.js {lane}", settings


def memory_beyond_result(file: Path, backend: str, threads: int, texts: list[str]) -> int:
    with webgguf.load(file, backend, threads=threads) as model, PeakMemory() as memory:
        result = model.embed(texts)
        memory.sample()
    return memory.peak - result.nbytes


def least_cosine(file: Path, backend: str, texts: list[str]) -> float:
    with webgguf.load(file, backend) as gpu, webgguf.load(file, "cpu") as cpu:
        return float((gpu.embed(texts) * cpu.embed(texts)).sum(axis=1).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", help="with a GPU's, the browser runs WebGPU")
    parser.add_argument("--llama-embedding", help="llama.cpp's program, built for this processor or GPU")
    parser.add_argument("--transformers-js", type=Path, help="a folder with transformers.min.js and ort-wasm-*")
    parser.add_argument("--gguf", type=Path, nargs=2, metavar=TYPES, help="the model's files, in place of the Hub's")
    parser.add_argument("--onnx", type=Path, help=f"a copy of {ONNX_MODEL}, with the types that are to be tried")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    files = dict(zip(TYPES, args.gguf or [resolve(f"{MODEL}:{name}") for name in TYPES], strict=True))
    texts = passages(files["Q8_0"], 1000)
    if args.backend == "cpu":
        for times in 1, 10:
            peak = memory_beyond_result(files["Q8_0"], args.backend, args.threads, texts * times)
            print(f"{len(texts) * times:,} texts take {peak >> 20} MiB beyond the result", flush=True)
    else:
        for name, file in files.items():
            print(f"{name}: the least cosine with cpu is {least_cosine(file, args.backend, texts):.6f}", flush=True)

    best, tried = {}, texts[:200] if args.backend == "cpu" else texts
    for runtime, settings in (
        *native_runtimes(args, files),
        *(browser_runtimes(args, files) if args.transformers_js else ()),
    ):
        trials = {label: rate(tried) if len(settings) > 1 else 0 for label, rate in settings.items()}
        label = max(trials, key=trials.__getitem__)
        print(runtime, *(f"{name}: {rate:,.0f}" for name, rate in trials.items() if rate), sep="; ", flush=True)
        best[runtime, label] = settings[label]
    rounds = [[rate(texts) for rate in best.values()] for _ in range(args.rounds)]
    print("\n| runtime | best setting | texts a second | least to most |\n|---|---|---|---|")
    for (runtime, label), rates in zip(best, zip(*rounds, strict=True), strict=True):
        print(f"| {runtime} | {label} | {statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} |")


if __name__ == "__main__":
    main()

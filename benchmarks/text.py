"""How fast each tokenizer encodes, in MB a second of CPU time: python benchmarks/text.py VOCABULARY.gguf... [--text F]

A byte-level vocabulary is run with every pre-tokenizer, and a SentencePiece one as Gemma 4's too.
"""

import argparse
import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from webgguf.gguf.header import Header, read_header
from webgguf.gguf.source import FileSource
from webgguf.tokenizer.patterns import PRETOKENIZERS
from webgguf.tokenizer.tokenizer import Tokenizer

RUN_LENGTHS = (250_000, 1_000_000)


def variants(header: Header) -> Iterator[tuple[str, Header]]:
    def changed(**keys: object) -> Header:
        return replace(header, metadata=header.metadata | {f"tokenizer.ggml.{key}": keys[key] for key in keys})

    model = header.get("tokenizer.ggml.model", str)
    if model == "gpt2":
        for name in reversed({row: name for name, row in reversed(PRETOKENIZERS.items())}.values()):
            yield name, changed(pre=name)
        return
    yield model, header
    if model == "llama":
        scores = dict(zip(*(header.get(f"tokenizer.ggml.{key}", list) for key in ("tokens", "scores")), strict=True))
        cuts = ((token[:at], token[at:]) for token in sorted(scores, key=lambda t: -scores[t]) for at in range(1, 16))
        yield "gemma4", changed(model="gemma4", merges=[f"{a} {b}" for a, b in cuts if a in scores and b in scores])


def speed(header: Header, text: str) -> float:
    """With the tokenizer's tables built, and no word in its cache."""
    tokenizer = Tokenizer.from_header(header)
    tokenizer.encode("warm up")
    started = time.process_time()
    tokenizer.encode(text)
    return len(text.encode()) / 1e6 / (time.process_time() - started)


def median_speed(header: Header, text: str, runs: int) -> float:
    return median(speed(header, text) for _ in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabularies", type=Path, nargs="+")
    parser.add_argument("--text", type=Path, help="prose; by default, Python's language reference")
    parser.add_argument("--long", action="store_true", help="also time long runs of one character")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    prose = arguments.text.read_text("utf-8") if arguments.text else "".join(topics.values())
    texts = {f"prose, {len(prose.encode()):,} bytes": prose}
    if arguments.long:
        texts |= {f"{char!r} x {length:,}": char * length + "1" for char in "o " for length in RUN_LENGTHS}
    print("tokenizer", *texts, sep=" | ")
    for path in arguments.vocabularies:
        for name, header in variants(asyncio.run(read_header(FileSource(path)))):
            speeds = [median_speed(header, text, arguments.runs) for text in texts.values()]
            print(name, *(f"{each:.2f}" for each in speeds), sep=" | ", flush=True)


if __name__ == "__main__":
    main()

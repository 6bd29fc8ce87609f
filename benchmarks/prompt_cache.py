"""Seconds to the first token of a long prompt in a newly loaded model: read afresh, and from `prompt_cache`."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import webgguf

TEXT = Path(__file__).parent.parent / "ARCHITECTURE.md"


def first_token(model: Path, backend: str, tokens: int, folder: str | None) -> tuple[webgguf.Usage, str]:
    with webgguf.load(model, backend, prompt_cache=folder) as loaded:
        prompt = loaded.tokenizer.decode(loaded.tokenizer.encode(TEXT.read_text("utf-8"))[:tokens])
        pieces = list(loaded.complete(prompt, max_tokens=8, temperature=0))
    assert pieces[-1].usage
    return pieces[-1].usage, "".join(piece.text for piece in pieces)


def compare(model: Path, backend: str, tokens: int, runs: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _, text = first_token(model, backend, tokens, folder)
        pairs = [[first_token(model, backend, tokens, place) for place in (None, folder)] for _ in range(runs)]
        stored = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    read, saved = (statistics.median(usage.prefill_s for usage, _ in side) for side in zip(*pairs, strict=True))
    usage, _ = pairs[-1][1]
    return {
        "model": model.name,
        "backend": backend,
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "stored_bytes": stored,
        "read_s": round(read, 3),
        "saved_s": round(saved, 3),
        "times_as_fast": round(read / saved, 1),
        "same_text": all(answer == text for pair in pairs for _, answer in pair),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--backends", nargs="+", default=["cpu", "wasm"])
    parser.add_argument("--tokens", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    for backend in given.backends:
        print(json.dumps(compare(given.model, backend, given.tokens, given.runs)), flush=True)


if __name__ == "__main__":
    main()

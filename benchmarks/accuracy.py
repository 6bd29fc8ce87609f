"""Mean KL of a back end's logits from the `numpy` back end's, as a chat meets them: prefill a prompt, then decode."""

import argparse
from pathlib import Path

import numpy as np

import webgguf
from webgguf.api import runner
from webgguf.conformance.models import agreement

TEXT = Path(__file__).with_name("accuracy.txt")  # a model-written story, fixed so that runs can be compared
# How many prompts there are of each length. Prefill takes other kernels as a prompt grows, and rounding adds up.
PROMPTS = {16: 8, 128: 8, 2000: 2}
ANSWER = 32  # tokens that are scored after each prompt
CONTEXT = max(PROMPTS) + ANSWER


def passages(ids: list[int], length: int) -> list[list[int]]:
    """Prompts with their answers, spread evenly over the text."""
    last_start = len(ids) - length - ANSWER
    if last_start < 0:
        raise SystemExit(f"{TEXT.name} has only {len(ids):,} tokens for this model")
    return [ids[start : start + length + ANSWER] for start in np.linspace(0, last_start, PROMPTS[length], dtype=int)]


async def answer_logits(model: webgguf.Model, ids: list[int], length: int, stepwise: bool) -> np.ndarray:
    chunks = []
    for passage in passages(ids, length):
        async for _ in model._open_engine.logits(
            [int(passage[0] == 0)]
        ):  # another first token, so that nothing is reused
            pass
        chunks += [chunk async for chunk in model._open_engine.logits(passage, stepwise, skip=length)]
    return np.frombuffer(b"".join(chunks), np.float32).reshape(-1, model.info.vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backends", nargs="+", default=["vulkan"])
    parser.add_argument("--prompts", type=int, nargs="+", choices=PROMPTS, default=list(PROMPTS), help="lengths")
    parser.add_argument("--kv-type", default="auto")
    parser.add_argument("--gpu-layers", type=int)
    args = parser.parse_args()
    print("| model | back end | prompt tokens | mean KL | same top token |\n|---|---|---|---|---|")
    for path in args.models:
        with webgguf.load(path, "numpy", CONTEXT) as oracle:
            ids = oracle.tokenizer.encode(TEXT.read_text("utf-8"))
            expected = {length: runner.wait(answer_logits(oracle, ids, length, False)) for length in args.prompts}
        for backend in args.backends:
            with webgguf.load(path, backend, CONTEXT, kv_type=args.kv_type, gpu_layers=args.gpu_layers) as model:
                for length in args.prompts:
                    found = agreement(expected[length], runner.wait(answer_logits(model, ids, length, True)))
                    row = f"| {path.stem} | {backend} | {length:,} | {found['kl']:.1e} | {found['top1']:.1%} |"
                    print(row, flush=True)


if __name__ == "__main__":
    main()

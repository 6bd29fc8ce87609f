"""Mean KL of a GPU's logits from the `numpy` back end's, as a chat meets them: prefill a prompt, and then decode."""

import argparse
from pathlib import Path

import numpy as np

import webgguf
from webgguf.api import runner
from webgguf.conformance.models import agreement

TOKENS, ANSWER = 600, 20


async def answers(model: webgguf.Model, ids: list[int]) -> np.ndarray:
    """The logits of all but the first tokens, each within `ANSWER` steps of the end of a prefill."""
    rows = []
    for prompt in range(ANSWER, len(ids), ANSWER):
        async for _ in model._engine.logits(ids[1:2]):  # so that nothing is reused
            pass
        rows += [row async for row in model._engine.logits(ids[: prompt + ANSWER], stepwise=True, skip=prompt)]
    return np.stack([np.frombuffer(row, np.float32) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backends", nargs="+", default=["vulkan"])
    parser.add_argument("--kv-type", default="auto")
    parser.add_argument("--gpu-layers", type=int)
    args = parser.parse_args()
    text = (Path(__file__).parent.parent / "ARCHITECTURE.md").read_text("utf-8")
    print("| model | back end | mean KL | same top token |\n|---|---|---|---|")
    for path in args.models:
        with webgguf.load(path, "numpy", TOKENS) as oracle:
            ids = oracle.tokenizer.encode(text)[:TOKENS]
            expected = oracle.logits(ids)[ANSWER:]
        for backend in args.backends:
            with webgguf.load(path, backend, TOKENS, kv_type=args.kv_type, gpu_layers=args.gpu_layers) as model:
                found = agreement(expected, runner.wait(answers(model, ids)))
            print(f"| {path.stem} | {backend} | {found['kl']:.1e} | {found['top1']:.1%} |", flush=True)


if __name__ == "__main__":
    main()

"""What a random adapter on every matrix costs a model's decode and prefill. Prints a Markdown table."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np

import webgguf
from webgguf.api import runner
from webgguf.gguf.source import FileSource
from webgguf.sources.cache import header_of

PROMPT, STEPS, RUNS = 512, 128, 5


def write_adapter(model: Path, out: Path, rank: int) -> None:
    header, rng = header_of(FileSource(model)), np.random.default_rng(0)
    writer = gguf.GGUFWriter(out, header.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for name, tensor in header.tensors.items():
        if name.startswith("blk.") and len(tensor.shape) == 2:
            for side, shape in ("a", (rank, tensor.shape[1])), ("b", (tensor.shape[0], rank)):
                writer.add_tensor(f"{name}.lora_{side}", (0.01 * rng.standard_normal(shape)).astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(model: Path, backend: str, lora: Any) -> list[float]:
    with webgguf.load(model, backend, lora=lora) as loaded:
        found = runner.wait(loaded._open_engine.measure(PROMPT, STEPS, 0, RUNS))
    return [found[phase]["median"] for phase in ("decode_tps", "prefill_tps")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rank", type=int, default=16)
    args = parser.parse_args()

    print(f"| model | adapter | decode | prompt of {PROMPT} |\n" + "|---" * 4 + "|")
    for model in args.models:
        with TemporaryDirectory() as folder:
            write_adapter(model, adapter := Path(folder, "adapter.gguf"), args.rank)
            plain = None
            for label, lora in {"none": None, "loaded, and off": {"other": adapter}, "on": adapter}.items():
                found = rates(model, args.backend, lora)
                plain = plain or found
                cells = (f"{rate:,.0f} ({rate / base:.2f}×)" for rate, base in zip(found, plain, strict=True))
                print(f"| {model.stem} | {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

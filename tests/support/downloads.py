"""Models as publishers leave them: split by llama.cpp, or needing something that webgguf lacks."""

import subprocess
from pathlib import Path

import numpy as np

from tests.support.edit_gguf import edited


def split(tool: str, model: Path, stem: Path, tensors_each: int = 4) -> list[Path]:
    """The first part has only keys, as in many published models."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    command = [tool, "--split-max-tensors", str(tensors_each), "--no-tensor-first-split", model, stem]
    subprocess.run(command, check=True, capture_output=True)
    return sorted(stem.parent.glob(f"{stem.name}-*-of-*.gguf"))


def unsupported(model: Path, folder: Path) -> dict[str, Path]:
    """Copies of a llama model 64 wide, by the words that must be in their errors. Each ends in 16 MiB of zeros."""
    weights = np.zeros((64, 64), np.int8)
    changes = {
        "architecture 'mamba'": {"keys": {"general.architecture": "mamba"}},
        "weight type I8": {"tensors": {"blk.0.attn_q.weight": weights}},
        "tokenizer model 'rwkv'": {"keys": {"tokenizer.ggml.model": "rwkv"}},
        "pre-tokenizer 'novel'": {"keys": {"tokenizer.ggml.pre": "novel"}},
    }
    files = {}
    for index, (cause, change) in enumerate(changes.items()):
        files[cause] = edited(model, folder / f"unsupported{index}.gguf", **change)
        with files[cause].open("ab") as file:
            file.write(bytes(16 << 20))
    return files

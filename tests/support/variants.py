"""Every tiny model as an F32 file with transformers' logits, kept between runs until their sources change."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from tests.support.oracles import transformers_logits, transformers_model
from tests.support.tiny import VARIANTS, tiny_gguf

ROOT = Path(__file__).parents[2]
SOURCES = (
    "tests/support/tiny.py",
    "py_runtime/webgguf/convert/writer.py",
    "py_runtime/webgguf/convert/architectures/*.py",
)
CONTEXT = 320


class Variant(NamedTuple):
    file: Path
    ids: list[int]
    logits: np.ndarray


def variant(name: str) -> Variant:
    """The prompt is longer than every window, and for DeepSeek-V4 than two of its longest blocks."""
    architecture, overrides = VARIANTS[name]
    sources = b"".join(path.read_bytes() for pattern in SOURCES for path in sorted(ROOT.glob(pattern)))
    folder = ROOT / ".tools/test-models" / hashlib.sha256(sources).hexdigest()[:12] / name
    ids = np.random.default_rng(0).integers(3, 384, 300 if architecture == "deepseek4" else 70).tolist()
    with FileLock(f"{folder}.lock"):
        if not (folder / "logits.npy").exists():
            file = tiny_gguf(folder, architecture, **overrides)
            np.save(folder / "logits.npy", transformers_logits(transformers_model(folder, file), ids))
    return Variant(next(folder.glob("*.gguf")), ids, np.load(folder / "logits.npy"))

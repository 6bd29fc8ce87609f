"""Reads a transformers checkpoint: its JSON files, and its safetensors one tensor at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 that safetensors asks it for.
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from webgguf.errors import FormatError
from webgguf.gguf.sniff import SNIFF_BYTES, describe

Json = dict[str, Any]

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
# All that conversion reads, apart from the weights.
SMALL_FILES = (
    CONFIG,
    INDEX,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_PIECE_VALUES = 1 << 24


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def pieces(self) -> Iterator[NDArray[np.float32]]:
        """The tensor in runs along its first axis."""
        step = max(1, _PIECE_VALUES // prod(self.shape[1:]))
        for start in range(0, self.shape[0], step):
            # Closing the file each time gives its mapped pages back.
            with _open(self.path) as file:
                piece = file.get_slice(self.name)[start : min(start + step, self.shape[0])]
            yield np.asarray(piece, np.float32)


def read_json(path: Path, required: bool = True) -> Json:
    if not path.is_file():
        if required:
            raise FormatError(f"{path.parent} has no {path.name}, which conversion needs")
        return {}
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON ({error}): it is {_describe(path)}") from error
    if not isinstance(value, dict):
        raise FormatError(f"{path} does not hold a JSON object")
    return value


def weight_files(folder: Path) -> list[str]:
    shards = read_json(folder / INDEX, required=False).get("weight_map", {})
    return sorted(set(shards.values())) or ["model.safetensors"]


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    tensors = {}
    for path in (folder / name for name in weight_files(folder)):
        if not path.is_file():
            raise FormatError(f"{folder} has no {path.name}; only safetensors weights can be converted")
        with _open(path) as file:
            for name in file.keys():  # noqa: SIM118  It is not a dict.
                view = file.get_slice(name)
                tensors[name] = StoredTensor(path, name, tuple(view.get_shape()), view.get_dtype())
    return tensors


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        kind = _describe(path)
        cause = f"it is damaged or cut short ({error})" if "safetensors" in kind else f"it is {kind}"
        raise FormatError(f"cannot read {path}: {cause}") from error


def _describe(path: Path) -> str:
    with path.open("rb") as file:
        return describe(file.read(SNIFF_BYTES))

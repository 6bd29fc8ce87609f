"""Reads a transformers checkpoint: its JSON files, and its safetensors one tensor at a time."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from webgguf.errors import FormatError
from webgguf.gguf.sniff import SNIFF_BYTES, describe

Json = dict[str, Any]

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
MODULES = "modules.json"
PREPROCESSOR = "preprocessor_config.json"
# All that conversion reads, apart from the weights and the folders of modules.
SMALL_FILES = (
    CONFIG,
    INDEX,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    PREPROCESSOR,
    "processor_config.json",
    MODULES,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
_WEIGHTS = "model.safetensors"
_PIECE_VALUES = 1 << 22
_DTYPES = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "I8": np.int8,
    "U8": np.uint8,
    "I32": np.int32,
    "I64": np.int64,
}


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str
    offset: int

    def rows(self, start: int = 0, count: int | None = None) -> NDArray[Any]:
        """Part of the first axis, as stored. The safetensors package cannot give NumPy an 8-bit float."""
        dtype, row = np.dtype(_DTYPES[self.dtype]), prod(self.shape[1:])
        count = min(count or self.shape[0], self.shape[0] - start)
        values = np.fromfile(self.path, dtype, count * row, offset=self.offset + start * row * dtype.itemsize)
        return values.reshape(count, *self.shape[1:])

    def scalar(self) -> list[float]:
        """Of a tensor that has no axes."""
        return [float(replace(self, shape=(1,)).rows()[0])]

    def pieces(self) -> Iterator[NDArray[np.float32]]:
        step = max(1, _PIECE_VALUES // prod(self.shape[1:]))
        return (self.rows(start, step).astype(np.float32, copy=False) for start in range(0, self.shape[0], step))


def read_json(path: Path, required: bool = True) -> Json:
    if not path.is_file():
        if required:
            raise FormatError(f"{path.parent} has no {path.name}, which conversion needs")
        return {}
    value = _parsed(path)
    if not isinstance(value, dict):
        raise FormatError(f"{path} does not hold a JSON object")
    return value


def module_list(folder: Path) -> list[tuple[str, str]]:
    """The class and the folder of each module of sentence-transformers, in order."""
    path = folder / MODULES
    listed = _parsed(path) if path.is_file() else []
    try:
        modules = [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
        outside = [name for _, name in modules if not re.fullmatch(r"(\w[\w.-]*)?", name)]
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"{path} does not list modules, each with a type and a path") from error
    if outside:
        raise FormatError(f"{path} names the path {outside[0]!r}, which is no folder beside it")
    return modules


def module_configs(folder: Path) -> list[str]:
    return [f"{name}/{CONFIG}" for kind, name in module_list(folder) if kind in ("Pooling", "Dense")]


def module_weights(folder: Path) -> list[str]:
    return [f"{name}/{_WEIGHTS}" for kind, name in module_list(folder) if kind == "Dense"]


def weight_files(folder: Path) -> list[str]:
    shards = read_json(folder / INDEX, required=False).get("weight_map", {})
    return sorted(set(shards.values())) or [_WEIGHTS]


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for path in (folder / name for name in weight_files(folder)):
        if not path.is_file():
            raise FormatError(f"{folder} has no {path.name}; only safetensors weights can be converted")
        _check_whole(path)
        with path.open("rb") as file:
            table = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        table.pop("__metadata__", None)
        for name, row in table.items():
            tensors[name] = StoredTensor(path, name, tuple(row["shape"]), row["dtype"], start + row["data_offsets"][0])
    return tensors


def _parsed(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise FormatError(f"{path} is not valid JSON ({error}): it is {_describe(path)}") from error


def _check_whole(path: Path) -> None:
    try:
        safe_open(path, framework="numpy")  # Opening checks each tensor's shape and place against the file.
    except SafetensorError as error:
        kind = _describe(path)
        cause = f"it is damaged or cut short ({error})" if "safetensors" in kind else f"it is {kind}"
        raise FormatError(f"cannot read {path}: {cause}") from error


def _describe(path: Path) -> str:
    with path.open("rb") as file:
        return describe(file.read(SNIFF_BYTES))

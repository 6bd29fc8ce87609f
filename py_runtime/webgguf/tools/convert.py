"""Converts a transformers checkpoint to GGUF, one tensor at a time and without torch."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Stored
from numpy.typing import NDArray

from webgguf.errors import Error, FormatError, UnsupportedError
from webgguf.tools.architectures import ModelConfig
from webgguf.tools.checkpoint import CONFIG, StoredTensor, read_json, stored_tensors
from webgguf.tools.progress import Progress, no_progress
from webgguf.tools.vocabulary import vocabulary_keys

DEFAULT_TYPE = "Q8_0"
FILE_TYPES = {
    "F32": gguf.LlamaFileType.ALL_F32,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
    "BF16": gguf.LlamaFileType.MOSTLY_BF16,
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "Q4_0": gguf.LlamaFileType.MOSTLY_Q4_0,
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    load: Callable[[], NDArray[np.float32]]

    def stored_as(self, wanted: Stored) -> Stored:
        if len(self.shape) == 1:
            return Stored.F32
        return Stored.F16 if self.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0] else wanted

    def nbytes(self, wanted: Stored) -> int:
        return prod(gguf.quant_shape_to_byte_shape(self.shape, self.stored_as(wanted)))


def convert(folder: Path, out: Path, type_name: str, progress: Progress | None = None, name: str | None = None) -> None:
    """Writes the checkpoint in `folder` to `out`, which appears whole or not at all. `name` is `general.name`."""
    type_name = checked_type(type_name)
    config, keys = read_settings(folder)
    tensors = _tensors(config, stored_tensors(folder))
    keys |= {
        "general.name": name or folder.resolve().name,
        "general.file_type": int(FILE_TYPES[type_name]),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }
    report = partial(progress or no_progress, f"Converting to {type_name}")
    with _replacing(out) as draft, closing(gguf.GGUFWriter(draft, config.architecture.name)) as writer:
        _write(writer, keys, tensors, Stored[type_name], report)


def checked_type(type_name: str) -> str:
    if type_name.upper() not in FILE_TYPES:
        raise UnsupportedError(f"cannot convert to {type_name}; the choices are {', '.join(FILE_TYPES)}")
    return type_name.upper()


def read_settings(folder: Path) -> tuple[ModelConfig, dict[str, Any]]:
    """The config and GGUF's keys. It needs no weights, so a model can be refused before they are fetched."""
    try:
        config = ModelConfig(read_json(folder / CONFIG))
        keys = {f"{config.architecture.name}.{key}": value for key, value in config.keys.items()}
        return config, keys | vocabulary_keys(folder, config.settings)
    except KeyError as error:
        raise FormatError(f"the config or tokenizer in {folder} lacks the setting {error}") from error
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise FormatError(f"the config or tokenizer in {folder} has a malformed setting: {error}") from error


def _tensors(config: ModelConfig, stored: dict[str, StoredTensor]) -> list[_Tensor]:
    # Old checkpoints saved rope's table, which follows from the config.
    left = {name: tensor for name, tensor in stored.items() if not name.endswith(".inv_freq")}
    modules = dict(config.modules)
    if config.settings["tie_word_embeddings"] and "lm_head.weight" not in left:
        del modules["lm_head"]
    tensors = []
    for theirs, ours in modules.items():
        if f"{theirs}.weight" not in left:
            raise FormatError(f"the checkpoint lacks the tensor {theirs}.weight")
        interleave = config.architecture.adjacent_rope and ours.endswith((".attn_q", ".attn_k"))
        for part in "weight", "bias":
            if tensor := left.pop(f"{theirs}.{part}", None):
                load = partial(_interleave_halves, tensor, config.head_width) if interleave else tensor.load
                tensors.append(_Tensor(f"{ours}.{part}", tensor.shape, load))
    if left:
        raise UnsupportedError(f"the checkpoint has a tensor that {config.architecture.name} does not: {min(left)}")
    if (freqs := config.rope_freqs) is not None:
        tensors.append(_Tensor("rope_freqs.weight", freqs.shape, freqs.copy))
    return tensors


def _interleave_halves(tensor: StoredTensor, head_width: int) -> NDArray[np.float32]:
    """Within each head, row `i` of the first half and row `i` of the second become neighbours."""
    if tensor.shape[0] % head_width:
        raise FormatError(f"tensor {tensor.name} has {tensor.shape[0]} rows, not whole heads of {head_width}")
    return tensor.load().reshape(-1, 2, head_width // 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


def _write(
    writer: gguf.GGUFWriter,
    keys: dict[str, Any],
    tensors: list[_Tensor],
    wanted: Stored,
    report: Callable[[int, int], None],
) -> None:
    for key, value in keys.items():
        # llama.cpp wants its counts unsigned.
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for tensor in tensors:
        stored = tensor.stored_as(wanted)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.nbytes(wanted), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    done, total = 0, sum(tensor.nbytes(wanted) for tensor in tensors)
    report(done, total)
    for tensor in tensors:
        writer.write_tensor_data(gguf.quantize(tensor.load(), tensor.stored_as(wanted)))
        done += tensor.nbytes(wanted)
        report(done, total)


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".converting-", dir=out.parent) as scratch:
            yield Path(scratch, out.name)
            Path(scratch, out.name).replace(out)
    except OSError as error:
        raise Error(f"cannot write {out}: {error.strerror or error}") from error

"""Converts a transformers checkpoint to GGUF, one tensor at a time and without torch."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Stored
from numpy.typing import NDArray

from webgguf.atomic import replacing
from webgguf.convert.architectures import Family, family_of
from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import CONFIG, PREPROCESSOR, StoredTensor, read_json, stored_tensors
from webgguf.convert.projectors import projector_keys, projector_tensors
from webgguf.convert.sentence_transformers import SentenceModules
from webgguf.convert.vocabulary import vocabulary_keys
from webgguf.convert.weights import Tensor
from webgguf.errors import FormatError, UnsupportedError
from webgguf.progress import StageProgress, no_progress

DEFAULT_TYPE = "Q8_0"
FILE_TYPES = {
    "F32": gguf.LlamaFileType.ALL_F32,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
    "BF16": gguf.LlamaFileType.MOSTLY_BF16,
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "Q4_0": gguf.LlamaFileType.MOSTLY_Q4_0,
}
# llama.cpp wants its counts unsigned, and bytes as an array.
_KEY_TYPES = {int: gguf.GGUFValueType.UINT32, bytes: gguf.GGUFValueType.ARRAY}
# Small matrices that steer the rest, which llama.cpp's converter also leaves exact.
_ALWAYS_F32 = (
    "ffn_gate_inp.weight",
    "ffn_gate_inp_shexp.weight",
    "_exps.bias",
    "ssm_conv1d.weight",
    "ssm_norm.weight",
    "ssm_a",
    "ssm_d",
    "shortconv.conv.weight",
    "indexer.proj.weight",
    "_fn.weight",
    "_ape.weight",
    "position_embd.weight",
    "token_types.weight",
    "patch_embd.weight",
    "patch_embd.weight.1",
    "mm.input_projection.weight",
)


class Contents(NamedTuple):
    architecture: str
    keys: dict[str, Any]
    tensors: dict[str, Tensor]
    type_name: str


def convert(
    folder: Path, out: Path, type_name: str, progress: StageProgress | None = None, name: str | None = None
) -> None:
    """Writes the checkpoint in `folder` to `out`, which appears whole or not at all. `name` is `general.name`."""
    contents = model_contents(folder, type_name, name)
    _write(out, contents, partial(progress or no_progress, f"Converting to {contents.type_name}"))


def convert_projector(folder: Path, out: Path, type_name: str, progress: StageProgress | None = None) -> None:
    """Writes the checkpoint's vision tower to `out`, as an mmproj file."""
    contents = projector_contents(folder, type_name)
    _write(out, contents, partial(progress or no_progress, f"Converting the vision tower to {contents.type_name}"))


def model_contents(
    folder: Path, type_name: str, name: str | None, stored: dict[str, StoredTensor] | None = None
) -> Contents:
    """`stored` takes the place of the folder's own tensors."""
    type_name = checked_type(type_name)
    family, modules, keys = read_settings(folder)
    tensors = family.tensors(stored_tensors(folder) if stored is None else stored) | modules.tensors()
    keeps_fp4 = any(tensor.encoded_as == Stored.MXFP4 for tensor in tensors.values())
    keys |= {
        "general.name": name or folder.resolve().name,
        "general.file_type": int(gguf.LlamaFileType.MOSTLY_MXFP4_MOE if keeps_fp4 else FILE_TYPES[type_name]),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }
    return Contents(family.name, keys, tensors, type_name)


def projector_contents(folder: Path, type_name: str, stored: dict[str, StoredTensor] | None = None) -> Contents:
    """Four bits are too few for a vision tower."""
    type_name = checked_type(type_name).replace("Q4_0", "Q8_0")
    processor = read_json(folder / "processor_config.json", required=False).get("image_processor", {})
    with _settings_of(folder):
        keys = projector_keys(read_json(folder / CONFIG), processor or read_json(folder / PREPROCESSOR, required=False))
    tensors = projector_tensors(stored_tensors(folder) if stored is None else stored, keys["clip.vision.patch_size"])
    keys["general.file_type"] = int(FILE_TYPES[type_name])
    return Contents("clip", keys, tensors, type_name)


def checked_type(type_name: str) -> str:
    if type_name.upper() not in FILE_TYPES:
        raise UnsupportedError(f"cannot convert to {type_name}; the choices are {', '.join(FILE_TYPES)}")
    return type_name.upper()


def read_settings(folder: Path) -> tuple[Family, SentenceModules, dict[str, Any]]:
    """The config and GGUF's keys. It needs no weights, so a model can be refused before they are fetched."""
    with _settings_of(folder):
        family = family_of(read_json(folder / CONFIG))
        modules = SentenceModules(folder, family.keys["embedding_length"])
        family.embeds |= bool(modules.keys)
        keys = {f"{family.name}.{key}": value for key, value in (modules.keys | family.keys).items()}
        keys |= vocabulary_keys(folder, family.settings, family.embeds)
        if modules.lowercase:
            require("do_lower_case with the tokenizer model", keys["tokenizer.ggml.model"], "bert")
            keys["tokenizer.ggml.normalizer.lowercase"] = True
        return family, modules, keys


@contextmanager
def _settings_of(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise FormatError(f"the config or tokenizer in {folder} lacks the setting {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise FormatError(f"the config or tokenizer in {folder} has a malformed setting: {error}") from error


def add_keys(writer: gguf.GGUFWriter, keys: dict[str, Any]) -> None:
    for key, value in keys.items():
        writer.add_key_value(key, value, _KEY_TYPES.get(type(value)) or gguf.GGUFValueType.get_type(value))


def _stored_as(name: str, tensor: Tensor, wanted: Stored) -> Stored:
    if tensor.encoded_as is not None:
        return tensor.encoded_as
    if len(tensor.shape) == 1 or name.endswith(_ALWAYS_F32):
        return Stored.F32
    return Stored.F16 if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0] else wanted


def _encoded(tensor: Tensor, stored: Stored, nbytes: int) -> NDArray[np.uint8]:
    data, end = np.empty(nbytes, np.uint8), 0
    for piece in tensor.pieces():
        encoded = piece if stored == tensor.encoded_as else gguf.quantize(np.ascontiguousarray(piece), stored)
        start, end = end, end + encoded.nbytes
        data[start:end] = encoded.reshape(-1).view(np.uint8)
    return data


def write_header(writer: gguf.GGUFWriter, contents: Contents) -> dict[str, int]:
    """Gives each tensor's size."""
    tensors, wanted = contents.tensors, Stored[contents.type_name]
    add_keys(writer, contents.keys)
    types = {name: _stored_as(name, tensor, wanted) for name, tensor in tensors.items()}
    sizes = {name: prod(gguf.quant_shape_to_byte_shape(tensor.shape, types[name])) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), sizes[name], types[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    return sizes


def _write(out: Path, contents: Contents, report: Callable[[int, int], None]) -> None:
    with replacing(out) as draft, closing(gguf.GGUFWriter(draft, contents.architecture)) as writer:
        sizes = write_header(writer, contents)
        done, total = 0, sum(sizes.values())
        report(done, total)
        for name, tensor in contents.tensors.items():
            writer.write_tensor_data(
                _encoded(tensor, _stored_as(name, tensor, Stored[contents.type_name]), sizes[name])
            )
            done += sizes[name]
            report(done, total)

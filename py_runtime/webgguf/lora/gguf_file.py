"""Reads an adapter that llama.cpp's convert_lora_to_gguf.py wrote."""

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.header import Header, TensorInfo, read_header
from webgguf.gguf.source import Source
from webgguf.lora.matrix import Adapter, Update
from webgguf.lora.tensors import read_matrix, require_pair


def check_adapter(header: Header) -> None:
    if header.get("general.type", str, "model") != "adapter":
        raise UnsupportedError(f"{header.name} is a {header.architecture} model, and no LoRA adapter")
    if (kind := header.get("adapter.type", str)) != "lora":
        raise UnsupportedError(f"{header.name} is an adapter of the type {kind!r}; only lora is supported")
    if "adapter.alora.invocation_tokens" in header.metadata:
        raise UnsupportedError(f"{header.name} is an activated LoRA (aLoRA), which is not supported")


async def read_gguf_adapter(source: Source, model: Header) -> Adapter:
    check_adapter(header := await read_header(source))
    if header.architecture != model.architecture:
        raise UnsupportedError(
            f"{header.name} is an adapter for another base: it is for a {header.architecture} model, "
            f"and {model.name} is a {model.architecture}"
        )
    pairs: dict[str, dict[str, TensorInfo]] = {}
    for name, tensor in header.tensors.items():
        target, _, side = name.rpartition(".lora_")
        if not target or side not in ("a", "b"):
            raise UnsupportedError(f"{header.name} holds the tensor {name}, which is no part of a plain LoRA")
        pairs.setdefault(target, {})[side] = tensor
    if not 0 <= (alpha := header.get("adapter.lora.alpha", float, 0.0)) < 1e9:
        raise FormatError(f"{header.name}: adapter.lora.alpha must not be {alpha}")
    updates = {}
    for target, pair in pairs.items():
        down, up = [await read_matrix(source, each) for each in require_pair(source.name, target, pair)]
        updates[target] = Update(down, up, alpha / down.rows if alpha else 1.0)
    return Adapter(header.name, updates)

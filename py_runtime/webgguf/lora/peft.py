"""Reads an adapter as peft saves it, and names and orders its rows as llama.cpp's converter would."""

import json
import math
import re
from typing import Any

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.header import TensorInfo
from webgguf.gguf.source import Source
from webgguf.lora.matrix import Adapter, Matrix, Update
from webgguf.lora.tensors import read_matrix, require_pair

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
MAX_JSON_BYTES = 16 << 20

# A module with two targets has their rows one after the other.
_TARGETS = {
    "self_attn.q_proj": ["attn_q"],
    "self_attn.k_proj": ["attn_k"],
    "self_attn.v_proj": ["attn_v"],
    "self_attn.qkv_proj": ["attn_qkv"],
    "self_attn.o_proj": ["attn_output"],
    "self_attn.out_proj": ["attn_output"],
    "mlp.gate_proj": ["ffn_gate"],
    "mlp.up_proj": ["ffn_up"],
    "mlp.gate_up_proj": ["ffn_up"],
    "mlp.down_proj": ["ffn_down"],
    "shared_mlp.input_linear": ["ffn_gate", "ffn_up"],
    "shared_mlp.output_linear": ["ffn_down"],
    "feed_forward.w1": ["ffn_gate"],
    "feed_forward.w3": ["ffn_up"],
    "feed_forward.w2": ["ffn_down"],
    "conv.in_proj": ["shortconv.in_proj"],
    "conv.out_proj": ["shortconv.out_proj"],
}
_LACKING = {
    "use_dora": "DoRA",
    "lora_bias": "biases of its own",
    "modules_to_save": "whole trained modules",
    "trainable_token_indices": "trained rows of the embedding table",
    "target_parameters": "adapted experts",
    "layer_replication": "replicated layers",
    "alora_invocation_tokens": "activated LoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "arrow_config": "Arrow routing",
    "fan_in_fan_out": "transposed weights",
}
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_TENSOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_LAYER = re.compile(r"(?:model\.|language_model\.|text_model\.)*layers\.(\d+)\.(.+)")


async def read_peft_adapter(name: str, config_file: Source, weights: Source, paired_head_dim: int) -> Adapter:
    """With `paired_head_dim`, the model's file has each head's rows of Q and K in the order of rope's pairs."""
    config = await _read_json(name, config_file, 0, config_file.size)
    _refuse_what_we_lack(name, config)
    pairs: dict[str, dict[str, TensorInfo]] = {}
    for tensor in await _tensors_of(name, weights):
        if match := _TENSOR.fullmatch(tensor.name):
            pairs.setdefault(match[1], {})[match[2].lower()] = tensor
        elif not tensor.name.endswith("lm_head.base_layer.weight"):  # peft saves an adapted head's own weights too
            what = "the embedding table" if "embed" in tensor.name else "more than LoRA's matrices"
            raise UnsupportedError(f"{name} changes {what} ({tensor.name}), which is not supported")
    updates = {}
    for module, pair in pairs.items():
        targets = _targets_of(name, module)
        down, up = [await read_matrix(weights, each) for each in require_pair(name, module, pair)]
        for index, target in enumerate(targets):
            rows = up.rows // len(targets)
            own = up.with_rows([range(index * rows, (index + 1) * rows)])
            if paired_head_dim and target.endswith((".attn_q.weight", ".attn_k.weight")):
                own = _in_pairs(own, paired_head_dim)
            updates[target] = Update(down, own, _factor(name, config, module, down.rows))
    return Adapter(name, updates)


def _refuse_what_we_lack(name: str, config: dict[str, Any]) -> None:
    if (kind := config.get("peft_type")) != "LORA":
        raise UnsupportedError(f"{name} has the peft_type {kind!r:.40}; only LORA is supported")
    for key, feature in _LACKING.items():
        if config.get(key):
            raise UnsupportedError(f"{name} uses {feature} ({key}), which is not supported; merge it into the model")
    if config.get("bias", "none") != "none":
        raise UnsupportedError(f"{name} trains the model's biases (bias), which is not supported")
    if (start := str(config.get("init_lora_weights"))).lower().startswith(_CHANGES_THE_BASE):
        raise UnsupportedError(f"{name} was begun with {start:.40} (init_lora_weights), so it needs a changed base")


def _targets_of(name: str, module: str) -> list[str]:
    if module.rpartition(".")[2] == "lm_head":
        return ["output.weight"]
    if not (layer := _LAYER.fullmatch(module)) or layer[2] not in _TARGETS:
        advice = "llama.cpp's convert_lora_to_gguf.py may turn it into a GGUF adapter"
        raise UnsupportedError(f"{name} adapts the module {module}, which is not read from a peft folder; {advice}")
    return [f"blk.{layer[1]}.{target}.weight" for target in _TARGETS[layer[2]]]


def _factor(name: str, config: dict[str, Any], module: str, rank: int) -> float:
    try:
        patterns = config.get("alpha_pattern") or {}
        own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
        factor = next(own, config["lora_alpha"]) / (math.sqrt(rank) if config.get("use_rslora") else rank)
    except (AttributeError, KeyError, TypeError, re.error) as error:
        raise FormatError(f"{name}: {CONFIG} has no sound lora_alpha and alpha_pattern") from error
    if not 0 < factor < 1e9:
        raise FormatError(f"{name}: lora_alpha must be positive")
    return float(factor)


def _in_pairs(up: Matrix, head_dim: int) -> Matrix:
    half = head_dim // 2
    order = (row - row % head_dim + row % 2 * half + row % head_dim // 2 for row in range(up.rows))
    return up if up.rows % head_dim else up.with_rows(range(row, row + 1) for row in order)


async def _tensors_of(name: str, weights: Source) -> list[TensorInfo]:
    """The safetensors package needs NumPy and has no build for Pyodide."""
    length = int.from_bytes(await weights.read(0, min(8, weights.size)), "little")
    table, tensors = await _read_json(name, weights, 8, length), []
    table.pop("__metadata__", None)
    try:
        for key, entry in table.items():
            (start, end), shape, dtype = entry["data_offsets"], tuple(map(int, entry["shape"])), entry["dtype"].lower()
            size = FORMATS[dtype].bytes_for(math.prod(shape)) if dtype in FORMATS else end - start
            if min(start, *shape, 0) < 0 or start + size != end or 8 + length + end > weights.size:
                raise FormatError(f"{name}: {weights.name} is damaged or cut short, at the tensor {key}")
            tensors.append(TensorInfo(key, shape, dtype, 8 + length + start, size))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{name}: {weights.name} is not a safetensors file") from error
    return tensors


async def _read_json(name: str, source: Source, offset: int, length: int) -> dict[str, Any]:
    problem = FormatError(f"{name}: {source.name} is not as peft writes it; it may be damaged, or a Git LFS pointer")
    if length > MAX_JSON_BYTES or offset + length > source.size:
        raise problem
    try:
        document = json.loads(await source.read(offset, length))
    except (ValueError, RecursionError) as error:
        raise problem from error
    if not isinstance(document, dict):
        raise problem
    return document

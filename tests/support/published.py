"""Tiny checkpoints laid out as their makers publish them, which is not always as transformers saves them."""

import json
import re
from collections.abc import Collection
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.torch
import torch

from tests.support.tiny import tiny_checkpoint

_DEEPSEEK_NAMES = {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm": "attn.kv_norm"}
_FP8 = re.compile(r"attn\.(indexer\.)?w\w+(_a|_b)\.|attn\.wkv|shared_experts")


def edit_json(path: Path, without: Collection[str] = (), **changes) -> None:
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in without}
    path.write_text(json.dumps(kept | changes))


def published_deepseek4(folder: Path, **config_overrides) -> dict[str, torch.Tensor]:
    """Saves DeepSeek's names and config, FP8 matrices and FP4 experts. Returns the weights that these stand for."""
    # The width makes a matrix more than one tile of FP8, and not a whole number of them.
    weights = tiny_checkpoint(folder, "deepseek4", hidden_size=160, **config_overrides) / "model.safetensors"
    stored, meant = {"mtp.0.enorm.weight": torch.ones(160)}, {}
    for name, tensor in safetensors.torch.load_file(weights).items():
        own_name = name
        for saved, published in _DEEPSEEK_NAMES.items():
            own_name = own_name.replace(saved, published)
        if quantise := _fp4 if ".experts." in name else _fp8 if _FP8.search(name) else None:
            stored[own_name], stored[own_name.replace(".weight", ".scale")], meant[name] = quantise(tensor)
        else:
            stored[own_name] = meant[name] = tensor
    safetensors.torch.save_file(stored, weights)
    edit_json(
        folder / "config.json",
        without=("layer_types", "mlp_layer_types", "compress_rates", "rope_parameters", "partial_rotary_factor"),
        compress_ratios=[0, 4, 128, 4, 0],
        num_hash_layers=1,
        rope_scaling={"type": "yarn", "factor": 16, "original_max_position_embeddings": 256, "beta_fast": 32},
        expert_dtype="fp4",
        quantization_config={"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]},
    )
    return meant


def _powers_of_two(shape: tuple[int, ...], lowest: int) -> torch.Tensor:
    return torch.tensor(2.0 ** np.random.default_rng(shape).integers(lowest, lowest + 3, shape), dtype=torch.float32)


def _fp8(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    rows, columns = matrix.shape
    scales = _powers_of_two((-(-rows // 128), -(-columns // 128)), -7)
    spread = torch.kron(scales, torch.ones(128, 128))[:rows, :columns]
    values = (matrix / spread).to(torch.float8_e4m3fn)
    return values, scales.to(torch.float8_e8m0fnu), values.float() * spread


def _fp4(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    scales = _powers_of_two((len(matrix), matrix.shape[1] // 32), -4)
    spread = scales.repeat_interleave(32, dim=1)
    values = (matrix / spread).numpy().astype(ml_dtypes.float4_e2m1fn)
    codes = values.view(np.uint8)
    packed = torch.tensor((codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8))
    return packed, scales.to(torch.float8_e8m0fnu), torch.tensor(values.astype(np.float32)) * spread

"""The vision tower of a checkpoint, with the keys and tensor names of llama.cpp's `mmproj` files."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from webgguf.convert.checkpoint import Json, StoredTensor
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import UnsupportedError

Keys = dict[str, Any]

_TOWER = re.compile(
    r"(model\.)?(vision_tower\.|vision_model\.|visual\.)+|(model\.)?(connector|multi_modal_projector|embed_vision)\."
)
# In this order, from what follows the prefix in a checkpoint.
_RENAMES = {
    r"^(encoder\.layers|blocks)\.": "blk.",
    r"\.linear\.weight$": ".weight",
    r"self_attn\.([qkv])_proj": r"attn_\1",
    r"self_attn\.([qk])_norm": r"attn_\1_norm",
    r"self_attn\.(out|o)_proj|attn\.proj": "attn_out",
    r"attn\.qkv": "attn_qkv",
    r"\.(layer_norm1|norm1|input_layernorm)": ".ln1",
    r"\.(layer_norm2|norm2|pre_feedforward_layernorm)": ".ln2",
    r"post_attention_layernorm": "attn_post_norm",
    r"post_feedforward_layernorm": "ffn_post_norm",
    r"mlp\.(fc1|linear_fc1|up_proj)": "ffn_up",
    r"mlp\.(fc2|linear_fc2|down_proj)": "ffn_down",
    r"mlp\.gate_proj": "ffn_gate",
    r"^(embeddings\.patch_embedding|patch_embed\.proj|patch_embedder\.input_proj)": "patch_embd",
    r"^(embeddings\.position_embedding|pos_embed)\.": "position_embd.",
    r"^patch_embedder\.position_embedding_table": "position_embd.weight",
    r"^(post_layernorm|merger\.norm)": "post_ln",
    r"^merger\.linear_fc1": "mm.0",
    r"^(merger\.linear_fc2|linear_2)": "mm.2",
    r"^linear_1": "mm.1",
    r"^layer_norm\.": "mm.input_norm.",
    r"^modality_projection\.proj": "mm.model.fc",
    r"^(mm_input_projection_|embedding_projection\.)weight": "mm.input_projection.weight",
    r"^mm_soft_emb_norm": "mm.soft_emb_norm",
}


def _idefics3(config: Json, processor: Json) -> Keys:
    longest = processor.get("size", {}).get("longest_edge", config["vision_config"]["image_size"])
    return {"projector.scale_factor": config.get("scale_factor", 2), "preproc_image_size": longest}


def _gemma3(config: Json, processor: Json) -> Keys:
    patches = config["vision_config"]["image_size"] // config["vision_config"]["patch_size"]
    return {"projector.scale_factor": patches // math.isqrt(config.get("mm_tokens_per_image", 256))}


def _gemma4(config: Json, processor: Json) -> Keys:
    return {"image_size": 224, "projector.scale_factor": config["vision_config"].get("pooling_kernel_size", 3)}


def _lfm2(config: Json, processor: Json) -> Keys:
    splits = processor.get("do_image_splitting", True)
    return {
        "image_size": 256,
        "projector.scale_factor": config.get("downsample_factor", 2),
        "image_resize_algo": {1: "lanczos", 2: "bilinear", 3: "bicubic"}[processor.get("resample", 2)],
        "preproc_min_tiles": processor.get("min_tiles", 2) if splits else 1,
        "preproc_max_tiles": processor.get("max_tiles", 10) if splits else 1,
        "preproc_tile_size": processor.get("tile_size", 512),
        "preproc_max_pixels_tolerance": float(processor.get("max_pixels_tolerance", 2)),
    }


def _qwen3vl(config: Json, processor: Json) -> Keys:
    vision = config["vision_config"]
    side = math.isqrt(vision["num_position_embeddings"]) * vision["patch_size"]
    return {"image_size": side, "spatial_merge_size": vision["spatial_merge_size"]}


# By the checkpoint's architecture: the type of its projector, and the keys that are its own.
PROJECTORS: dict[str, tuple[str, Callable[[Json, Json], Keys]]] = {
    "Gemma3ForConditionalGeneration": ("gemma3", _gemma3),
    "Gemma4ForConditionalGeneration": ("gemma4v", _gemma4),
    "Idefics3ForConditionalGeneration": ("idefics3", _idefics3),
    "Lfm2VlForConditionalGeneration": ("lfm2", _lfm2),
    "Qwen3_5ForConditionalGeneration": ("qwen3vl_merger", _qwen3vl),
    "SmolVLMForConditionalGeneration": ("idefics3", _idefics3),
}


def has_projector(config: Json) -> bool:
    return bool(config.get("vision_config")) and (config.get("architectures") or [None])[0] in PROJECTORS


def projector_keys(config: Json, processor: Json) -> Keys:
    """`processor` is the image processor's settings. The defaults are SmolVLM's, whose config omits them."""
    if not has_projector(config):
        raise UnsupportedError(
            f"cannot convert a vision tower from this checkpoint; supported: {', '.join(PROJECTORS)}"
        )
    (kind, own_keys), vision = PROJECTORS[config["architectures"][0]], config["vision_config"]
    keys = {
        "projection_dim": config["text_config"]["hidden_size"],
        "image_size": vision.get("image_size"),
        "patch_size": vision["patch_size"],
        "embedding_length": vision.get("hidden_size", 1152),
        "feed_forward_length": vision.get("intermediate_size", 3072),
        "block_count": vision.get("depth") or vision.get("num_hidden_layers", 12),
        "attention.head_count": vision.get("num_heads") or vision.get("num_attention_heads", 16),
        "attention.layer_norm_epsilon": float(vision.get("layer_norm_eps") or vision.get("rms_norm_eps", 1e-6)),
        "image_mean": [*map(float, processor.get("image_mean", [0.5] * 3))],
        "image_std": [*map(float, processor.get("image_std", [0.5] * 3))],
    }
    keys = {f"clip.vision.{key}": value for key, value in (keys | own_keys(config, processor)).items()}
    return keys | {
        "general.type": "mmproj",
        "clip.has_vision_encoder": True,
        "clip.projector_type": kind,
        "clip.use_gelu": True,
    }


def projector_tensors(stored: Mapping[str, StoredTensor], patch: int) -> dict[str, Tensor]:
    own = {}
    for name, tensor in stored.items():
        if (prefix := _TOWER.match(name)) and not (name := name[prefix.end() :]).startswith("head."):
            for pattern, ours in _RENAMES.items():
                name = re.sub(pattern, ours, name)
            own[name if name.startswith("mm.") else f"v.{name}"] = tensor
    weights = Weights(own)
    tensors = {name: weights.take(name) if each.shape else Tensor.of(each.scalar()) for name, each in own.items()}
    if norm := tensors.get("mm.soft_emb_norm.weight"):
        tensors["mm.soft_emb_norm.weight"] = norm.mapped(lambda weight: weight + 1)
    return tensors | _patch_embeddings(tensors["v.patch_embd.weight"], patch)


def _patch_embeddings(tensor: Tensor, patch: int) -> dict[str, Tensor]:
    """GGUF has a convolution for each frame. A checkpoint may have a linear layer, or both frames in one."""
    name, shape = "v.patch_embd.weight", (tensor.shape[0], 3, patch, patch)
    if len(tensor.shape) == 2:
        return {
            name: replace(
                tensor.mapped(lambda rows: rows.reshape(-1, patch, patch, 3).transpose(0, 3, 1, 2)), shape=shape
            )
        }
    if len(tensor.shape) == 5:
        first, second = tensor.mapped(lambda rows: rows[:, :, 0]), tensor.mapped(lambda rows: rows[:, :, 1])
        return {name: replace(first, shape=shape), f"{name}.1": replace(second, shape=shape)}
    return {}

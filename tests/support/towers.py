"""Tiny random checkpoints with vision towers. transformers writes them, prepares their pictures and is their oracle."""

import hashlib
import json
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from tests.support import tiny
from webgguf.api import runner
from webgguf.convert.writer import convert, convert_projector
from webgguf.step import FIRST_IMAGE_ID

ROOT = Path(__file__).parents[2]
SOURCES = ("tests/support/t[io][nw]*.py", "py_runtime/webgguf/convert/**/*.py")
VOCABULARY = 448
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SIGLIP = {"hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 2}
_HALVES = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
_GEMMA4 = _SIGLIP | {"num_key_value_heads": 2, "head_dim": 32, "patch_size": 4, "position_embedding_size": 210}


class Family(NamedTuple):
    model_type: str
    decoder: str  # of tiny.VARIANTS
    tokens: list[str]  # the first stands for a row of an image
    written: str  # by the template
    config: dict[str, Any]
    processor: dict[str, Any]
    max_tokens: int | None = None


def _grid(spelling):
    return [spelling.format(row, column) for row in range(1, 7) for column in range(1, 7)]


FAMILIES = {
    "idefics3": Family(
        "idefics3",
        "llama",
        ["<image>", "<fake_token_around_image>", "<global-img>", *_grid("<row_{}_col_{}>")],
        "<image>",
        {"vision_config": _SIGLIP | {"image_size": 32, "patch_size": 4}, "scale_factor": 4},
        _HALVES | {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}},
    ),
    "gemma3": Family(
        "gemma3",
        "gemma3",
        ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        "<start_of_image>",
        {
            "vision_config": _SIGLIP | {"image_size": 70, "patch_size": 7, "vision_use_head": False},
            "mm_tokens_per_image": 25,
        },
        _HALVES | {"size": {"height": 70, "width": 70}, "image_seq_length": 25},
    ),
    "gemma4": Family(
        "gemma4",
        "gemma4",
        ["<|image|>", "<|image>", "<image|>"],
        "<|image|>",
        {"vision_config": _GEMMA4 | {"standardize": True}, "text_config": {"use_bidirectional_attention": "vision"}},
        {"patch_size": 4, "max_soft_tokens": 70, "image_mean": [0.0] * 3, "image_std": [1.0] * 3},
        max_tokens=70,
    ),
    "gemma4-small": Family(
        "gemma4",
        "gemma4-shared",
        ["<|image|>", "<|image>", "<image|>"],
        "<|image|>",
        {
            "vision_config": _GEMMA4 | {"use_clipped_linears": True},
            # llama.cpp tells these, whose images are causal, by their widths.
            "text_config": {"vocab_size_per_layer_input": VOCABULARY, "hidden_size": 1536},
        },
        {"patch_size": 4, "max_soft_tokens": 70, "image_mean": [0.0] * 3, "image_std": [1.0] * 3},
        max_tokens=70,
    ),
    "qwen35": Family(
        "qwen3_5",
        "qwen35",
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
        "<|vision_start|><|image_pad|><|vision_end|>",
        {
            "vision_config": {
                **{"hidden_size": 64, "intermediate_size": 80, "depth": 2, "num_heads": 2, "patch_size": 4},
                **{"out_hidden_size": 64, "num_position_embeddings": 36, "spatial_merge_size": 2},
            }
        },
        _HALVES | {"patch_size": 4, "merge_size": 2, "size": {"shortest_edge": 64 * 64, "longest_edge": 80 * 64}},
        max_tokens=80,
    ),
    "lfm2": Family(
        "lfm2_vl",
        "lfm2",
        ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *_grid("<|img_row_{}_col_{}|>")],
        "<image>",
        {
            # llama.cpp's converter maps the projector's `linear_2` only if the tower has a layer 2.
            "vision_config": _SIGLIP
            | {"num_hidden_layers": 3, "num_patches": 256, "patch_size": 16, "vision_use_head": False},
            "projector_hidden_size": 96,
        },
        _HALVES | {"tile_size": 128, "max_tiles": 4},
    ),
}


class Files(NamedTuple):
    model: Path
    mmproj: Path


def tower_files(name: str) -> Files:
    """They lie in their checkpoint's folder, which is kept between runs until its sources change."""
    sources = b"".join(path.read_bytes() for pattern in SOURCES for path in sorted(ROOT.glob(pattern)))
    folder = ROOT / ".tools/test-models" / f"towers-{hashlib.sha256(sources).hexdigest()[:12]}" / name
    files = Files(folder / f"tiny-{name}.gguf", folder / f"mmproj-tiny-{name}-F32.gguf")
    with FileLock(f"{folder}.lock"):
        if not files.mmproj.exists():
            _write_checkpoint(folder, FAMILIES[name])
            convert(folder, files.model, "F32")
            convert_projector(folder, files.mmproj, "F32")
    return files


def _write_checkpoint(folder: Path, family: Family) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedTokenizerFast

    arch, overrides = tiny.VARIANTS[family.decoder]
    words = tiny._tokenizer(arch, 384)
    words.add_special_tokens(family.tokens)
    words.add_tokens(["\n\n"] if family.model_type == "idefics3" else [])  # llama.cpp takes it to be one
    text = {"model_type": arch} | tiny.CONFIG | tiny._ARCH_CONFIG[arch] | overrides
    text |= {"vocab_size": VOCABULARY, "pad_token_id": 0} | family.config.get("text_config", {})
    ids = [words.token_to_id(token) for token in family.tokens]
    named = {"image_token_id": ids[0]} | ({"vision_start_token_id": ids[1]} if arch == "qwen35" else {})
    settings = family.config | named | {"text_config": text, "tie_word_embeddings": text["tie_word_embeddings"]}
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(family.model_type, **deepcopy(settings)))
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name != "lm_head.weight" or not text["tie_word_embeddings"]:
            tensor.copy_(_scaled(arch, name, torch.randn(tensor.shape, generator=generator)))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(family.processor))
    template = TEMPLATE.replace("IMAGE", family.written)
    ends = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template, **ends).save_pretrained(folder)


def _scaled(arch, name, noise):
    if name.endswith(("_min", "_max")):
        return (1.5 + 0.2 * noise) * (1 if name.endswith("_max") else -1)
    if noise.ndim > 3:
        return noise / noise[0].numel() ** 0.5
    if "position_embedding" in name or "pos_embed" in name:
        return noise / 2
    in_tower = "vis" in name or "projector.layer_norm" in name
    return tiny._scaled("llama" if in_tower and arch != "gemma4" else arch, name, noise)


@cache
def _oracle(name):
    import torch
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(tower_files(name).model.parent, dtype=torch.float32)


def prompt_of(model, messages):
    """webgguf's ids, and the messages with their images read."""
    read = runner.wait(model._read_images(messages))
    return model._chat_format.encode(read), read


def oracle_logprobs(name, prompt, read, pictures, tokens):
    """For each of the answer's `tokens`. transformers refuses a prompt that has not as many rows as its images."""
    import torch

    model = _oracle(name)
    ids = torch.tensor([prompt + tokens[:-1]])
    is_image = ids >= FIRST_IMAGE_ID
    inputs = _lfm2_inputs(read, pictures) if name == "lfm2" else _inputs(name, pictures)
    if kinds := {"gemma3": "token_type_ids", "gemma4": "mm_token_type_ids", "qwen35": "mm_token_type_ids"}.get(
        name.split("-")[0]
    ):
        inputs[kinds] = is_image.long()
    with torch.no_grad():
        logits = model(ids.masked_fill(is_image, model.config.image_token_id), **inputs).logits
    return logits[0, len(prompt) - 1 :].log_softmax(-1).numpy()


def _inputs(name, pictures):
    import transformers

    kind = {"idefics3": "Idefics3", "gemma3": "Gemma3", "gemma4": "Gemma4", "qwen35": "Qwen2VL"}[name.split("-")[0]]
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**FAMILIES[name].processor)
    inputs = processor([pictures] if name == "idefics3" else pictures, return_tensors="pt")
    return {key: value for key, value in inputs.items() if not key.startswith("num_")}


def _lfm2_inputs(read, pictures):
    """Its processor needs torchvision, so the tiles are ours. Their sizes are checked against llama.cpp's."""
    import torch
    from PIL import Image

    parts = [part for message in read if isinstance(message["content"], list) for part in message["content"]]
    images = [part for part in parts if part["type"] == "image"]
    tiles = [(picture, tile) for picture, image in zip(pictures, images, strict=True) for tile in image.tiles]
    values, mask = np.zeros((len(tiles), 1280, 768), np.float32), np.zeros((len(tiles), 1280), int)
    for index, (picture, tile) in enumerate(tiles):
        pixels = np.asarray(picture.resize(tile.sizes[0], Image.Resampling.BILINEAR).crop(tile.box)) / 255
        pixels = (pixels - _HALVES["image_mean"]) / _HALVES["image_std"]
        patches = pixels.reshape(2 * tile.rows, 16, 2 * tile.columns, 16, 3).swapaxes(1, 2).reshape(-1, 768)
        values[index, : len(patches)], mask[index, : len(patches)] = patches, 1
    inputs = {"pixel_values": values, "pixel_attention_mask": mask}
    inputs["spatial_shapes"] = [(2 * tile.rows, 2 * tile.columns) for _, tile in tiles]
    return {key: torch.tensor(value) for key, value in inputs.items()}

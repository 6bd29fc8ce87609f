"""A tiny Qwen3 with seeded random weights, made in memory."""

import numpy as np
from gguf.constants import GGMLQuantizationType
from gguf.quants import quantize

from webgguf.conformance.report import TINY_MODEL
from webgguf.gguf.header import Header, TensorInfo

LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, VOCABULARY = 2, 128, 4, 2, 32, 256


def tiny_model() -> tuple[Header, bytes]:
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    block: dict[str, tuple[int, ...]] = dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,))
    block |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (HEAD,))
    block |= dict.fromkeys(("attn_k", "attn_v"), (KV_HEADS * HEAD, WIDTH))
    block |= dict.fromkeys(("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in block.items()}

    rng, weights, tensors = np.random.default_rng(0), bytearray(), {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape, np.float32)
        kind, values = ("q8_0", noise * 1.5 / WIDTH**0.5) if len(shape) == 2 else ("f32", 1 + 0.3 * noise)
        data = quantize(values, GGMLQuantizationType[kind.upper()]).tobytes()
        tensors[f"{name}.weight"] = TensorInfo(f"{name}.weight", shape, kind, len(weights), len(data))
        weights += data
    metadata = {
        "general.architecture": "qwen3",
        "qwen3.block_count": LAYERS,
        "qwen3.embedding_length": WIDTH,
        "qwen3.feed_forward_length": WIDTH,
        "qwen3.attention.head_count": HEADS,
        "qwen3.attention.head_count_kv": KV_HEADS,
        "qwen3.attention.layer_norm_rms_epsilon": 1e-6,
        "tokenizer.ggml.tokens": [str(token) for token in range(VOCABULARY)],
    }
    return Header(TINY_MODEL, 3, metadata, tensors, len(weights)), bytes(weights)

"""A real GGUF model that answers every prompt with a given script, a piece a token."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, TokenType
from gguf.vocab import bytes_to_unicode

from tests.support.tiny import CHATML, CONTROL_TOKENS

WIDTH = 64
RESIDUAL = 1e5  # past the largest f16, so an answer also shows that the residual stream is f32


def scripted_gguf(
    path: Path,
    script: Sequence[str | bytes],
    *,
    endless: bool = False,
    template: str = CHATML,
    padding_mib: int = 0,
    sampling: Mapping[str, float] | None = None,
) -> Path:
    """Its layer adds nothing, so each token alone picks the next. `padding_mib` is spent on unused vocabulary."""
    spelling = bytes_to_unicode()
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in script]
    tokens = [*CONTROL_TOKENS, *spelling.values(), "ab"]
    first = len(tokens)
    tokens += ["".join(spelling[byte] for byte in piece) for piece in pieces]
    tokens += [f"unused{index}" for index in range((padding_mib << 20) // (2 * 4 * WIDTH))]

    embedding, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    state = np.zeros(len(tokens), int)
    state[first : first + len(pieces)] = range(1, len(pieces) + 1)
    embedding[range(len(tokens)), state] = RESIDUAL
    end = CONTROL_TOKENS.index("<|im_end|>")
    for now, following in enumerate([*range(first, first + len(pieces)), first if endless else end]):
        output[following, now] = 10

    writer = GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in CONTROL_TOKENS else TokenType.NORMAL for token in tokens])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(end)
    writer.add_add_bos_token(True)
    writer.add_chat_template(template)
    for key, value in (sampling or {}).items():
        (writer.add_int32 if isinstance(value, int) else writer.add_float32)(f"general.sampling.{key}", value)
    writer.add_block_count(1)
    writer.add_context_length(1 << 16)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

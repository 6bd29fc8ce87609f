"""Peak memory while a model loads and answers, and how much of it is the runtime's own.

The fixed cost is the peak of the same run on a hollow twin of the model: its vocabulary, and one narrow layer
of its weight type, so that a browser compiles the same code. Peaks are brief, so each is the highest of three runs.
"""

import tempfile
from pathlib import Path

import numpy as np
import peers
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFValueType, GGUFWriter

CONTEXT = 2048


def write_hollow(model: GGUFReader, path: Path) -> None:
    kind = max(model.tensors, key=lambda tensor: int(tensor.n_bytes)).tensor_type
    block, block_bytes = GGML_QUANT_SIZES[kind]
    width = max(block, 4)
    writer = GGUFWriter(path, "llama")
    for name, field in model.fields.items():
        if name.startswith("tokenizer."):
            element = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(name, field.contents(), field.types[0], element)
    writer.add_block_count(1)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    shapes = {"token_embd": (len(model.fields["tokenizer.ggml.tokens"].data), width), "output_norm": (width,)}
    matrices = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
    shapes |= {f"blk.0.{name}": (width, width) for name in matrices}
    shapes |= {f"blk.0.{name}_norm": (width,) for name in ("attn", "ffn")}
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            zeros = np.zeros((shape[0], width // block * block_bytes), np.uint8)
            writer.add_tensor(f"{name}.weight", zeros, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def cache_bytes(model: GGUFReader) -> int:
    rows = sum(int(tensor.shape[1]) for tensor in model.tensors if tensor.name.endswith(("_k.weight", "_v.weight")))
    return 2 * rows * CONTEXT


def memory_of(path: Path, backend: str, threads: int) -> tuple[int, int, int]:
    """The fixed cost, the peak, and the size of the file and the cache."""

    def peak(file: Path) -> int:
        flags = "--backend", backend, "--threads", threads, "--context", CONTEXT
        return int(max(peers.webgguf(file, 256, 128, 1, *flags)["peak_host_bytes"] for _ in range(3)))

    model = GGUFReader(path)
    with tempfile.TemporaryDirectory() as folder:
        write_hollow(model, hollow := Path(folder) / "hollow.gguf")
        return peak(hollow), peak(path), path.stat().st_size + cache_bytes(model)

"""Tiny models in the smallest formats, as llama.cpp writes and runs them. newest_llama_cpp.py has Q2_0."""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.support.edit_gguf import edited
from tests.support.llama_cpp import assert_agrees_on_quantised, build_reader
from tests.support.tiny import tiny_gguf

pytestmark = pytest.mark.heavy

MIX = {
    "blk.0.attn_q": "iq3_s",
    "blk.0.attn_k": "iq2_xs",
    "blk.0.attn_v": "iq3_xxs",
    "blk.0.attn_output": "iq2_s",
    "blk.0.ffn_gate": "iq2_xxs",
    "blk.0.ffn_up": "iq1_s",
    "blk.0.ffn_down": "iq1_m",
    "blk.1.attn_q": "tq1_0",
    "blk.1.attn_k": "tq2_0",
    "blk.1.attn_v": "q1_0",
    "blk.1.attn_output": "nvfp4",
}


@pytest.fixture(scope="module")
def reader(llama_tool, tmp_path_factory):
    prefix = Path(llama_tool("llama-quantize")).resolve().parent.parent
    return build_reader([prefix / "include"], prefix / "lib", tmp_path_factory.mktemp("reader"))


def even_importance(out: Path, width: int) -> Path:
    """llama-quantize makes most IQ formats only with an importance matrix."""
    writer = gguf.GGUFWriter(out, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for name in MIX:
        writer.add_tensor(f"{name}.weight.in_sum2", np.ones((1, width), np.float32))
        writer.add_tensor(f"{name}.weight.counts", np.ones((1, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def test_a_mix_of_them_agrees_with_llama_cpp(reader, llama_tool, tmp_path):
    def quantize(*arguments):
        subprocess.run([llama_tool("llama-quantize"), *arguments], check=True, capture_output=True)

    source = tiny_gguf(tmp_path, "llama", hidden_size=256, intermediate_size=256)
    mixed, widened = tmp_path / "mixed.gguf", tmp_path / "widened.gguf"
    options = [word for name, kind in MIX.items() for word in ("--tensor-type", f"{name}.weight={kind}")]
    options += ["--token-embedding-type", "iq3_s", "--imatrix", even_importance(tmp_path / "importance.gguf", 256)]
    quantize(*options, source, mixed, "Q8_0")
    quantize("--allow-requantize", mixed, widened, "F32")
    stored = {each.name.removesuffix(".weight"): each.tensor_type.name for each in gguf.GGUFReader(mixed).tensors}
    assert {name: stored[name].lower() for name in MIX} == MIX
    assert_agrees_on_quantised(reader, mixed, widened, ["numpy", "vulkan", "cpu"])


def test_the_scales_beside_nvfp4_matrices_are_applied_as_llama_cpp_does(reader, tmp_path):
    """As its converter leaves a checkpoint from NVIDIA's Model Optimizer, with a scale for each matrix or expert."""
    # A token uses every expert, or else rounding would now and then change which, in llama.cpp too.
    source = tiny_gguf(tmp_path, "qwen3moe", moe_intermediate_size=64, num_experts=3, num_experts_per_tok=3)
    rng, kind = np.random.default_rng(0), gguf.GGMLQuantizationType.NVFP4
    quantised, widened = {}, {}
    for tensor in gguf.GGUFReader(source).tensors:
        stem, shape = tensor.name.removesuffix(".weight"), tensor.data.shape
        if stem.endswith(("attn_q", "attn_k", "attn_v", "attn_output", "_exps")):
            blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // 64, 36), np.uint8)
            blocks[..., :4] = rng.integers(0x68, 0x7F, blocks[..., :4].shape)  # up to 448, the largest
            blocks = blocks.reshape(*shape[:-1], -1)
            scales = rng.uniform(1e-4, 3e-4, shape[:-2] or 1).astype(np.float32)
            quantised |= {tensor.name: (blocks, kind), f"{stem}.scale": scales, f"{stem}.input_scale": scales * 9}
            widened |= {tensor.name: gguf.dequantize(blocks, kind) * scales.reshape(*shape[:-2], 1, 1)}
    files = edited(source, tmp_path / "fp4.gguf", {}, quantised), edited(source, tmp_path / "f32.gguf", {}, widened)
    assert_agrees_on_quantised(reader, *files, ["numpy", "cpu"])

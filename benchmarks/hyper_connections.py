"""DeepSeek-V4's hyper-connections on this machine's GPU, fused and spelled out in general ops.

The model is synthetic: V4-Flash's 43 layers and widths, with 8 experts, a small vocabulary and random weights.
"""

import asyncio
import statistics
from dataclasses import replace
from math import prod

import gguf
import numpy as np

from webgguf.backends.adapters import choose_adapter
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.compiler import compile_program
from webgguf.conformance.unfuse import spell_out
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.header import Header, TensorInfo
from webgguf.gguf.source import BytesSource
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node, Tensor
from webgguf.models.entries import build_decoder
from webgguf.program import Dispatch, Kernel
from webgguf.step import Row

LAYERS, WIDTH, EXPERTS, HIDDEN, VOCABULARY, POSITION = 43, 4096, 8, 2048, 4096, 100
RATIOS = [0, 0] + [4, 128] * 21
KEYS = {
    **{"block_count": LAYERS, "embedding_length": WIDTH, "rope.dimension_count": 64},
    **{"attention.head_count": 64, "attention.key_length": 512, "attention.layer_norm_rms_epsilon": 1e-6},
    **{"attention.q_lora_rank": 1024, "attention.output_group_count": 8, "attention.output_lora_rank": 1024},
    **{"attention.sliding_window": 128, "attention.compress_ratios": RATIOS},
    **{"attention.indexer.head_count": 64, "attention.indexer.key_length": 128, "attention.indexer.top_k": 512},
    **{"hyper_connection.sinkhorn_iterations": 20, "hyper_connection.epsilon": 1e-6},
    **{"expert_count": EXPERTS, "expert_used_count": 6, "expert_feed_forward_length": HIDDEN},
}
EMPTY = "@group(0) @binding(0) var<storage, read_write> y: array<u32>; @compute @workgroup_size(1) fn main() {}"


def shapes_of_layer(ratio: int) -> dict[str, tuple[int, ...]]:
    shapes = {"attn_q_a": (1024, WIDTH), "attn_q_a_norm": (1024,), "attn_q_b": (32768, 1024), "attn_sinks": (64,)}
    shapes |= {"attn_kv": (512, WIDTH), "attn_kv_a_norm": (512,), "ffn_gate_inp": (EXPERTS, WIDTH)}
    shapes |= {"attn_output_a": (8192, 4096), "attn_output_b": (WIDTH, 8192)}
    for kind in "attn", "ffn":
        shapes |= {f"hc_{kind}_fn": (24, 4 * WIDTH), f"hc_{kind}_base": (24,), f"hc_{kind}_scale": (3,)}
        shapes[f"{kind}_norm"] = (WIDTH,)
    for part, shape in ("gate", (HIDDEN, WIDTH)), ("up", (HIDDEN, WIDTH)), ("down", (WIDTH, HIDDEN)):
        shapes |= {f"ffn_{part}_exps": (EXPERTS, *shape), f"ffn_{part}_shexp": shape}
    for name, head in {0: [], 4: [("attn", 512), ("indexer", 128)], 128: [("attn", 512)]}[ratio]:
        wide = head * (2 if ratio == 4 else 1)
        parts = {"kv": (wide, WIDTH), "gate": (wide, WIDTH), "ape": (ratio, wide), "norm": (head,)}
        shapes |= {f"{name}_compressor_{part}": shape for part, shape in parts.items()}
    return shapes | ({"indexer.attn_q_b": (8192, 1024), "indexer.proj": (64, WIDTH)} if ratio == 4 else {})


def synthetic_model() -> tuple[Header, BytesSource]:
    """Tensors of a type all start at the same bytes of the source, and each gets its own memory on the device."""
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {"output_hc_fn": (4, 4 * WIDTH), "output_hc_base": (4,), "output_hc_scale": (1,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in shapes_of_layer(RATIOS[i]).items()}
    named = {f"{name}.weight": shape for name, shape in shapes.items()}
    named |= {f"blk.{layer}.exp_probs_b.bias": (EXPERTS,) for layer in range(LAYERS)}
    noise = np.random.default_rng(0).standard_normal((4099, 256), np.float32) * 0.02
    data, starts = b"", {}
    for dtype, copies in ("f32", 1), ("q8_0", 32), ("mxfp4", 64):
        starts[dtype] = len(data)
        data += gguf.quantize(noise, gguf.GGMLQuantizationType[dtype.upper()]).tobytes() * copies
    tensors = {}
    for name, shape in named.items():
        small = len(shape) == 1 or any(word in name for word in ("hc_", "_ape", "gate_inp"))
        dtype = "f32" if small else "mxfp4" if "_exps" in name else "q8_0"
        tensors[name] = TensorInfo(name, shape, dtype, starts[dtype], FORMATS[dtype].bytes_for(prod(shape)))
    metadata = {"general.architecture": "deepseek4"} | {f"deepseek4.{key}": value for key, value in KEYS.items()}
    return Header("synthetic", 3, metadata, tensors, len(data)), BytesSource(data)


def entry_of(nodes: list[Node]) -> Entry:
    return Entry("run", (Graph(1, nodes=nodes),))


def alone(nodes: list[Node], op: str) -> list[Node]:
    """The model's uses of an op. They share their activations, so each waits for the one before, as in a token."""
    kept: dict[str, Tensor] = {}
    uses = [Node(op, dict(node.inputs), dict(node.outputs), node.attrs) for node in nodes if node.op == op][
        : 2 * LAYERS
    ]
    for operands in (operands for node in uses for operands in (node.inputs, node.outputs)):
        for name, value in operands.items():
            if value.tensor.role == "scratch":
                state = kept.setdefault(name, replace(value.tensor, name=f"{op}.{name}", role="state"))
                operands[name] = replace(value, tensor=state)
    return uses


async def main() -> None:
    header, source = synthetic_model()
    nodes = build_decoder(header, 256, "f16", 2, 2).entries["forward"].parts[0].nodes
    entries = {"token": entry_of(nodes), "token unfused": entry_of(spell_out(nodes, 1))}
    for op in "hc_pre", "hc_comb", "hc_post":
        entries |= {op: entry_of(alone(nodes, op)), f"{op} unfused": entry_of(spell_out(alone(nodes, op), 1))}

    executor = NativeGpuExecutor(choose_adapter("auto", None))
    print(f"{executor.caps.adapter}\n\n| | subgroups | dispatches | µs | unfused: dispatches | µs | ratio |")
    print("|---" * 7 + "|")
    for caps in executor.caps, replace(executor.caps, subgroup_min=0):
        program = compile_program(entries, caps)
        program.kernels.append(Kernel("empty", EMPTY, (True,)))
        nothing = Dispatch(len(program.kernels) - 1, (program.ports["hc_comb.y"],), 1, 1, 0)
        for entry in "empty", "empty unfused":
            program.entries[entry] = [nothing for _ in range(2 * LAYERS)]
        await executor.load(program, source)
        executor.write(program.ports["batch"], 0, np.array(Row(1, POSITION, POSITION), np.int32).tobytes())
        for name, index in program.ports.items():
            if name.startswith("hc_"):
                noise = np.random.default_rng(0).standard_normal(program.buffers[index].size // 4, np.float32)
                executor.write(index, 0, noise.tobytes())

        logits = []
        for entry in "token", "token unfused":
            executor.submit(entry)
            logits.append(np.frombuffer(await executor.read(program.ports["logits"], 0, 4 * VOCABULARY), np.float32))
        np.testing.assert_allclose(logits[1], logits[0], atol=1e-3 * logits[0].std(), equal_nan=False)

        for name in "empty", "hc_pre", "hc_comb", "hc_post", "token":
            uses, cells, micros = 1 if name == "token" else 2 * LAYERS, [], []
            for entry in name, f"{name} unfused":
                executor.submit("token", 1, 10)  # a GPU slows its clocks when it has little to do
                samples = [await executor.gpu_seconds(entry, 1, 1) or 0 for _ in range(15)]
                micros.append(1e6 * statistics.median(samples) / uses)
                cells += [f"{len(program.entries[entry]) // uses:,}", f"{micros[-1]:,.2f}"]
            ratio = f"{micros[1] / micros[0]:.1f}"
            print("|", " | ".join([name, "yes" if caps.subgroup_min else "no", *cells, ratio]), "|", flush=True)
    executor.close()


if __name__ == "__main__":
    asyncio.run(main())

"""What the reorder and each fusion are worth to a token of a Q8_0 model, by the GPU's own clock."""

import argparse
import asyncio
import statistics
from pathlib import Path

import jinja2
import numpy as np

from webgguf.backends.adapters import choose_adapter
from webgguf.backends.wgpu_native import WgpuExecutor
from webgguf.compiler import MAX_BINDING_BYTES, compile_program
from webgguf.compiler.fuse import RULES, fuse, prune
from webgguf.compiler.memory import Memory
from webgguf.compiler.shaders import Shaders, templates
from webgguf.compiler.wgsl import Target, lower_to_wgsl
from webgguf.gguf.header import read_header
from webgguf.gguf.source import BytesSource, FileSource
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor
from webgguf.models import build_entries
from webgguf.program import Program
from webgguf.step import Row, Sampling

POSITION, COPY_BYTES = 64, 1 << 30


async def seconds(executor: WgpuExecutor, entry: str) -> float:
    return statistics.median([await executor.gpu_seconds(entry, 1, 8) or 0 for _ in range(15)]) / 8


async def copy_bandwidth(executor: WgpuExecutor) -> float:
    """Bytes read and written a second."""
    graph = Graph(1)
    elements = min(COPY_BYTES, executor.caps.max_binding_bytes) // 4
    source, target = (Tensor(name, "f32", (elements,), "state") for name in ("source", "target"))
    graph.copy(target.whole(), source.whole())
    program = compile_program({"copy": graph}, executor.caps)
    await executor.load(program, BytesSource(b""))
    executor.write(program.ports["source"], 0, np.random.default_rng(0).bytes(source.nbytes))
    return 2 * source.nbytes / await seconds(executor, "copy")


async def main(path: Path) -> None:
    source, executor = FileSource(path), WgpuExecutor(choose_adapter("auto", None))
    header, bandwidth = await read_header(source), await copy_bandwidth(executor)
    tensors = header.tensors
    read = sum(t.nbytes for name, t in tensors.items() if name != "token_embd.weight" or "output.weight" not in tensors)
    print(f"{executor.caps.adapter} copies {bandwidth / 1e9:,.0f} GB/s, and a token reads {read / 1e9:.2f} GB\n")
    print("| switched off | dispatches | ms a token | slower by | share of bandwidth |\n" + "|---" * 5 + "|")

    trials = {"nothing": RULES, "every fusion": ()}
    trials |= {rule.__name__: [other for other in RULES if other is not rule] for rule in RULES[:-1]}
    nodes, results = build_entries(header, 256, "f16", 2, 2, ()).graphs["decode"].nodes, []
    for name, rules in (trials | {"the reorder": RULES}).items():
        if not (reorder := name != "the reorder"):
            as_stored = jinja2.FileSystemLoader(Path(__file__).with_name("as_stored"))
            templates().loader = jinja2.ChoiceLoader([as_stored, templates().loader])
            templates().cache.clear()
        program = Program()
        memory = Memory(program, min(executor.caps.max_binding_bytes, MAX_BINDING_BYTES), reorder)
        target = Target(memory, Shaders(program, executor.caps), 1)
        program.entries["decode"] = lower_to_wgsl(prune(fuse(nodes, rules)), target)
        await executor.load(program, source)
        executor.write(program.ports["batch"], 0, np.array(Row(1, POSITION, POSITION, 1), np.int32).tobytes())
        executor.write(program.ports["settings"], 0, Sampling().pack())
        time = await seconds(executor, "decode")
        results.append((time, np.frombuffer(await executor.read(program.ports["logits"], 0, 1024), np.float32)))
        np.testing.assert_allclose(results[-1][1], results[0][1], atol=0.01 * results[0][1].std(), equal_nan=False)
        cells = f"{len(program.entries['decode'])} | {1e3 * time:.2f} | {time / results[0][0]:.2f}×"
        print(f"| {name} | {cells} | {read / time / bandwidth:.0%} |", flush=True)
    executor.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    asyncio.run(main(parser.parse_args().model))

"""What the reorder and each fusion are worth to a token of a Q8_0 model, by the GPU's own clock."""

import argparse
import asyncio
import statistics
from pathlib import Path

import jinja2
import numpy as np

from webgguf.api.devices import open_device
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.compiler import MAX_BINDING_BYTES
from webgguf.compiler.allocator import Allocator
from webgguf.compiler.fuse import ONE_TOKEN_RULES, RULES, fuse, fuse_branch, fuse_sinkhorn, prune, repeat_norm
from webgguf.compiler.shaders import Shaders, templates
from webgguf.compiler.wgsl import Target, Use, lower_to_wgsl
from webgguf.engine.tuning import gpu_speed, tuned
from webgguf.gguf.header import read_header
from webgguf.gguf.source import BytesSource, FileSource
from webgguf.models.entries import build_decoder
from webgguf.program import Buffer, Dispatch, Kernel, Program
from webgguf.step import Row, Sampling

POSITION, COPY_BYTES, COPY_ROW = 64, 1 << 30, 1 << 20
DENSE_RULES = [rule for rule in (*RULES, *ONE_TOKEN_RULES) if rule not in (repeat_norm, fuse_sinkhorn, fuse_branch)]
COPY = """
@group(0) @binding(0) var<storage, read> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> destination: array<vec4u>;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let at = id.y * groups.x * 256 + id.x;
  destination[at] = source[at];
}
"""


async def seconds(executor: NativeGpuExecutor, entry: str) -> float:
    return statistics.median([await executor.gpu_seconds(entry, 1, 8) or 0 for _ in range(15)]) / 8


async def copy_bandwidth(executor: NativeGpuExecutor) -> float:
    """Bytes read and written a second."""
    size = min(COPY_BYTES, executor.caps.max_binding_bytes) // COPY_ROW * COPY_ROW
    program = Program([Buffer(name, size, "state") for name in ("source", "destination")])
    program.kernels = [Kernel("copy", COPY, (False, True))]
    program.entries["copy"] = [Dispatch(0, (0, 1), COPY_ROW // (16 * 256), size // COPY_ROW, 0)]
    await executor.load(program, BytesSource(b""))
    noise = np.random.default_rng(0).bytes(COPY_ROW)  # a card may compress zeros
    for offset in range(0, size, COPY_ROW):
        executor.write(0, offset, noise)
    time = await seconds(executor, "copy")
    assert await executor.read(1, size - COPY_ROW, COPY_ROW) == noise
    return 2 * size / time


def read_weights_as_stored() -> None:
    environment, as_stored = templates(), jinja2.FileSystemLoader(Path(__file__).with_name("as_stored"))
    assert environment.loader and environment.cache is not None
    environment.loader = jinja2.ChoiceLoader([as_stored, environment.loader])
    environment.cache.clear()


async def main(path: Path) -> None:
    source, executor = FileSource(path), await open_device("auto", 0, None)
    assert isinstance(executor, NativeGpuExecutor)
    caps = tuned(executor.caps, await gpu_speed(executor), "auto")
    header, bandwidth = await read_header(source), await copy_bandwidth(executor)
    tensors = header.tensors
    read = sum(t.nbytes for name, t in tensors.items() if name != "token_embd.weight" or "output.weight" not in tensors)
    print(f"{executor.caps.adapter} copies {bandwidth / 1e9:,.0f} GB/s, and a token reads {read / 1e9:.2f} GB\n")
    print("| switched off | dispatches | ms a token | slower by | share of bandwidth |\n" + "|---" * 5 + "|")

    trials = {"nothing": DENSE_RULES, "every fusion": []}
    trials |= {rule.__name__: [other for other in DENSE_RULES if other is not rule] for rule in DENSE_RULES}
    parts = build_decoder(header, 256, "f16", 2, 2).entries["decode"].parts
    nodes, results = [node for part in parts for node in part.nodes], []
    for name, rules in (trials | {"the reorder": DENSE_RULES}).items():
        if not (reorder := name != "the reorder"):
            read_weights_as_stored()
        program = Program()
        allocator = Allocator(program, min(executor.caps.max_binding_bytes, MAX_BINDING_BYTES), reorder)
        target = Target(allocator, Shaders(program, caps), Use("step", 1))
        program.entries["decode"] = [*lower_to_wgsl(prune(fuse(nodes, rules)), target)]
        await executor.load(program, source)
        executor.write(program.ports["batch"], 0, np.array(Row(1, POSITION, POSITION, 1), np.int32).tobytes())
        executor.write(program.ports["settings"], 0, Sampling().pack())
        time = await seconds(executor, "decode")
        results.append((time, np.frombuffer(await executor.read(program.ports["logits"], 0, 1024), np.float32)))
        np.testing.assert_allclose(results[-1][1], results[0][1], atol=0.01 * results[0][1].std(), equal_nan=False)
        cells = f"{len(program.entries['decode'])} | {1e3 * time:.2f} | {time / results[0][0]:.2f}×"
        print(f"| {name} | {cells} | {read / time / bandwidth:.1%} |", flush=True)
    executor.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    asyncio.run(main(parser.parse_args().model))

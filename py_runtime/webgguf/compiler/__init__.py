"""Graphs in, a Program out: fuse, plan the memory, lower."""

from dataclasses import replace
from functools import partial

from webgguf.compiler.calls import lower_to_calls
from webgguf.compiler.core import CoreLowerer
from webgguf.compiler.fuse import RULES, fuse, fuse_branch, prune
from webgguf.compiler.memory import Memory
from webgguf.compiler.shaders import Shaders
from webgguf.compiler.wgsl import Target, lower_to_wgsl
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Node
from webgguf.program import Caps, Program

MAX_BINDING_BYTES = 2**31 - 256  # shaders index with 32 bits
STEPPING = ("decode", "forward_many")  # the entries that take one token of each sequence


def compile_program(graphs: dict[str, Graph], caps: Caps, fused: bool = True, sizes_only: bool = False) -> Program:
    """On a GPU, each of `STEPPING` gains a twin, such as `decode_deep`, with attention split along the context."""

    def optimized(graph: Graph) -> list[Node]:
        # Fusing before pruning gives every entry the same groups of weights, so they are uploaded once.
        one_token = caps.language == "wgsl" and graph.rows == 1
        return prune(fuse(graph.nodes, [*RULES, *[fuse_branch] * one_token] if fused else []))

    program = Program()
    if caps.language == "numpy":  # the oracle runs the ops as the model wrote them, on weights as the file has them
        memory = Memory(program, caps.max_binding_bytes, reorder=False)
        program.entries = {name: [*lower_to_calls(prune(graph.nodes), memory)] for name, graph in graphs.items()}
    elif caps.language in ("core", "sycl"):  # the SYCL kernels read the C core's instructions
        core = CoreLowerer(program, caps.max_binding_bytes, caps.threads)
        program.entries = {name: [*core.lower(optimized(graph))] for name, graph in graphs.items()}
    else:
        caps = replace(caps, max_binding_bytes=min(caps.max_binding_bytes, MAX_BINDING_BYTES))
        memory, shaders = Memory(program, caps.max_binding_bytes, reorder=True), Shaders(program, caps, sizes_only)
        for name, graph in graphs.items():
            nodes = optimized(graph)
            target = partial(Target, memory, shaders, graph.rows, stepping=name in STEPPING)
            program.entries[name] = [*lower_to_wgsl(nodes, target())]
            if name in STEPPING and not caps.software:
                program.entries[f"{name}_deep"] = [*lower_to_wgsl(nodes, target(deep=True))]
    program.uploads.sort(key=lambda upload: upload.file_offset)
    return program

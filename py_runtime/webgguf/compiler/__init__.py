"""Entries in, a Program out: fuse, allocate, lower."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from webgguf.compiler.allocator import Allocator
from webgguf.compiler.calls import lower_to_calls
from webgguf.compiler.core import CoreLowerer
from webgguf.compiler.fuse import ONE_TOKEN_RULES, RULES, Rule, fuse, prune
from webgguf.compiler.shaders import Shaders
from webgguf.compiler.wgsl import Target, Use, lower_to_wgsl
from webgguf.graph.builder import Graph
from webgguf.graph.entry import Entry
from webgguf.graph.ir import Node
from webgguf.program import Call, Caps, Dispatch, Instruction, Program, Variant

MAX_BINDING_BYTES = 2**31 - 256  # shaders index with 32 bits

DEEP_POSITION = 256  # from here on, splitting attention saves more than its extra dispatch costs

Lowerer = Callable[[Graph, Use], Sequence[Dispatch | Call | Instruction]]


def compile_program(entries: dict[str, Entry], caps: Caps, fused: bool = True, sizes_only: bool = False) -> Program:
    """With `sizes_only`, the Program has its buffers and no shaders."""
    program = Program()
    lower = cache(_lowerer(program, caps, fused, sizes_only))
    for name, entry in entries.items():
        variants = _variants(name, entry) if caps.gpu and not caps.software else []
        uses = {each.name: Use(entry.kind, each.max_rows, deep=each.min_position > 0) for each in variants}
        uses[name] = Use(entry.kind, entry.rows)
        fewest = min(use.rows for use in uses.values())
        for label, use in uses.items():
            program.entries[label] = [step for part in entry.parts for step in lower(part, use)]
            if entry.deferred or use.rows > fewest:
                program.deferred.append(label)
            if use.rows > fewest:
                program.upcoming.append(label)
        program.variants[name] = variants
    program.uploads.sort(key=lambda upload: upload.file_offset)
    return program


def _variants(name: str, entry: Entry) -> list[Variant]:
    """The most particular first."""
    fewer = [Variant(f"{name}_{rows}", rows) for rows in entry.fewer_rows if rows < entry.rows]
    if entry.kind != "step":
        return fewer
    pairs = ((Variant(f"{each.name}_deep", each.max_rows, DEEP_POSITION), each) for each in fewer)
    return [*chain.from_iterable(pairs), Variant(f"{name}_deep", entry.rows, DEEP_POSITION)]


def _lowerer(program: Program, caps: Caps, fused: bool, sizes_only: bool) -> Lowerer:
    @cache
    def optimized(part: Graph, *extra: Rule) -> list[Node]:
        # Fusing before pruning gives every entry the same groups of weights, so they are uploaded once.
        return prune(fuse(part.nodes, [*RULES, *extra] if fused else extra))

    if caps.language == "numpy":  # the oracle runs the ops as the model wrote them, on weights as the file has them
        as_stored = Allocator(program, caps.max_binding_bytes, reorder=False)
        return lambda part, _: lower_to_calls(prune(part.nodes), as_stored)
    if caps.language in ("core", "sycl"):  # the SYCL kernels read the C core's instructions
        core = CoreLowerer(program, caps)
        return lambda part, _: core.lower(optimized(part))

    caps = replace(caps, max_binding_bytes=min(caps.max_binding_bytes, MAX_BINDING_BYTES))
    allocator, shaders = Allocator(program, caps.max_binding_bytes, reorder=True), Shaders(program, caps, sizes_only)

    def lower(part: Graph, use: Use) -> list[Dispatch]:
        nodes = optimized(part, *ONE_TOKEN_RULES) if part.rows == 1 else optimized(part)
        return lower_to_wgsl(nodes, Target(allocator, shaders, use))

    return lower

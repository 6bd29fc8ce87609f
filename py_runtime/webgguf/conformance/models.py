"""A whole model in FP16 and in FP32 on one adapter: how far they part, where, and what each costs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from webgguf.backends.oracle import NumpyExecutor, decode_state
from webgguf.backends.reference import Array
from webgguf.compiler import compile_program
from webgguf.compiler.fuse import fuse
from webgguf.conformance.report import MAX_MEAN_KL
from webgguf.engine import Engine, LoadOptions, start_engine
from webgguf.gguf.header import Header
from webgguf.gguf.source import Source
from webgguf.graph.ir import Node, Tensor
from webgguf.models.entries import build_decoder
from webgguf.program import Executor
from webgguf.step import Row

TOKENS = 32  # traced, and prefilled when timing; the same as the engine's batch, so the same kernels serve
DECODE_STEPS = 16
CONTEXT = 64
PARTING = 1e-4  # ten times what the order of an f32 sum explains, and a fifth of one rounding to f16


@dataclass(frozen=True)
class Subject:
    header: Header
    source: Source
    ids: list[int]
    with_numpy: bool = False  # also check the adapter's FP32 against NumPy's


async def compare_precisions(subject: Subject, executor: Executor) -> dict[str, Any]:
    """One entry of a report's `models`."""
    half = "f16" if executor.caps.f16 else "packed-f16"
    full_trace, half_trace = [await trace(subject, executor, cache_type) for cache_type in ("f32", "f16")]
    result: dict[str, Any] = {"name": subject.header.name, "half": half, "tokens": len(subject.ids)}
    result |= agreement(full_trace[-1][1], half_trace[-1][1])
    errors = [(label, relative_error(a, b)) for (label, a), (_, b) in zip(full_trace, half_trace, strict=True)]
    result["op_errors"] = [{"op": label, "error": error} for label, error in errors]
    result["first_parting"] = next((label for label, error in errors if error is None or error > PARTING), None)
    logits = full_trace[-1][1]
    result["numpy_kl"] = None
    if subject.with_numpy:
        result["numpy_kl"] = agreement((await trace(subject, NumpyExecutor(), "f32"))[-1][1], logits)["kl"]
    result["ops_used"] = ops_used(subject.header)
    result["costs"] = [await cost(subject, executor, precision, logits) for precision in ("f32", "auto")]
    divergences = [result["kl"], *(entry["decode_kl"] for entry in result["costs"])]
    if subject.with_numpy:
        divergences.append(result["numpy_kl"])
    result["status"] = "pass" if all(kl is not None and kl < MAX_MEAN_KL for kl in divergences) else "fail"
    return result


async def trace(subject: Subject, executor: Executor, cache_type: str) -> list[tuple[str, Array]]:
    """Every dispatch's result for one batch, in order; the last is the logits."""
    score = build_decoder(subject.header, CONTEXT, cache_type, TOKENS, TOKENS).entries["score"]
    (graph,) = score.parts
    if executor.caps.language != "numpy":
        graph.nodes = fuse(graph.nodes)
    kept = keep_scratch(graph.nodes)
    program = compile_program({"score": replace(score, deferred=False)}, executor.caps, fused=False)
    await executor.load(program, subject.source)
    rows = [Row(token, position, position) for position, token in enumerate(subject.ids)]
    executor.write(program.ports["batch"], 0, np.array(rows, np.int32).tobytes())
    executor.submit("score", len(rows))
    reads = [executor.read(program.ports[tensor.name], 0, tensor.nbytes) for _, tensor in kept]
    results = []
    for (label, tensor), data in zip(kept, reads, strict=True):
        array = decode_state(await data, tensor.dtype).reshape(tensor.shape).astype(np.float32)
        results.append((label, array[..., : len(rows), :]))  # tokens are the last axis but one, in a cache too
    return results


def keep_scratch(nodes: list[Node]) -> list[tuple[str, Tensor]]:
    """Turns every activation into state that the host can read. Returns all that the nodes write, labelled."""
    states: dict[Tensor, Tensor] = {}
    kept = []
    for node in nodes:
        named = (value.tensor.name for value in node.operands.values() if len(value.tensor.shape) > 1)
        about = next((name for name in named if name not in ("scratch", "batch")), "")
        for name, value in node.outputs.items():
            if value.tensor.role == "scratch":
                states[value.tensor] = replace(value.tensor, name=f"trace{len(states)}", role="state")
            kept.append((f"{node.op}({about}).{name}", states.get(value.tensor, value.tensor)))
        for operands in node.inputs, node.outputs:
            operands.update({name: replace(v, tensor=states.get(v.tensor, v.tensor)) for name, v in operands.items()})
    return kept


def relative_error(reference: Array, other: Array) -> float | None:
    """None stands for a result that is not finite."""
    error = float(np.abs(other - reference).max() / max(np.abs(reference).max(), 1e-30))
    return error if np.isfinite(error) else None


def agreement(reference: Array, other: Array) -> dict[str, float | None]:
    if not (np.isfinite(reference).all() and np.isfinite(other).all()):
        return {"kl": None, "top1": None}
    p, q = (rows - np.logaddexp.reduce(rows, 1, np.float64, keepdims=True) for rows in (reference, other))
    kl = max(0.0, float((np.exp(p) * (p - q)).sum(axis=1).mean()))
    return {"kl": kl, "top1": float(np.mean(p.argmax(axis=1) == q.argmax(axis=1)))}


def ops_used(header: Header) -> list[str]:
    """The ops that the model is dispatched as, and those that run only inside a fused one."""
    entries = build_decoder(header, CONTEXT, "f16", TOKENS, TOKENS).entries.values()
    graphs = [part for entry in entries for part in entry.parts]
    written = {node.op for graph in graphs for node in graph.nodes}
    dispatched = {node.op.replace("project", "matmul") for graph in graphs for node in fuse(graph.nodes)}
    return sorted(dispatched) + sorted(f"{op} (fused)" for op in written - dispatched)


async def cost(subject: Subject, executor: Executor, precision: str, logits: Array) -> dict[str, Any]:
    """Runs the model as users do. The trace met only the prefill kernels, so those for decode are checked here."""
    engine = await start_engine(
        subject.header, subject.source, executor, LoadOptions(context=CONTEXT, precision=precision)
    )
    assert isinstance(engine, Engine)  # `build_decoder` has refused any encoder
    rows = [np.frombuffer(row, np.float32) async for row in engine.logits(subject.ids[:DECODE_STEPS], True)]
    rates = await engine.measure(TOKENS, DECODE_STEPS, depth=0, runs=3)
    return {
        "precision": engine.info.precision,
        "decode_kl": agreement(logits[: len(rows)], np.stack(rows))["kl"],
        "context": CONTEXT,
        "device_bytes": engine.info.device_bytes,
        "prefill_tps": rates["prefill_tps"]["median"],
        "decode_tps": rates["decode_tps"]["median"],
    }

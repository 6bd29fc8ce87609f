"""Checks a GPU's kernels against the C core the first time that a driver meets a model, and finds some that pass."""

import math
import warnings
import zlib
from array import array
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, cast

from webgguf.compiler import DEEP_POSITION
from webgguf.compiler.spot_check import ROWS, Operand, SpotCheck, random_rows
from webgguf.engine.encoder import pack
from webgguf.engine.kept import keep, recall
from webgguf.engine.layout import Machine, context_of, graphs_for
from webgguf.engine.options import LoadOptions
from webgguf.engine.protocol import Text
from webgguf.engine.tuning import tuned
from webgguf.errors import DeviceError, DeviceLostError, OutOfMemoryError
from webgguf.gguf.header import Header
from webgguf.gguf.source import BytesSource
from webgguf.graph.entry import Entry
from webgguf.program import Caps, Executor, GpuExecutor, Program
from webgguf.step import Row, Sampling

CHECKED_ENTRIES = ("prefill", "prefill_logits", "decode", "forward_many", "encode", "pool")
PROMPT_ROWS = 70  # more than one tile of queries
TEXT_ROWS, POOLED_TEXTS = ROWS - 3, 5
TOLERANCE = 0.05  # of a result's length. Each side may round activations to bytes, which costs up to 0.01


class Fallback(NamedTuple):
    caps: Caps
    lacks: str  # what it goes without, for the user


class Submit(NamedTuple):
    entry: str
    variant: str  # of it, on the GPU
    rows: int
    ports: dict[str, bytes]


async def trusted_caps(
    header: Header,
    gpu: Executor,
    machine: Machine,
    options: LoadOptions,
    end_ids: tuple[int, ...],
    open_host: Callable[[], Awaitable[Executor]],
) -> Caps | None:
    """The GPU's caps, less whatever it gets wrong, with a warning; or None if even its plainest kernels are wrong."""
    fallbacks = [*_fallbacks(tuned(machine.device, machine.speed, options.precision), options)]
    name = _verdict_name(header, gpu, fallbacks[0].caps, options)
    verdicts = {b"%d" % index: each for index, each in enumerate(fallbacks)}
    if not (trusted := verdicts.get(await recall(name) or b"")):
        with closing(await open_host()) as host:
            for verdict, fallback in verdicts.items():
                try:
                    right = await _passes(header, gpu, host, machine._replace(device=fallback.caps), options, end_ids)
                except OutOfMemoryError:  # if the model does not fit either, its load says what to change
                    warnings.warn(f"there is too little memory to check {machine.device.adapter}", stacklevel=1)
                    return machine.device
                if right:
                    trusted = fallback
                    await keep(name, verdict)
                    break
    if trusted and trusted.lacks:
        problem = f"{machine.device.adapter} gave wrong answers in a check of its kernels"
        warnings.warn(f"{problem}, so it runs without {trusted.lacks}, which is slower", stacklevel=1)
    return trusted.caps if trusted else None


def _fallbacks(caps: Caps, options: LoadOptions) -> Iterator[Fallback]:
    """Each is plainer than the last."""
    yield Fallback(caps, "")
    steps: dict[str, Callable[[Caps], Caps]] = {
        "matrix units": lambda caps: replace(caps, matrix_side=0),
        "packed dot products": lambda caps: replace(caps, packed_dot=False),
        "subgroups": lambda caps: replace(caps, subgroup_min=0),
        "shader-f16": lambda caps: replace(caps, f16=options.precision == "f16"),
        "shared memory in its products": lambda caps: replace(caps, software=True),
    }
    lacks = []
    for feature, without in steps.items():
        if without(caps) != caps:
            caps = without(caps)
            lacks.append(feature)
            yield Fallback(caps, " or ".join(lacks))


def _verdict_name(header: Header, gpu: Executor, caps: Caps, options: LoadOptions) -> str:
    """Models of one shape and mix of formats share their kernels, and so their verdict."""
    tensors = sorted({(tensor.type_name, tuple(tensor.shape)) for tensor in header.tensors.values()})
    device = replace(caps, reason=""), cast(GpuExecutor, gpu).details()["driver"]
    model = header.architecture, tensors, options.precision, options.kv_type, options.parallel
    return f"{zlib.crc32(repr((device, model)).encode()):08x}.verdict"


async def _passes(
    header: Header, gpu: Executor, host: Executor, machine: Machine, options: LoadOptions, end_ids: tuple[int, ...]
) -> bool:
    graphs = graphs_for(header, machine, options, end_ids)
    entries = {name: entry for name, entry in graphs.entries.items() if name in CHECKED_ENTRIES}
    check = SpotCheck(entries, graphs.state)
    on_gpu, on_host, source = (
        check.gpu_program(machine.device),
        check.core_program(host.caps),
        BytesSource(bytes(check.file)),
    )
    submits = [*_submits(on_gpu, entries, context_of(header, options))]
    if 0 < host.caps.max_total_bytes < sum(buffer.size for buffer in on_host.buffers):
        raise OutOfMemoryError("one layer's cache is more than the C core can hold")
    await host.load(on_host, source)
    expected = await _run(check, host, on_host, submits, narrow=True)
    try:
        await gpu.load(on_gpu, source)
        found = await _run(check, gpu, on_gpu, submits, narrow=False)
    except (DeviceLostError, OutOfMemoryError):
        raise
    except DeviceError:  # such as a kernel that the driver cannot compile
        return False
    return all(_agree(*pair) for pair in zip(expected, found, strict=True))


def _submits(program: Program, entries: dict[str, Entry], context: int) -> Iterator[Submit]:
    """Every variant of every entry. Steps follow the prompt, so they attend to what it cached."""
    prompt = min(PROMPT_ROWS, context - 1)
    for entry, declared in entries.items():
        variants = {each.name: (each.max_rows, each.min_position) for each in program.variants[entry]}
        for name, (rows, min_position) in (variants | {entry: (declared.rows, 0)}).items():
            if entry == "encode":
                texts = _texts(min(rows, PROMPT_ROWS))
                yield Submit(entry, name, min(rows, PROMPT_ROWS), pack(texts, "mean"))
            elif entry == "pool":  # its input has only as many rows as it has
                spans = array("i", [row for end in range(POOLED_TEXTS) for row in (0, end + 1)])
                yield Submit(entry, name, POOLED_TEXTS, {"pooled_rows": spans.tobytes()})
            elif declared.kind == "prompt":
                yield _of_rows(entry, name, [Row(i % ROWS, i, i) for i in range(min(rows, prompt))])
            else:
                position = min(DEEP_POSITION if min_position else prompt, context - 1)
                yield _of_rows(entry, name, [Row(i % ROWS, position, i * context + position) for i in range(rows)])


def _of_rows(entry: str, variant: str, rows: list[Row]) -> Submit:
    batch = array("i", [field for row in rows for field in row]).tobytes()
    return Submit(entry, variant, len(rows), {"batch": batch, "settings": Sampling().pack()})


def _texts(rows: int) -> list[Text]:
    """Their ids and positions are among the rows of a table that the check fills."""
    lengths = [min(TEXT_ROWS, rows - first) for first in range(0, rows, TEXT_ROWS)]
    return [Text([*range(length)], length // 2) for length in lengths]


async def _run(
    check: SpotCheck, executor: Executor, program: Program, submits: list[Submit], narrow: bool
) -> list["array[float]"]:
    reads = []
    for entry, variant, rows, ports in submits:
        for port in ports.keys() & program.ports.keys():
            executor.write(program.ports[port], 0, ports[port])
        for operand in check.inputs[entry]:
            executor.write(program.ports[operand.port], 0, random_rows(operand, rows, narrow))
        executor.submit(entry if narrow else variant, rows)
        for operand in check.outputs[entry]:
            size = 4 * rows * operand.row_width(narrow)
            reads.append((operand, executor.read(program.ports[operand.port], 0, size)))
    return [_kept_columns(operand, await read, narrow) for operand, read in reads]


def _kept_columns(operand: Operand, data: bytes, narrow: bool) -> "array[float]":
    run = 4 * operand.row_width(narrow) // operand.runs
    kept = b"".join(data[start : start + 4 * operand.kept] for start in range(0, len(data), run))
    return array("i" if operand.dtype == "i32" else "f", kept)


def _agree(expected: "array[float]", found: "array[float]") -> bool:
    if expected.typecode == "i":
        return expected == found
    return math.dist(expected, found) <= TOLERANCE * math.hypot(*expected)

"""Checks a GPU's kernels against the C core the first time that a driver meets a model, and finds some that pass."""

import asyncio
import math
import warnings
import zlib
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple, Protocol, Self, TypeVar, cast, runtime_checkable

from webgguf.chores import aside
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
from webgguf.models.entries import Graphs
from webgguf.program import Caps, Executor, GpuExecutor, Program
from webgguf.step import PATCH_PORTS, Row, Sampling, packed

CHECKED_ENTRIES = ("prefill", "prefill_logits", "decode", "forward_many", "verify", "encode", "pool")
PROMPT_ROWS = 70  # more than one tile of queries
TEXT_ROWS, POOLED_TEXTS = ROWS - 3, 5
TOLERANCE = 0.05  # of a result's length. Each side may round activations to bytes, which costs up to 0.01
SKIPPED_BYTES = 1 << 17  # that take about as long to copy as one more read takes

T = TypeVar("T")


@runtime_checkable
class Shareable(Protocol):
    def sibling(self) -> AbstractContextManager[Executor]:
        """An executor for another Program, on the same device."""


class Subject(NamedTuple):
    """A model or a vision tower."""

    header: Header
    graphs: Callable[[Machine], Graphs]
    context: int

    @classmethod
    def model(cls, header: Header, options: LoadOptions, end_ids: tuple[int, ...]) -> Self:
        return cls(header, lambda machine: graphs_for(header, machine, options, end_ids), context_of(header, options))


class Fallback(NamedTuple):
    caps: Caps
    lacks: str  # what it goes without, for the user


class Submit(NamedTuple):
    entry: str
    variant: str  # of it, on the GPU
    rows: int
    ports: tuple[tuple[str, bytes], ...]


class Result(NamedTuple):
    dtype: str
    data: bytes


def failure_of(caps: Caps) -> str:
    return f"{caps.adapter} gave wrong answers in a check of even its plainest kernels"


async def trusted_caps(
    subject: Subject,
    gpu: Executor,
    machine: Machine,
    options: LoadOptions,
    open_host: Callable[[], Awaitable[Executor]],
    meanwhile: Callable[[], Awaitable[None]] | None = None,
) -> Caps | None:
    """The GPU's caps, less whatever it gets wrong, with a warning; or None if even its plainest kernels are wrong.

    If there is a check to run, and the device can hold two Programs, `meanwhile` has the use of `gpu` beside it.
    """
    fallbacks = [*_fallbacks(tuned(machine.device, machine.speed, options.precision), options)]
    name = _verdict_name(subject.header, gpu, fallbacks[0].caps, options)
    verdicts = {b"%d" % index: each for index, each in enumerate(fallbacks)}
    if not (trusted := verdicts.get(await recall(name) or b"")):
        async with AsyncExitStack() as stack:
            host = stack.enter_context(closing(await open_host()))
            if meanwhile and isinstance(gpu, Shareable):
                await stack.enter_async_context(_running(meanwhile()))
                gpu = stack.enter_context(gpu.sibling())
            for verdict, fallback in verdicts.items():
                try:
                    right = await _passes(subject, gpu, host, machine._replace(device=fallback.caps))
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


@asynccontextmanager
async def _running(work: Awaitable[T]) -> AsyncIterator["asyncio.Future[T]"]:
    """It starts at the body's first wait, and has ended when the block has."""
    task = asyncio.ensure_future(work)
    try:
        yield task
        await task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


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
    model = header.architecture, tensors, options.precision, options.kv_type, options.parallel, options.draft == "off"
    return f"{zlib.crc32(repr((device, model)).encode()):08x}.verdict"


async def _passes(subject: Subject, gpu: Executor, host: Executor, machine: Machine) -> bool:
    graphs = subject.graphs(machine)
    entries = {name: entry for name, entry in graphs.entries.items() if name in CHECKED_ENTRIES}
    check = SpotCheck(entries, graphs.state)
    on_gpu, on_host = check.gpu_program(machine.device), check.core_program(host.caps)
    submits = [*_submits(on_gpu, entries, subject.context)]
    if 0 < host.caps.max_total_bytes < sum(buffer.size for buffer in on_host.buffers):
        raise OutOfMemoryError("one layer's cache is more than the C core can hold")
    async with _running(_run(check, host, on_host, submits, narrow=True)) as expected:  # while the kernels compile
        try:
            found = await _run(check, gpu, on_gpu, submits, narrow=False)
        except (DeviceLostError, OutOfMemoryError):
            raise
        except DeviceError:  # such as a kernel that the driver cannot compile
            return False
    results: dict[Result, set[Result]] = {}  # variants repeat many
    for right, given in zip(expected.result(), found, strict=True):
        results.setdefault(right, set()).add(given)
    return await aside(lambda: all(starmap(_agree, results.items())))  # the model's weights may be streaming in


def _submits(program: Program, entries: dict[str, Entry], context: int) -> Iterator[Submit]:
    """Every variant of every entry. Steps follow the prompt, so they attend to what it cached."""
    prompt = min(PROMPT_ROWS, context - 1)
    for entry, declared in entries.items():
        variants = {each.name: (each.max_rows, each.min_position) for each in program.variants[entry]}
        for name, (rows, min_position) in (variants | {entry: (declared.rows, 0)}).items():
            if entry == "encode":
                count = min(rows, PROMPT_ROWS)
                places = dict.fromkeys(PATCH_PORTS, packed(Row(0, i % ROWS, 0) for i in range(count)))
                yield Submit(entry, name, count, tuple((pack(_texts(count), "mean") | places).items()))
            elif entry == "pool":  # its input has only as many rows as it has
                spans = array("i", [row for end in range(POOLED_TEXTS) for row in (0, end + 1)])
                yield Submit(entry, name, POOLED_TEXTS, (("pooled_rows", spans.tobytes()),))
            elif declared.kind == "prompt":
                yield _of_rows(entry, name, [Row(i % ROWS, i, i) for i in range(min(rows, prompt))])
            elif entry == "verify":  # its rows are a run of one sequence
                first = max(0, min(DEEP_POSITION if min_position else prompt, context - rows))
                yield _of_rows(entry, name, [Row(i % ROWS, i, i) for i in range(first, min(first + rows, context))])
            else:
                position = min(DEEP_POSITION if min_position else prompt, context - 1)
                yield _of_rows(entry, name, [Row(i % ROWS, position, i * context + position) for i in range(rows)])


def _of_rows(entry: str, variant: str, rows: list[Row]) -> Submit:
    return Submit(entry, variant, len(rows), (("batch", packed(rows)), ("settings", Sampling().pack())))


def _texts(rows: int) -> list[Text]:
    """Their ids and positions are among the rows of a table that the check fills."""
    lengths = [min(TEXT_ROWS, rows - first) for first in range(0, rows, TEXT_ROWS)]
    return [Text([*range(length)], length // 2) for length in lengths]


async def _run(
    check: SpotCheck, executor: Executor, program: Program, submits: list[Submit], narrow: bool
) -> list[Result]:
    """The C core has no variants, so it does not repeat a submit that differs from an earlier one in nothing else."""
    await executor.load(program, BytesSource(bytes(check.file)))
    results: dict[Submit, list[Result]] = {}
    seeded: dict[Operand, int] = {}  # rows
    submits = [submit._replace(variant=submit.entry) for submit in submits] if narrow else submits
    for submit in dict.fromkeys(submits):
        entry, variant, rows, ports = submit
        for port, data in ports:
            if port in program.ports:
                executor.write(program.ports[port], 0, data)
        for operand in check.inputs[entry]:
            if seeded.get(operand, 0) < rows or operand.op == "sample":  # which changes its input
                executor.write(program.ports[operand.port], 0, random_rows(operand, rows, narrow))
                seeded[operand] = rows
        executor.submit(variant, rows)
        reads = [
            (operand, [executor.read(program.ports[operand.port], *span) for span in _spans(operand, rows, narrow)])
            for operand in check.outputs[entry]
        ]
        results[submit] = [_kept_columns(each, [await part for part in parts], narrow) for each, parts in reads]
    return [result for submit in submits for result in results[submit]]


def _spans(operand: Operand, rows: int, narrow: bool) -> list[tuple[int, int]]:
    """The offsets and sizes to read. Most of a row of logits is not compared, and not worth the copy."""
    run = 4 * operand.row_width(narrow) // operand.runs
    if run - 4 * operand.kept < SKIPPED_BYTES:
        return [(0, rows * operand.runs * run)]
    return [(index * run, 4 * operand.kept) for index in range(rows * operand.runs)]


def _kept_columns(operand: Operand, parts: list[bytes], narrow: bool) -> Result:
    run = 4 * operand.row_width(narrow) // operand.runs
    kept = b"".join(part[start : start + 4 * operand.kept] for part in parts for start in range(0, len(part), run))
    return Result(operand.dtype, kept)


def _agree(expected: Result, found: set[Result]) -> bool:
    if expected.dtype == "i32":
        return found == {expected}
    right = tuple(array("f", expected.data))
    limit = TOLERANCE * math.hypot(*right)
    return all(math.dist(right, array("f", each.data)) <= limit for each in found)

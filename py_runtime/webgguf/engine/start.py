"""From a file's header and an executor to a running engine."""

from collections.abc import Callable
from functools import partial

from webgguf.compiler import compile_program
from webgguf.engine.fit import check_fit
from webgguf.engine.generation import Engine, Limits
from webgguf.engine.protocol import Info
from webgguf.engine.tuning import gpu_speed, prefill_rows, split_prefill, tuned
from webgguf.errors import DeviceError, FormatError
from webgguf.gguf.header import Header
from webgguf.gguf.source import Source
from webgguf.models import build_entries, check_model
from webgguf.program import Caps, Executor
from webgguf.text.vocabulary import Vocabulary

DEFAULT_CONTEXT = 4096
SCORE_ROWS = 32


def trained_context(header: Header) -> int | None:
    length = header.get(f"{header.architecture}.context_length", int, 0)
    return length if length > 0 else None


def cache_precision(caps: Caps, precision: str) -> str:
    if precision == "f16" and not caps.f16:
        raise DeviceError(f"precision f16 needs the shader-f16 feature, which {caps.adapter} lacks; use auto or f32")
    if precision == "f32" or (precision == "auto" and caps.language == "numpy"):
        return "f32"
    return "f16" if caps.f16 else "packed-f16"


async def start_engine(
    header: Header,
    source: Source,
    executor: Executor,
    context: int | None = None,
    precision: str = "auto",
    progress: Callable[[str, int, int], None] | None = None,
) -> Engine:
    """Takes over the executor, and closes it if the model cannot start."""
    try:
        caps = executor.caps
        context = context or min(DEFAULT_CONTEXT, trained_context(header) or DEFAULT_CONTEXT)
        precision = cache_precision(caps, precision)
        check_model(header)
        tokens = Vocabulary(header)
        end_ids, vocabulary = tokens.end_ids, header.tensors["token_embd.weight"].shape[0]
        if len(tokens.tokens) != vocabulary:
            raise FormatError(f"{header.name} has {len(tokens.tokens):,} tokens but {vocabulary:,} rows in token_embd")
        speed = await gpu_speed(executor)
        rows = prefill_rows(caps, speed, context)
        cache_type = precision.removeprefix("packed-")
        graphs, rewind = build_entries(header, context, cache_type, rows, SCORE_ROWS, tuple(sorted(end_ids)))
        program = compile_program(graphs, tuned(caps, speed, precision))
        prefill = split_prefill(program, header, speed, rows, context) if caps.language == "wgsl" else ["prefill"]
        limits = Limits(rows, SCORE_ROWS, end_ids, rewind, tuple(prefill))
        check_fit(header.name, program, caps, context)
        program.deferred = ["score"]
        await executor.load(program, source, partial(progress, "Loading weights") if progress else None)
    except BaseException:
        executor.close()
        raise
    device_bytes = sum(buffer.size for buffer in program.buffers)
    dispatches = len(program.entries["decode"])
    info = Info(caps.backend, caps.adapter, precision, context, vocabulary, device_bytes, dispatches, caps.reason)
    return Engine(executor, program, info, limits)

"""From a file's header and an executor to a running engine."""

import sys
import warnings
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from webgguf.engine import layout as layouts
from webgguf.engine.generation import Engine
from webgguf.engine.layout import GpuLayers, Layout, Machine, Settings, default_context, lay_out
from webgguf.engine.offload import Offloaded
from webgguf.engine.plan import Memory, Planner
from webgguf.engine.protocol import Info
from webgguf.engine.slots import Limits, Slots
from webgguf.engine.tuning import gpu_speed
from webgguf.errors import DeviceError, Error, FormatError
from webgguf.gguf.header import Header
from webgguf.gguf.source import Source
from webgguf.grammar import Grammars
from webgguf.models import layer_count
from webgguf.program import Caps, Executor
from webgguf.tokenizer.vocabulary import Vocabulary


async def start_engine(
    header: Header,
    source: Source,
    executor: Executor,
    context: int | None = None,
    precision: str = "auto",
    progress: Callable[[str, int, int], None] | None = None,
    *,
    kv_type: str = "auto",
    gpu_layers: GpuLayers = None,
    parallel: int = 1,
    open_host: Callable[[], Awaitable[Executor]] | None = None,
    memory: Memory | None = None,
) -> Engine:
    """Takes over the executor, and closes it if the model cannot start. `open_host` opens the C core, for offload."""
    opened = [executor]
    try:
        caps, layers = executor.caps, layer_count(header)
        tokens = Vocabulary(header)
        end_ids, vocabulary = tokens.end_ids, header.tensors["token_embd.weight"].shape[0]
        if len(tokens.tokens) != vocabulary:
            raise FormatError(f"{header.name} has {len(tokens.tokens):,} tokens but {vocabulary:,} rows in token_embd")
        if caps.language != "wgsl" and gpu_layers not in (None, 0, "auto") and not caps.reason:
            raise Error(f"gpu_layers needs a GPU back end, not {caps.backend}")
        if caps.language == "wgsl" and open_host and gpu_layers is not None:
            opened.append(await open_host())
        machine = Machine(caps, await gpu_speed(executor), opened[1].caps if opened[1:] else None)
        planner = Planner(header, machine, memory)
        settings = Settings(context or default_context(header), precision, kv_type, sequences=parallel)
        if machine.host:
            settings = replace(settings, gpu_layers=_gpu_layers(planner, settings, gpu_layers))

        layout = lay_out(header, machine, settings, tuple(sorted(end_ids)))
        _check_fit(planner, settings, layout)
        if layout.front:
            executor = Offloaded(executor, opened[1], layout)
        elif machine.host:
            gpu, host = opened
            executor, unused = (host, gpu) if layout.on_host else (gpu, host)
            opened.remove(unused)
            unused.close()
        try:
            await executor.load(layout.program, source, partial(progress, "Loading weights") if progress else None)
        except DeviceError as error:
            if "out of memory" not in str(error) or layout.on_host or caps.language != "wgsl":
                raise
            raise DeviceError(f"{error}; a q8_0 cache, or fewer than {layers} layers on the GPU, take less") from error
    except BaseException:
        for each in opened:
            each.close()
        raise
    limits = Limits(layout.prefill_rows, layouts.SCORE_ROWS, end_ids, layout.rewind, layout.prefill)
    on_gpu = min(layers, settings.gpu_layers or layers) * (executor.caps.language == "wgsl")
    slots = Slots(executor, layout.program, _info(executor.caps, layout, settings, vocabulary, on_gpu), limits)
    return Engine(slots, _grammars(header).matcher)


def _grammars(header: Header) -> Grammars:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import open_masker

        return Grammars(header, open_masker)
    return Grammars(header)


def _gpu_layers(planner: Planner, settings: Settings, wanted: GpuLayers) -> int | None:
    if wanted != "auto":
        return wanted
    return planner.gpu_layers(settings) if planner.memory and not planner.memory.unified else None


def _check_fit(planner: Planner, settings: Settings, layout: Layout) -> None:
    """Past a hard limit is an error. Past the memory is a warning, as the system may still find room."""
    for judge in Planner(planner.header, planner.machine, None), planner:
        if not judge.holds(needs := judge.needs_of(layout)):
            if judge.memory is None:
                raise DeviceError(judge.explain(settings, needs))
            warnings.warn(judge.explain(settings, needs), stacklevel=1)


def _info(caps: Caps, layout: Layout, settings: Settings, vocabulary: int, gpu_layers: int) -> Info:
    size, dispatches = sum(buffer.size for buffer in layout.program.buffers), len(layout.program.entries["decode"])
    sizes = settings.context, vocabulary, size, dispatches
    return Info(caps.backend, caps.adapter, layout.cache, *sizes, caps.reason, gpu_layers, settings.sequences)

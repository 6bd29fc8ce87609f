"""From a file's header and an executor to a running engine."""

import sys
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from webgguf.compiler.cut import Stage
from webgguf.engine import layout as layouts
from webgguf.engine.adapters import Stack
from webgguf.engine.encoder import Encoder
from webgguf.engine.gpu_check import Subject, failure_of, trusted_caps
from webgguf.engine.kept_layout import layout_for
from webgguf.engine.layout import Layout, Machine
from webgguf.engine.offload import Offloaded
from webgguf.engine.options import GpuLayers, LoadOptions
from webgguf.engine.plan import Memory, Planner
from webgguf.engine.prompt_cache import Disk, open_prompt_cache
from webgguf.engine.protocol import Info
from webgguf.engine.scheduler import Engine
from webgguf.engine.slots import Limits, Slots
from webgguf.engine.tuning import encoder_rows, gpu_speed, tuned
from webgguf.errors import DeviceError, Error, FormatError, OutOfMemoryError
from webgguf.gguf.header import Header
from webgguf.gguf.source import Source
from webgguf.grammar import Grammars
from webgguf.models import layer_count
from webgguf.models.encoders import ROWS_A_TEXT, head_of, is_encoder, output_width
from webgguf.program import Caps, Executor
from webgguf.progress import StageProgress
from webgguf.tokenizer.tokenizer import Tokenizer
from webgguf.tokenizer.vocabulary import Vocabulary


async def start_engine(
    header: Header,
    source: Source,
    executor: Executor,
    options: LoadOptions,
    progress: StageProgress | None = None,
    *,
    open_host: Callable[[], Awaitable[Executor]] | None = None,
    memory: Memory | None = None,
    tokenizer: Tokenizer | None = None,
    check_gpu: bool = True,
    disk: Disk | None = None,
    stack: Stack | None = None,
) -> Engine | Encoder:
    """Takes over the executor, and closes it if the model cannot start.

    `open_host` opens the C core, for offload and to check a GPU against. `disk` stands for `options.prompt_cache`,
    and `stack` for `options.lora`.
    """
    opened, stack = [executor], stack or Stack()
    header = stack.added_to(header)
    try:
        caps, layers = executor.caps, layer_count(header)
        tokens = tokenizer._vocabulary if tokenizer else Vocabulary(header)
        end_ids, vocabulary = tokens.end_ids, header.tensors["token_embd.weight"].shape[0]
        if len(tokens.tokens) != vocabulary:
            raise FormatError(f"{header.name} has {len(tokens.tokens):,} tokens but {vocabulary:,} rows in token_embd")
        if not caps.gpu and options.gpu_layers not in (None, 0, "auto") and not caps.reason:
            raise Error(f"gpu_layers needs a GPU back end, not {caps.backend}")
        machine, ends = Machine(caps, await gpu_speed(executor)), tuple(sorted(end_ids))
        report = partial(progress, "Loading weights") if progress else None
        loaded: Layout | None = None

        async def load_on_trust() -> None:
            """Nearly every GPU passes its check. If this fails, the load that follows the verdict says why."""
            nonlocal loaded
            layout = await layout_for(header, machine, options, ends)
            planner = Planner(header, machine, memory)
            if planner.holds(planner.needs_of(layout)):
                with suppress(DeviceError):
                    await stack.load(executor, layout.program, source, report)
                    loaded = layout

        if check_gpu and caps.gpu and not caps.software and open_host and options.gpu_layers != 0:
            meanwhile = load_on_trust if options.gpu_layers is None else None
            subject = Subject.model(header, options, ends)
            trusted = await trusted_caps(subject, executor, machine, options, open_host, meanwhile)
            if trusted != tuned(caps, machine.speed, options.precision):
                loaded = None
            if trusted:
                machine = machine._replace(device=trusted)
            else:
                options = _without_the_gpu(caps, options)
        if caps.gpu and open_host and options.gpu_layers is not None:
            opened.append(await open_host())
            machine = machine._replace(host=opened[1].caps)
        planner = Planner(header, machine, memory)
        gpu_layers = _gpu_layers(planner, options) if machine.host else None
        options = replace(options, gpu_layers=gpu_layers)

        layout = loaded or await layout_for(header, machine, options, ends)
        _check_fit(planner, options, layout)
        if layout.front:
            executor = Offloaded(executor, opened[1], layout, stack)
        elif machine.host:
            gpu, host = opened
            executor, unused = (host, gpu) if layout.on_host else (gpu, host)
            opened.remove(unused)
            unused.close()
        try:
            if layout.front:
                await executor.load(layout.program, source, report)
            elif not loaded:
                await stack.load(executor, layout.program, source, report)
        except OutOfMemoryError as error:
            if not executor.caps.gpu:
                raise
            advice = f"a q8_0 cache, or fewer than {layers} layers on the GPU, take less"
            raise OutOfMemoryError(f"{error}; {advice}") from error
    except BaseException:
        for each in opened:
            each.close()
        raise
    on_gpu = min(layers, gpu_layers if isinstance(gpu_layers, int) else layers) if executor.caps.gpu else 0
    info = replace(_info(executor.caps, layout, options, vocabulary, on_gpu), loras=[*stack.columns])
    if is_encoder(header):
        (task, pooling), rows = head_of(header), encoder_rows(executor.caps, machine.speed)
        info = replace(info, precision="f32", task=task, dimensions=output_width(header))
        return Encoder(executor, layout.program, info, pooling, rows, rows // ROWS_A_TEXT)
    limits = Limits(
        layout.prefill_rows, layouts.SCORE_ROWS, end_ids, layout.rewind, layout.run_alignment, layout.image_rows
    )
    slots = Slots(executor, layout.program, info, limits)
    prompts = open_prompt_cache(slots, header, machine.speed, options.precision, disk)
    return Engine(slots, _grammars(header, tokenizer).matcher, prompts, stack)


def _grammars(header: Header, tokenizer: Tokenizer | None) -> Grammars:
    if sys.platform == "emscripten":
        from webgguf.backends.browser import open_masker

        return Grammars(header, tokenizer, open_masker)
    return Grammars(header, tokenizer)


def _without_the_gpu(caps: Caps, options: LoadOptions) -> LoadOptions:
    problem = failure_of(caps)
    if not caps.reason:  # it was asked for by name
        raise DeviceError(f"{problem}; update its driver, or use the auto back end, which then takes the CPU")
    warnings.warn(f"{problem}, so the model runs on the CPU; a newer driver may help", stacklevel=1)
    return replace(options, gpu_layers=0)


def _gpu_layers(planner: Planner, options: LoadOptions) -> GpuLayers:
    if options.gpu_layers != "auto":
        return options.gpu_layers
    return planner.gpu_layers(options) if planner.memory and not planner.memory.unified else None


def _check_fit(planner: Planner, options: LoadOptions, layout: Layout) -> None:
    """Past a hard limit is an error. Past the memory is a warning, as the system may still find room."""
    for judge in Planner(planner.header, planner.machine, None), planner:
        if not judge.holds(needs := judge.needs_of(layout)):
            if judge.memory is None:
                raise OutOfMemoryError(judge.explain(options, needs))
            warnings.warn(judge.explain(options, needs), stacklevel=1)


def _info(caps: Caps, layout: Layout, options: LoadOptions, vocabulary: int, gpu_layers: int) -> Info:
    size = sum(buffer.size for buffer in layout.program.buffers)
    turns = layout.handovers["decode"].stages if layout.front else [Stage(False, "decode", [])]
    dispatches = sum(len(layout.program.entries.get(turn.entry, ())) for turn in turns if not turn.on_host)
    sizes = layout.context, vocabulary, size, dispatches
    return Info(caps.backend, caps.adapter, layout.cache, *sizes, caps.reason, gpu_layers, options.parallel)

"""What a model becomes on a device, or on a GPU and the C core together. Loading and planning both start here."""

from dataclasses import replace
from typing import NamedTuple

from webgguf.compiler import compile_program
from webgguf.compiler.cut import Handover, cut_at
from webgguf.compiler.cut_experts import cut_experts
from webgguf.engine.options import LoadOptions
from webgguf.engine.tuning import Speed, encoder_rows, prefill_rows, tokens_per_submit, tuned
from webgguf.errors import DeviceError, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.graph.entry import Entry
from webgguf.models import layer_count
from webgguf.models.drafting import Drafts
from webgguf.models.encoders import build_encoder, is_encoder
from webgguf.models.entries import Graphs, build_decoder
from webgguf.models.image_rows import image_rows_of
from webgguf.models.state import state_buffers
from webgguf.program import Caps, Program, Variant
from webgguf.step import TILE_ROWS, is_input

DEFAULT_CONTEXT = 4096
MAX_ENCODER_CONTEXT = 32768  # a text is one batch, and a dispatch has at most 65,535 rows
SCORE_ROWS = 32
PREFILL_DISPATCHES = 64  # in one submit at most, so that the device starts while the host records the rest


class Machine(NamedTuple):
    device: Caps
    speed: Speed = Speed()
    host: Caps | None = None  # the C core, which takes the layers that a GPU does not


class Layout(NamedTuple):
    program: Program
    front: Program | None  # the host's layers or experts, when the model is split
    handovers: dict[str, Handover]  # then for each of `program`'s entries
    on_host: bool  # `program` is the host's, and the GPU has nothing
    context: int
    cache: str  # as `Info.precision` names it
    prefill_rows: int  # or an encoder's largest batch
    run_alignment: int  # as in `Limits`
    rewind: int
    state: frozenset[str]  # the names of the model's caches and rings
    image_rows: int = 0


def trained_context(header: Header) -> int | None:
    length = header.get(f"{header.architecture}.context_length", int, 0)
    return length if length > 0 else None


def has_experts(header: Header) -> bool:
    return header.get(f"{header.architecture}.expert_count", int, 0) > 0


def context_of(header: Header, options: LoadOptions) -> int:
    """sentence-transformers may hold an encoder to fewer tokens than its positions allow."""
    usual = header.get(f"{header.architecture}.webgguf.max_tokens", int, 0)
    limits = DEFAULT_CONTEXT, trained_context(header) or 0, usual
    return options.context or min(limit for limit in limits if limit > 0)


def cache_form(caps: Caps, options: LoadOptions) -> str:
    if options.precision == "f16" and not caps.f16:
        raise DeviceError(f"precision f16 needs the shader-f16 feature, which {caps.adapter} lacks; use auto or f32")
    wanted = next(form for form in (options.kv_type, options.precision, caps.cache_type) if form != "auto")
    return "packed-f16" if wanted == "f16" and not caps.f16 else wanted


def graphs_for(header: Header, machine: Machine, options: LoadOptions, end_ids: tuple[int, ...]) -> Graphs:
    """With a host, its chunks of prefill suit both devices."""
    if is_encoder(header):
        return _encoder_for(header, machine, context_of(header, options))
    context, cache = context_of(header, options), cache_form(machine.device, options).removeprefix("packed-")
    cells = context * options.parallel
    rows = min(prefill_rows(caps, machine.speed, cells) for caps in (machine.device, machine.host) if caps)
    short_prompts = machine.device.gpu and not machine.device.software and not machine.host
    drafts: Drafts = (
        "none" if options.draft == "off" else "own" if options.draft == "auto" and not machine.host else "given"
    )
    image_rows = form.chunk_rows(rows, options.max_image_tokens) if (form := image_rows_of(header)) else 0
    sizes = context, cache, rows, SCORE_ROWS, end_ids, options.parallel
    return build_decoder(header, *sizes, short_prompts, drafts, image_rows)


def _encoder_for(header: Header, machine: Machine, context: int) -> Graphs:
    if machine.host:
        raise UnsupportedError(f"{header.name} is an encoder, so its layers go all on the GPU or all on the CPU")
    learned = "position_embd.weight" in header.tensors and trained_context(header)
    if context > (longest := min(learned or MAX_ENCODER_CONTEXT, MAX_ENCODER_CONTEXT)):
        raise UnsupportedError(f"{header.name} takes texts of up to {longest:,} tokens, not a context of {context:,}")
    rows = max(context + -context % TILE_ROWS, encoder_rows(machine.device, machine.speed))
    return Graphs(build_encoder(header, rows), 0, frozenset())


def lay_out(
    header: Header, machine: Machine, options: LoadOptions, end_ids: tuple[int, ...] = (), sizes_only: bool = False
) -> Layout:
    """The planner resolves `gpu_layers="auto"` first. With `sizes_only`, the Programs have no shaders."""
    caps, speed, host = machine
    front_layers, front_experts = 0, options.gpu_layers == "dense" and has_experts(header)
    if host and isinstance(options.gpu_layers, int):
        front_layers = max(0, layer_count(header) - options.gpu_layers)
        if options.gpu_layers == 0:
            alone = lay_out(header, Machine(host), replace(options, gpu_layers=None), end_ids, sizes_only)
            return alone._replace(on_host=True)

    cache, context = cache_form(caps, options), context_of(header, options)
    graphs = graphs_for(header, machine if front_layers or front_experts else Machine(caps, speed), options, end_ids)
    entries = graphs.entries
    rows = next(entry.rows for entry in entries.values() if entry.kind == "prompt")
    front: Program | None = None
    handovers: dict[str, Handover] = {}
    if (front_layers or front_experts) and host:
        front_entries, entries, handovers = cut_experts(entries) if front_experts else cut_at(entries, front_layers)
        front = compile_program(front_entries, host)
    program = compile_program(entries, tuned(caps, speed, options.precision), sizes_only=sizes_only)
    if front:
        handovers |= _for_variants(handovers, program)
        _add_inputs(program, front)
    else:
        program.state = state_buffers(graphs.listed, program)
    if caps.gpu:
        limit_submits(program, entries, header, speed, context)
    image_rows = entries["prefill_images"].rows if "prefill_images" in entries else 0
    alignment = TILE_ROWS if caps.gpu and not front else 0
    return Layout(
        program, front, handovers, False, context, cache, rows, alignment, graphs.rewind, graphs.state, image_rows
    )


def limit_submits(program: Program, entries: dict[str, Entry], header: Header, speed: Speed, context: int) -> None:
    """So that no submit of a prompt runs for long on a GPU. Nothing is queued ahead of drafts, so they are cut too."""
    tokens = tokens_per_submit(header, speed, context)
    for name, entry in entries.items():
        is_cut = entry.kind == "prompt" or name.startswith("verify")
        for each in [Variant(name, entry.rows), *program.variants[name]] if is_cut else ():
            in_time = int(len(program.entries[each.name]) * tokens / each.max_rows)
            program.submit_limits[each.name] = max(1, min(in_time, PREFILL_DISPATCHES))


def _for_variants(handovers: dict[str, Handover], back: Program) -> dict[str, Handover]:
    """All of the GPU's stages of an entry have the same variants, in the same order."""
    varied = {}
    for entry, handover in handovers.items():
        for index, variant in enumerate(back.variants[entry]):
            stages = [
                stage if stage.on_host else stage._replace(entry=back.variants[stage.entry][index].name)
                for stage in handover.stages
            ]
            varied[variant.name] = handover._replace(stages=stages)
    return varied


def _add_inputs(back: Program, front: Program) -> None:
    """The engine knows only the back's ports, so what only the front reads gets a buffer there too."""
    for name, index in front.ports.items():
        if is_input(name) and name not in back.ports:
            back.ports[name] = len(back.buffers)
            back.buffers.append(front.buffers[index])

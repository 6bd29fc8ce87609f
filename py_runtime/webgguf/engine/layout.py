"""What a model becomes on a device, or on a GPU and the C core together. Loading and planning both start here."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from webgguf.compiler import compile_program
from webgguf.compiler.cut import cut_at
from webgguf.engine.tuning import Speed, prefill_rows, split_prefill, tuned
from webgguf.errors import DeviceError
from webgguf.gguf.header import Header
from webgguf.graph.ir import Tensor
from webgguf.models import build_entries, layer_count
from webgguf.program import Caps, Program

DEFAULT_CONTEXT = 4096
MAX_CONTEXT = 1 << 21
MAX_PARALLEL = 64
SCORE_ROWS = 32

GpuLayers = int | Literal["auto"] | None


@dataclass(frozen=True)
class Settings:
    context: int
    precision: str = "auto"
    kv_type: str = "auto"
    gpu_layers: int | None = None  # the last ones, with the head; None is all
    sequences: int = 1


class Machine(NamedTuple):
    device: Caps
    speed: Speed = Speed(0, False)
    host: Caps | None = None  # the C core, which takes the layers that a GPU does not


class Layout(NamedTuple):
    program: Program
    front: Program | None  # the host's layers, when they are split
    handed: dict[str, list[Tensor]]
    on_host: bool  # `program` is the host's, and the GPU has nothing
    cache: str  # as `Info.precision` names it
    prefill_rows: int
    prefill: tuple[str, ...]  # the entries that make it up
    rewind: int
    state: frozenset[str]  # the names of the model's caches and rings


def trained_context(header: Header) -> int | None:
    length = header.get(f"{header.architecture}.context_length", int, 0)
    return length if length > 0 else None


def default_context(header: Header) -> int:
    return min(DEFAULT_CONTEXT, trained_context(header) or DEFAULT_CONTEXT)


def cache_form(caps: Caps, settings: Settings) -> str:
    if settings.precision == "f16" and not caps.f16:
        raise DeviceError(f"precision f16 needs the shader-f16 feature, which {caps.adapter} lacks; use auto or f32")
    wanted = settings.precision if settings.kv_type == "auto" else settings.kv_type
    wanted = wanted if wanted != "auto" else "f32" if caps.language == "numpy" else "f16"
    return "packed-f16" if wanted == "f16" and not caps.f16 else wanted


def lay_out(
    header: Header, machine: Machine, settings: Settings, end_ids: tuple[int, ...] = (), sizes_only: bool = False
) -> Layout:
    """With `sizes_only`, the Programs have their buffers and no shaders."""
    caps, speed, host = machine
    front_layers = 0 if settings.gpu_layers is None else max(0, layer_count(header) - settings.gpu_layers)
    if front_layers and host and not settings.gpu_layers:
        alone = lay_out(header, Machine(host), replace(settings, gpu_layers=None), end_ids, sizes_only)
        return alone._replace(on_host=True)

    cache, context = cache_form(caps, settings), settings.context
    rows = prefill_rows(caps, speed, context)
    rows = min(rows, prefill_rows(host, speed, context)) if front_layers and host else rows
    graphs, rewind, state = build_entries(
        header, context, cache.removeprefix("packed-"), rows, SCORE_ROWS, end_ids, settings.sequences
    )
    front: Program | None = None
    handed: dict[str, list[Tensor]] = {}
    if front_layers and host:
        front_graphs, graphs, handed = cut_at(graphs, front_layers)
        front = compile_program(front_graphs, host)
        front.entries["forward"], handed["forward"] = front.entries["decode"], handed["decode"]
    program = compile_program(graphs, tuned(caps, speed, settings.precision), sizes_only=sizes_only)
    picking = len(program.entries["steer"]) - 1  # after its first step, it ends as `decode` does
    for whole in {"decode", "decode_deep"} & program.entries.keys():
        program.entries[whole.replace("decode", "forward")] = program.entries[whole][:-picking]
    program.deferred = ["score", "forward", "forward_deep", "logprobs", *["steer"] * (settings.sequences == 1)]
    prefill = split_prefill(program, header, speed, rows, context) if caps.language == "wgsl" else ["prefill"]
    return Layout(program, front, handed, False, cache, rows, tuple(prefill), rewind, state)

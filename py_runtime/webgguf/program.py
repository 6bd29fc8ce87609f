"""What the compiler and an executor say to each other. All of it is plain data: `dataclasses.asdict` makes it JSON."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from webgguf.gguf.source import Source

EMULATED = "emulated in qemu"  # in the name of an adapter whose times say nothing of any hardware
LATE_PREPARE = "rearrange"


@dataclass(frozen=True)
class Caps:
    """All that the compiler knows of a device. The defaults are WebGPU's default limits with no features."""

    backend: str
    adapter: str = ""
    language: str = "wgsl"  # which lowerer serves it; only the compiler asks
    gpu: bool = True  # it is behind a graphics driver, which takes memory, and ends a submit that runs too long
    runs_ahead: bool = True  # it works through its queue while the caller goes on
    prefill_rows: int = 0  # the chunk that suits it; 0 if that follows from its speed
    cache_type: str = "f16"  # of the KV cache, unless the user names another
    software: bool = False  # a CPU posing as a GPU, on which barriers are slow
    f16: bool = False
    subgroup_min: int = 0  # the smallest subgroup that a shader may get; 0 without subgroups
    subgroup_directive: bool = True  # browsers need `enable subgroups;`, and wgpu rejects it
    keeps_subnormals: bool = False  # of f16, when it widens them; only a measurement may say so
    packed_dot: bool = False  # has dot4I8Packed; the compiler is told so only where that is fast
    matrix_side: int = 0  # it multiplies square f16 matrices of this size into f32; 0 without matrix units
    matrix_subgroup: int = 0  # the threads that hold one such matrix between them
    cores: int = 1  # about how many workgroups keep it busy; the engine measures this
    tile: int | None = None  # pins every product to one of the tiles for prompts, so that each can be checked
    max_binding_bytes: int = 128 << 20  # the lesser of the binding and buffer size limits
    max_shared_bytes: int = 16 << 10
    allocates_blocks: bool = False  # it carves buffers out of large blocks, which leaves gaps
    max_total_bytes: int = 0  # of all buffers together; 0 if only trying tells
    threads: int = 1  # that run the C core
    reason: str = ""  # why `auto` chose this device, for the user


# The C core. Its chunk is four tiles, which keep the activations in cache and the scratch small.
CORE_CAPS = Caps("cpu", language="core", gpu=False, prefill_rows=128, f16=True, max_binding_bytes=1 << 40)


@dataclass(frozen=True)
class Buffer:
    """Device memory that starts as zeros. `size` is a multiple of 16."""

    name: str
    size: int
    role: str  # "weights", "state" or "scratch"


@dataclass(frozen=True)
class StateBuffer:
    """Some heads of a cache, a ring or recurrent state. Strides are in bytes.

    Cell `c` of sequence `s` in head `h` is at `h * head_stride + s * sequence_stride + c * cell_bytes`.
    """

    buffer: int
    heads: int
    head_stride: int
    sequence_stride: int
    cell_bytes: int
    tokens_a_cell: int
    saved: int | None  # the buffer of its saved copy; None for a cache, whose cells are in the order of the tokens


@dataclass(frozen=True)
class Plane:
    """Bytes `start` to `start + size` of block `b` go to `offset + b * size`. `offset` is a multiple of 16."""

    start: int
    size: int
    offset: int


@dataclass(frozen=True)
class Upload:
    """A run of blocks in the file, scattered into planes of one buffer. Each plane is padded to 16 bytes."""

    file_offset: int
    blocks: int
    block_bytes: int
    buffer: int
    planes: tuple[Plane, ...]


@dataclass(frozen=True)
class Constant:
    """A few 32-bit words that the compiler made, written at load."""

    buffer: int
    offset: int
    words: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """A WGSL module whose entry point is `main`. Binding `i` of group 0 is a storage buffer, `writes[i]` or not."""

    name: str
    source: str
    writes: tuple[bool, ...]


@dataclass(frozen=True)
class Dispatch:
    """Binding `i` is the whole of `buffers[i]`.

    The grid is `(x, y, z)`, where z is `ceil(rows / rows_per_group)`, or 1 when `rows_per_group` is 0.
    """

    kernel: int
    buffers: tuple[int, ...]
    x: int
    y: int
    rows_per_group: int


@dataclass(frozen=True)
class Operand:
    """A strided view of a buffer, counted in elements. `row_axis` is the axis, if any, that is cut to the row count."""

    buffer: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    row_axis: int | None


@dataclass(frozen=True)
class Call:
    """One op, for executors that run ops themselves rather than shaders."""

    op: str
    operands: dict[str, Operand]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Instruction:
    """One op for the C core. An entry's words, end to end, are the code that it replays."""

    op: str
    words: tuple[int, ...]


@dataclass(frozen=True)
class Variant:
    """Another entry that does the same work, with kernels for fewer rows or for a longer context."""

    name: str
    max_rows: int
    min_position: int = 0


@dataclass
class Program:
    buffers: list[Buffer] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)  # in file order
    constants: list[Constant] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    entries: dict[str, list[Dispatch | Call | Instruction]] = field(default_factory=dict)
    prepare: list[Instruction] = field(default_factory=list)  # run once, after the uploads
    deferred: list[str] = field(default_factory=list)  # entries whose kernels can wait for their first use
    upcoming: list[str] = field(default_factory=list)  # those of them that are worth compiling in the background
    variants: dict[str, list[Variant]] = field(default_factory=dict)  # of an entry, the most particular first
    submit_limits: dict[str, int] = field(default_factory=dict)  # a GPU gets these entries so many dispatches at a time
    ports: dict[str, int] = field(default_factory=dict)  # the buffers that the host writes and reads, by name
    state: list[StateBuffer] = field(default_factory=list)  # all that a sequence leaves behind; none under offload

    def entry_for(self, entry: str, rows: int, position: int) -> str:
        """The entry, or its variant, that is fastest for so many rows this far into the context."""
        fitting = (v.name for v in self.variants.get(entry, ()) if rows <= v.max_rows and position >= v.min_position)
        return next(fitting, entry)

    def unprepared(self) -> "Program":
        """For weights that are written after the load. `prepare_on` must follow those writes."""
        return replace(self, prepare=[], entries=self.entries | {LATE_PREPARE: [*self.prepare]})

    def prepare_on(self, executor: "Executor") -> None:
        if self.prepare:
            executor.submit(LATE_PREPARE)


Progress = Callable[[int, int], None]  # bytes done, bytes in all


class Executor(Protocol):
    """Replays one Program. Writes, submits and reads take effect in the order of the calls.

    Offsets and sizes are multiples of 4. Every failure is a `webgguf.Error`; a lost device fails every later read.
    """

    caps: Caps

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        """Allocates the buffers, compiles the kernels and streams the weights, in place of any earlier Program."""

    def write(self, buffer: int, offset: int, data: bytes) -> None: ...

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        """Queues an entry `repeat` times over, without waiting."""

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        """Queues the copy at once, so later submits run behind it. The result may be dropped unawaited."""

    def close(self) -> None: ...


@runtime_checkable
class ScatteringExecutor(Protocol):
    """What an executor adds if each call to it is dear, as one from Pyodide to JavaScript is."""

    def scatter(self, spans: Iterable[tuple[int, int, int]], data: memoryview) -> None:
        """Writes the data's next bytes to each buffer, offset and size in turn."""


@runtime_checkable
class GpuExecutor(Protocol):
    """What a GPU's executor adds, for reports and profiles."""

    def details(self) -> dict[str, Any]:
        """The device's `driver`, `features` and `limits`."""

    async def gpu_seconds(self, entry: str, rows: int, repeat: int, kernel: int | None = None) -> float | None:
        """Runs an entry, or one kernel's dispatches in it, by the GPU's own clock; without one, runs nothing."""

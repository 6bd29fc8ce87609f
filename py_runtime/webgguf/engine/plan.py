"""Whether a model fits a device, and what would. The sizes are those of the buffers that loading allocates."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

from webgguf.engine.layout import Layout, Machine, context_of, has_experts, lay_out, trained_context
from webgguf.engine.options import BROWSER_BACKENDS, MAX_CONTEXT, LoadOptions
from webgguf.errors import DeviceError, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.models import layer_count
from webgguf.program import CORE_CAPS, Caps

CONTEXT_STEP = 256
GPU_SHARE = 0.9  # of a GPU's own free memory that a model may take; the rest is headroom
UNIFIED_SHARE = 0.75  # of memory that the system and its programs live in too

# What a process holds beside the buffers. benchmarks/plan.py measures these.
PROCESS_BYTES = 68 << 20
BYTES_A_TOKEN = 420  # of the vocabulary, with its merge
DRIVER_BYTES = 128 << 20  # on a GPU: the context, the shaders, and 64 MiB that uploads pass through
FIRST_BLOCK_BYTES, BLOCK_BYTES = 128 << 20, 256 << 20  # wgpu carves smaller buffers out of blocks of these sizes
WGPU_BYTES = 512 << 10  # its own buffer of zeros, in the first block
BROWSER_BYTES = 200 << 20  # Pyodide and the page


@dataclass(frozen=True)
class Memory:
    size: int
    unified: bool  # the system lives in it too, so moving layers to the CPU frees none of it
    free: int | None = None

    @property
    def budget(self) -> int:
        free = self.size if self.free is None else self.free
        return min(free, int(self.size * UNIFIED_SHARE)) if self.unified else int(free * GPU_SHARE)


@dataclass(frozen=True)
class Needs:
    weights_bytes: int
    kv_bytes: int  # caches, window rings and recurrent state, with their saved copies
    scratch_bytes: int
    overhead_bytes: int
    tower_bytes: int = 0  # of the vision tower, from the first image on

    @property
    def device_bytes(self) -> int:
        return self.weights_bytes + self.kv_bytes + self.scratch_bytes

    @property
    def total_bytes(self) -> int:
        return self.device_bytes + self.overhead_bytes + self.tower_bytes


class Planner:
    def __init__(self, header: Header, machine: Machine, memory: Memory | None, tower_bytes: int = 0) -> None:
        """Without `memory`, only the device's hard limit counts."""
        self.header = header
        self.machine = machine = machine._replace(host=machine.host or CORE_CAPS)
        self.memory = memory
        self.tower_bytes = tower_bytes
        self.needs = cache(lambda options: self.needs_of(lay_out(header, machine, options, sizes_only=True)))

    def needs_of(self, layout: Layout) -> Needs:
        """In the memory that is being planned for: a GPU's own leaves out the host's layers."""
        unified = self.memory is None or self.memory.unified
        programs = [layout.program] if unified or not layout.on_host else []
        if layout.front and self.memory and unified:
            programs.append(layout.front)
        sizes = {"weights": 0, "kv": 0, "scratch": 0}
        for buffer in (buffer for program in programs for buffer in program.buffers):
            kind = "weights" if buffer.role == "weights" else "kv" if buffer.name in layout.state else "scratch"
            sizes[kind] += buffer.size
        caps = self.machine.device
        rest = overhead(self.header, caps, unified)
        if caps.allocates_blocks and not layout.on_host:
            rest += gaps([buffer.size for buffer in layout.program.buffers])
        return Needs(sizes["weights"], sizes["kv"], sizes["scratch"], rest, self.tower_bytes)

    def holds(self, needs: Needs) -> bool:
        return self.room(needs) >= 0

    def room(self, needs: Needs) -> float:
        hard = (self.machine.device.max_total_bytes or float("inf")) - needs.device_bytes
        return min(hard, self.memory.budget - needs.total_bytes) if self.memory else hard

    def fits(self, options: LoadOptions) -> bool:
        try:
            return self.holds(self.needs(options))
        except (DeviceError, UnsupportedError):  # a buffer is too large to bind, or the settings do not suit the model
            return False

    def max_context(self, options: LoadOptions) -> int:
        """0 if not even a short one fits."""
        longest = min(trained_context(self.header) or MAX_CONTEXT, MAX_CONTEXT)
        contexts = [*range(CONTEXT_STEP, longest, CONTEXT_STEP), longest]
        if self.fits(replace(options, context=contexts[-1])):
            return contexts[-1]
        fitting = bisect_left(contexts, True, key=lambda context: not self.fits(replace(options, context=context)))
        return contexts[fitting - 1] if fitting else 0

    def gpu_layers(self, options: LoadOptions) -> int:
        """The most that fit. Where memory is unified, that is all of them or none."""
        layers = layer_count(self.header)
        if not self.machine.device.gpu:
            return 0
        if self.fits(replace(options, gpu_layers=None)):
            return layers
        if self.memory is None or self.memory.unified:
            return 0
        # From the top down, since layers that share a cache rule out the smallest numbers.
        counts = range(layers - 1, 0, -1)
        index = bisect_left(counts, True, key=lambda count: not self._too_large(replace(options, gpu_layers=count)))
        return counts[index] if index < len(counts) and self.fits(replace(options, gpu_layers=counts[index])) else 0

    def fits_without_experts(self, options: LoadOptions) -> bool:
        """On a GPU with memory of its own, while the CPU has the experts."""
        apart = self.machine.device.gpu and self.memory is not None and not self.memory.unified
        return apart and has_experts(self.header) and self.fits(replace(options, gpu_layers="dense"))

    def advice(self, options: LoadOptions) -> list[str]:
        """Changes, each of which would make it fit."""
        changes = []
        if context := self.max_context(options):
            changes.append(f"a context of {context:,} tokens")
        if options.kv_type != "q8_0" and self.fits(replace(options, kv_type="q8_0")):
            changes.append("a q8_0 cache")
        if self.fits_without_experts(options):
            changes.append("its experts on the CPU (--gpu-layers dense)")
        if layers := self.gpu_layers(options):
            changes.append(f"{layers} of its {layer_count(self.header)} layers on the GPU")
        if not context:
            short = self.needs(replace(options, context=min(context_of(self.header, options), CONTEXT_STEP)))
            if (largest := int(short.weights_bytes + self.room(short))) >= 1 << 20:
                changes.append(f"a file of up to {mib(largest)}")
        return changes

    def explain(self, options: LoadOptions, needs: Needs) -> str:
        """Why it does not fit, and what to change."""
        parts = f"{mib(needs.weights_bytes)} of weights, {mib(needs.kv_bytes)} of cache"
        rest = needs.scratch_bytes + (needs.overhead_bytes if self.memory else 0)
        total = needs.weights_bytes + needs.kv_bytes + rest
        advice = " or ".join(self.advice(options)) or "no model"
        return (
            f"{self.header.name} needs {mib(total)} ({parts} and {mib(rest)} to work in) and the "
            f"{self.machine.device.backend} back end has {mib(int(total + self.room(needs)))}; {advice} would fit"
        )

    def _too_large(self, options: LoadOptions) -> bool:
        try:
            return not self.holds(self.needs(options))
        except UnsupportedError:
            return False
        except DeviceError:
            return True


def overhead(header: Header, caps: Caps, unified: bool) -> int:
    host = PROCESS_BYTES + BYTES_A_TOKEN * header.tensors["token_embd.weight"].shape[0]
    if caps.backend in BROWSER_BACKENDS:
        host += BROWSER_BYTES
    return (DRIVER_BYTES if caps.gpu else 0) + (host if unified else 0)


def gaps(sizes: list[int]) -> int:
    """What is left unused of wgpu's blocks. Buffers come largest first, and each takes the newest block with room."""
    free = [FIRST_BLOCK_BYTES - WGPU_BYTES]
    for size in sorted((size for size in sizes if size <= BLOCK_BYTES), reverse=True):
        block = next((index for index in reversed(range(len(free))) if free[index] >= size), None)
        if block is None:
            free.append(BLOCK_BYTES - size)
        else:
            free[block] -= size
    return WGPU_BYTES + sum(free)


def mib(size: int) -> str:
    return f"{size >> 20:,} MiB"

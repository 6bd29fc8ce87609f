"""Whether a model fits a device, and what would. The sizes are those of the buffers that loading allocates."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

from webgguf.engine.layout import MAX_CONTEXT, Layout, Machine, Settings, lay_out, trained_context
from webgguf.errors import DeviceError, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.models import layer_count
from webgguf.program import Caps, Program

CONTEXT_STEP = 256
GPU_SHARE = 0.9  # of a GPU's own free memory that a model may take; the rest is headroom
UNIFIED_SHARE = 0.75  # of memory that the system and its programs live in too

ANY_HOST = Caps("cpu", language="core", f16=True, max_binding_bytes=1 << 40)  # to plan an offload with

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
    kv_bytes: int  # caches, window rings and recurrent state, with their checkpoints
    scratch_bytes: int
    overhead_bytes: int

    @property
    def device_bytes(self) -> int:
        return self.weights_bytes + self.kv_bytes + self.scratch_bytes

    @property
    def total_bytes(self) -> int:
        return self.device_bytes + self.overhead_bytes


class Planner:
    def __init__(self, header: Header, machine: Machine, memory: Memory | None) -> None:
        """Without `memory`, only the device's hard limit counts."""
        self.header = header
        self.machine = machine = machine._replace(host=machine.host or ANY_HOST)
        self.memory = memory
        self.needs = cache(lambda settings: self.needs_of(lay_out(header, machine, settings, sizes_only=True)))

    def needs_of(self, layout: Layout) -> Needs:
        """In the memory that is being planned for: a GPU's own leaves out the host's layers."""
        unified = self.memory is None or self.memory.unified
        programs: list[Program] = [layout.program] * (unified or not layout.on_host)
        programs += [layout.front] if layout.front and self.memory and unified else []
        sizes = {"weights": 0, "kv": 0, "scratch": 0}
        for buffer in (buffer for program in programs for buffer in program.buffers):
            kind = "weights" if buffer.role == "weights" else "kv" if buffer.name in layout.state else "scratch"
            sizes[kind] += buffer.size
        caps = self.machine.device
        rest = overhead(self.header, caps, unified)
        if caps.backend in ("vulkan", "d3d12") and not (caps.software or layout.on_host):
            rest += gaps([buffer.size for buffer in layout.program.buffers])
        return Needs(sizes["weights"], sizes["kv"], sizes["scratch"], rest)

    def holds(self, needs: Needs) -> bool:
        return self.room(needs) >= 0

    def room(self, needs: Needs) -> float:
        hard = (self.machine.device.max_total_bytes or float("inf")) - needs.device_bytes
        return min(hard, self.memory.budget - needs.total_bytes) if self.memory else hard

    def fits(self, settings: Settings) -> bool:
        try:
            return self.holds(self.needs(settings))
        except (DeviceError, UnsupportedError):  # a buffer is too large to bind, or the settings do not suit the model
            return False

    def max_context(self, settings: Settings) -> int:
        """0 if not even a short one fits."""
        longest = min(trained_context(self.header) or MAX_CONTEXT, MAX_CONTEXT)
        contexts = [*range(CONTEXT_STEP, longest, CONTEXT_STEP), longest]
        if self.fits(replace(settings, context=contexts[-1])):
            return contexts[-1]
        fitting = bisect_left(contexts, True, key=lambda context: not self.fits(replace(settings, context=context)))
        return contexts[fitting - 1] if fitting else 0

    def gpu_layers(self, settings: Settings) -> int:
        """The most that fit. Where memory is unified, that is all of them or none."""
        layers = layer_count(self.header)
        if self.machine.device.language != "wgsl":
            return 0
        if self.fits(replace(settings, gpu_layers=None)):
            return layers
        if self.memory is None or self.memory.unified:
            return 0
        # From the top down, since layers that share a cache rule out the smallest numbers.
        counts = range(layers - 1, 0, -1)
        index = bisect_left(counts, True, key=lambda count: not self._too_large(replace(settings, gpu_layers=count)))
        return counts[index] if index < len(counts) and self.fits(replace(settings, gpu_layers=counts[index])) else 0

    def advice(self, settings: Settings) -> list[str]:
        """Changes, each of which would make it fit."""
        changes = []
        if context := self.max_context(settings):
            changes.append(f"a context of {context:,} tokens")
        if settings.kv_type != "q8_0" and self.fits(replace(settings, kv_type="q8_0")):
            changes.append("a q8_0 cache")
        if layers := self.gpu_layers(settings):
            changes.append(f"{layers} of its {layer_count(self.header)} layers on the GPU")
        if not context:
            short = self.needs(replace(settings, context=min(settings.context, CONTEXT_STEP)))
            if (largest := int(short.weights_bytes + self.room(short))) >= 1 << 20:
                changes.append(f"a file of up to {mib(largest)}")
        return changes

    def explain(self, settings: Settings, needs: Needs) -> str:
        """Why it does not fit, and what to change."""
        parts = f"{mib(needs.weights_bytes)} of weights, {mib(needs.kv_bytes)} of cache"
        rest = needs.scratch_bytes + needs.overhead_bytes * bool(self.memory)
        total = needs.weights_bytes + needs.kv_bytes + rest
        advice = " or ".join(self.advice(settings)) or "no model"
        return (
            f"{self.header.name} needs {mib(total)} ({parts} and {mib(rest)} to work in) and the "
            f"{self.machine.device.backend} back end has {mib(int(total + self.room(needs)))}; {advice} would fit"
        )

    def _too_large(self, settings: Settings) -> bool:
        try:
            return not self.holds(self.needs(settings))
        except UnsupportedError:
            return False
        except DeviceError:
            return True


def overhead(header: Header, caps: Caps, unified: bool) -> int:
    host = PROCESS_BYTES + BYTES_A_TOKEN * header.tensors["token_embd.weight"].shape[0]
    host += BROWSER_BYTES * (caps.backend in ("webgpu", "wasm"))
    return DRIVER_BYTES * (caps.language == "wgsl") + host * unified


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

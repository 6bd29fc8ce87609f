"""Replays a Program's WGSL natively.

Set-up goes through the library's Python API. What happens for every token calls webgpu.h, mostly from C: the wrappers
cost 9 µs a dispatch, which is longer than most dispatches run.
"""

import asyncio
import struct
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from copy import copy
from typing import Any, NamedTuple

from webgguf.backends.adapters import Adapter, card_of
from webgguf.backends.gpu import staging
from webgguf.backends.gpu.library import LOST
from webgguf.backends.gpu.mapping import Mapper
from webgguf.backends.gpu.pipelines import Pipeline, Pipelines
from webgguf.backends.library import library as core
from webgguf.backends.upload import Copy, stage_weights
from webgguf.errors import DeviceLostError
from webgguf.gguf.source import Source
from webgguf.program import Dispatch, Program, Progress

SMALL_READ = 256  # bytes; staging buffers of this size carry tokens back
SMALL_READS = 16  # made at load; more than generation has in flight

RECORDERS = ("SetPipeline", "SetBindGroup", "DispatchWorkgroups")  # the `Wgpu` of native_backends/vulkan/replay.c


class Recording(NamedTuple):
    """An entry, as tables of replay.c's `Step`."""

    steps: list[bytes]
    submits: list[bytes]  # the same, joined


STEP = struct.Struct("5Q")


class NativeGpuExecutor:
    def __init__(self, adapter: Adapter) -> None:
        self.caps = caps = adapter.caps
        self.adapter = adapter
        self.card = card_of(adapter)
        self._library = library = adapter.library
        self._lib, self._ffi = library.lib, library.ffi
        features = [
            name for name, wanted in (("shader-f16", caps.f16), ("timestamp-query", adapter.timestamps)) if wanted
        ]
        limits = {
            "max-storage-buffer-binding-size": caps.max_binding_bytes,
            "max-compute-workgroup-storage-size": caps.max_shared_bytes,
            "max-storage-buffers-per-shader-stage": 8,
        }
        with library.errors("starting"):
            self.device: Any = library.open_device(adapter.handle, caps, features, limits)
            self._idle = [self._readable(SMALL_READ) for _ in range(SMALL_READS)]
            self._mapper = Mapper(library, self.device)
        recorders = (self._ffi.addressof(self._lib, f"wgpuComputePassEncoder{name}") for name in RECORDERS)
        self._recorders = struct.pack("3P", *map(library.address, recorders))
        self._pipelines = Pipelines(library, self.device)
        self._buffers: dict[int, Any] = {}
        self._release()

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        self._release()
        self._program = program
        needed = [entry for entry in program.entries if entry not in program.deferred]
        compiling = {pipeline for entry in needed for pipeline in self._start_compiling(entry)}
        with self._library.errors("allocating memory"):
            # wgpu carves buffers out of blocks of 256 MiB. Largest first, the small ones fill the gaps.
            for index, buffer in sorted(enumerate(program.buffers), key=lambda each: -each[1].size):
                self._buffers[index] = self.device.create_buffer(
                    size=buffer.size, usage="STORAGE | COPY_SRC | COPY_DST"
                )
        with closing(staging.Staging(self._library, self.device, self._mapper, self._copy_from)) as pool:
            await stage_weights(program, source, self.write, pool.lease, progress, staging.BATCH_BYTES, staging.LANES)
        await asyncio.to_thread(wait, compiling)  # which leaves the event loop to a sibling
        for entry in needed:
            self._recording(entry)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        queue, target = self.device.queue._internal, self._buffers[buffer]._internal
        with self._library.errors("writing to it"):
            self._library.checked.wgpuQueueWriteBuffer(queue, target, offset, data, len(data))

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        submits = self._recording(entry).submits
        rounds, each = (repeat, 1) if len(submits) > 1 else (1, repeat)
        for steps in submits * rounds:
            self._replay(entry, steps, rows, each, self._ffi.NULL)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return self._read(self._buffers[buffer], offset, size)

    def close(self) -> None:
        self._pipelines.close()
        self._mapper.finish()
        self._release()
        for mirror in self._idle:
            mirror.destroy()
        self._idle.clear()
        self._mapper.close()
        self._library.poll(self.device)  # memory goes back to the driver at a poll

    @contextmanager
    def sibling(self) -> Iterator["NativeGpuExecutor"]:
        """An executor for another Program, on the same device and with the same compiled kernels."""
        other = copy(self)
        other._buffers = {}
        other._release()
        try:
            yield other
        finally:
            other._release()

    def details(self) -> dict[str, Any]:
        limits = dict(self.device.limits) | {"subgroup-min-size": self.caps.subgroup_min}
        return {"driver": self.adapter.driver, "features": sorted(self.device.features), "limits": limits}

    async def gpu_seconds(self, entry: str, rows: int, repeat: int, kernel: int | None = None) -> float | None:
        if not self.adapter.timestamps:
            return None
        queries = self.device.create_query_set(type="timestamp", count=2)
        resolved = self.device.create_buffer(size=16, usage="QUERY_RESOLVE | COPY_SRC")
        writes = self._ffi.new("WGPUPassTimestampWrites *", {"querySet": queries._internal, "endOfPassWriteIndex": 1})
        recorded = zip(self._dispatches(entry), self._recording(entry).steps, strict=True)
        steps = b"".join(step for dispatch, step in recorded if kernel in (None, dispatch.kernel))
        descriptor = self._ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        self._replay(entry, steps, rows, repeat, descriptor)
        with self._commands("reading its timestamps") as encoder:
            self._lib.wgpuCommandEncoderResolveQuerySet(encoder, queries._internal, 0, 2, resolved._internal, 0)
        start, end = struct.unpack("QQ", await self._read(resolved, 0, 16))
        return float(end - start) * self._library.seconds_a_tick(self.device)

    def _replay(self, entry: str, steps: bytes, rows: int, repeat: int, descriptor: Any) -> None:
        with self._commands(f"running {entry}") as encoder:
            compute = self._lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
            target = self._library.address(compute)
            core().record_dispatches(self._recorders, target, steps, len(steps) // STEP.size, rows, repeat)
            self._lib.wgpuComputePassEncoderEnd(compute)
            self._lib.wgpuComputePassEncoderRelease(compute)

    def _read(self, buffer: Any, offset: int, size: int) -> Awaitable[bytes]:
        mirror = min((each for each in self._idle if each.size >= size), key=lambda each: each.size, default=None)
        with self._commands("reading from it") as encoder:
            if mirror:
                self._idle.remove(mirror)
            else:
                mirror = self._readable(max(size, SMALL_READ))
            target = mirror._internal
            self._lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer._internal, offset, target, 0, size)
        result: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

        def settle(mapped: bool) -> None:
            if mapped:
                if not result.done():
                    result.set_result(
                        self._ffi.buffer(self._lib.wgpuBufferGetConstMappedRange(target, 0, size), size)[:]
                    )
                self._lib.wgpuBufferUnmap(target)
                self._idle.append(mirror)
            elif not result.done():
                result.set_exception(DeviceLostError(LOST))
                result.exception()  # a read may be dropped unawaited

        self._mapper.map(mirror, self._lib.WGPUMapMode_Read, size, settle)
        return result

    def _copy_from(self, source: Any, copies: list[Copy]) -> None:
        with self._commands("writing to it") as encoder:
            for start, buffer, offset, size in copies:
                target = self._buffers[buffer]._internal
                self._lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source._internal, start, target, offset, size)

    def _readable(self, size: int) -> Any:
        return self.device.create_buffer(size=size, usage="MAP_READ | COPY_DST")

    def _release(self) -> None:
        for buffer in self._buffers.values():
            buffer.destroy()
        self._program = Program()
        self._buffers = {}
        self._groups: dict[tuple[int, tuple[int, ...]], Any] = {}
        self._recordings: dict[str, Recording] = {}

    @contextmanager
    def _commands(self, doing: str) -> Iterator[Any]:
        checked, nothing = self._library.checked, self._ffi.NULL
        with self._library.errors(doing):
            encoder = checked.wgpuDeviceCreateCommandEncoder(self.device._internal, nothing)
            yield encoder
            commands = checked.wgpuCommandEncoderFinish(encoder, nothing)
            checked.wgpuQueueSubmit(self.device.queue._internal, 1, [commands])
            self._lib.wgpuCommandBufferRelease(commands)
            self._lib.wgpuCommandEncoderRelease(encoder)

    def _dispatches(self, entry: str) -> list[Dispatch]:
        return [step for step in self._program.entries[entry] if isinstance(step, Dispatch)]

    def _start_compiling(self, entry: str) -> list[Future[Pipeline]]:
        kernels = dict.fromkeys(dispatch.kernel for dispatch in self._dispatches(entry))
        return [self._pipelines.request(self._program.kernels[kernel]) for kernel in kernels]

    def _recording(self, entry: str) -> Recording:
        if entry not in self._recordings:
            self._start_compiling(entry)
            steps = [STEP.pack(*self._bind(d), d.x, d.y, d.rows_per_group) for d in self._dispatches(entry)]
            most = self._program.submit_limits.get(entry) or max(1, len(steps))
            submits = [b"".join(steps[first : first + most]) for first in range(0, len(steps), most)]
            self._recordings[entry] = Recording(steps, submits)
        return self._recordings[entry]

    def _bind(self, dispatch: Dispatch) -> tuple[int, int]:
        """The addresses of its pipeline and its bind group."""
        kernel, key = self._program.kernels[dispatch.kernel], (dispatch.kernel, dispatch.buffers)
        pipeline = self._pipelines.request(kernel).result()
        if key not in self._groups:
            buffers = [self._buffers[index] for index in dispatch.buffers]
            entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
            with self._library.errors(f"binding the {kernel.name} kernel"):
                self._groups[key] = self.device.create_bind_group(layout=pipeline.layout, entries=entries)
        return self._library.address(pipeline.compute._internal), self._library.address(self._groups[key]._internal)

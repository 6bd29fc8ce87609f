"""The `vulkan`, `metal` and `d3d12` back ends: replays a Program's WGSL through wgpu.

Set-up goes through wgpu-py. What happens for every token calls wgpu's C API, mostly from C: the wrappers cost 9 µs a
dispatch, which is longer than most dispatches run, and their readback waits for all queued work rather than its own.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray
from wgpu.backends.wgpu_native._api import libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from webgguf.backends.adapters import Adapter, card_of
from webgguf.backends.cpu import library
from webgguf.backends.upload import stream_weights
from webgguf.errors import DeviceError, DeviceLostError, OutOfMemoryError
from webgguf.gguf.source import Source
from webgguf.program import Dispatch, Kernel, Program, Progress

SMALL_READ = 256  # bytes; staging buffers of this size carry tokens back
SMALL_READS = 16  # made at load; more than generation has in flight
POLL_SECONDS = 0.0005
LOST = "the GPU device was lost; load the model again"


class Pipeline(NamedTuple):
    compute: wgpu.GPUComputePipeline
    layout: wgpu.GPUBindGroupLayout


def address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


# The `Wgpu` of native_backends/vulkan/replay.c, whose `Step` is a row of a recording.
RECORDERS = np.array(
    [
        address(lib.wgpuComputePassEncoderSetPipeline),
        address(lib.wgpuComputePassEncoderSetBindGroup),
        address(lib.wgpuComputePassEncoderDispatchWorkgroups),
    ],
    np.uintp,
)
Recording = NDArray[np.uint64]


class Staging:
    """A buffer that the host can map, and the read that it is serving."""

    def __init__(self, device: wgpu.GPUDevice, size: int) -> None:
        self.buffer = device.create_buffer(size=size, usage=wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST)
        self.status = 0  # a WGPUMapAsyncStatus; 0 while the copy is under way
        self.handle = ffi.new_handle(self)


@ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)")  # type: ignore[untyped-decorator]
def on_mapped(status: int, _message: Any, handle: Any, _unused: Any) -> None:
    ffi.from_handle(handle).status = status


@contextmanager
def device_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        detail = " ".join(str(error).split())
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in detail.lower():
            raise OutOfMemoryError(
                f"the GPU ran out of memory while {doing}; try a smaller model or context"
            ) from error
        if "device is lost" in detail.lower():
            raise DeviceLostError(LOST) from error
        raise DeviceError(f"the GPU failed while {doing}: {detail}") from error


class WgpuExecutor:
    def __init__(self, adapter: Adapter) -> None:
        self.caps = caps = adapter.caps
        self._adapter = adapter
        self.card = card_of(adapter)
        features = ["shader-f16"] * caps.f16 + ["subgroup"] * bool(caps.subgroup_min)
        features += ["timestamp-query"] * adapter.timestamps
        limits = {
            "max-storage-buffer-binding-size": caps.max_binding_bytes,
            "max-compute-workgroup-storage-size": caps.max_shared_bytes,
            "max-storage-buffers-per-shader-stage": 8,
        }
        with device_errors("starting"):
            self.device: Any = adapter.handle.request_device_sync(required_features=features, required_limits=limits)
            self._idle = [Staging(self.device, SMALL_READ) for _ in range(SMALL_READS)]
            self._canary = Staging(self.device, 4).buffer
        self._reads: deque[tuple[Staging, int, asyncio.Future[bytes]]] = deque()
        self._buffers: dict[int, Any] = {}
        self._pipelines: dict[str, Pipeline] = {}  # by source; they outlive a Program, as the next often has the same
        self._release()

    async def load(self, program: Program, source: Source, progress: Progress | None = None) -> None:
        self._release()
        self._program = program
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        with device_errors("allocating memory"):
            # wgpu carves buffers out of blocks of 256 MiB. Largest first, the small ones fill the gaps.
            for index, buffer in sorted(enumerate(program.buffers), key=lambda each: -each[1].size):
                self._buffers[index] = self.device.create_buffer(size=buffer.size, usage=usage)
        async for _ in stream_weights(program, source, self.write, progress):
            await self.read(0, 0, 4)  # wgpu holds a copy of each write until the device has taken it
        for entry in program.entries.keys() - program.deferred:
            self._recording(entry)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        with device_errors("writing to it"):
            self.device.queue.write_buffer(self._buffers[buffer], offset, data)

    def submit(self, entry: str, rows: int = 1, repeat: int = 1) -> None:
        steps, limit = self._recording(entry), self._program.submit_limits.get(entry)
        if limit is None or len(steps) * rows <= limit:
            self._replay(entry, steps, rows, repeat, ffi.NULL)
            return
        most = max(1, limit // rows)
        for first in [*range(0, len(steps), most)] * repeat:
            self._replay(entry, steps[first : first + most], rows, 1, ffi.NULL)

    def details(self) -> dict[str, Any]:
        limits = dict(self.device.limits) | {"subgroup-min-size": self.caps.subgroup_min}
        return {"driver": self._adapter.driver, "features": sorted(self.device.features), "limits": limits}

    async def gpu_seconds(self, entry: str, rows: int, repeat: int, kernel: int | None = None) -> float | None:
        if not self._adapter.timestamps:
            return None
        queries = self.device.create_query_set(type="timestamp", count=2)
        resolved = self.device.create_buffer(size=16, usage=wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC)
        writes = ffi.new("WGPUPassTimestampWrites *", {"querySet": queries._internal, "endOfPassWriteIndex": 1})
        steps = self._recording(entry)
        steps = steps if kernel is None else steps[steps[:, -1] == kernel]
        self._replay(entry, steps, rows, repeat, ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
        with self._commands("reading its timestamps") as encoder:
            lib.wgpuCommandEncoderResolveQuerySet(encoder, queries._internal, 0, 2, resolved._internal, 0)
        start, end = struct.unpack("QQ", await self._read(resolved, 0, 16))
        return float((end - start) * lib.wgpuQueueGetTimestampPeriod(self.device.queue._internal) / 1e9)

    def _replay(self, entry: str, steps: Recording, rows: int, repeat: int, descriptor: Any) -> None:
        with self._commands(f"running {entry}") as encoder:
            compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
            library().record_dispatches(RECORDERS.ctypes, address(compute), steps.ctypes, len(steps), rows, repeat)
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)

    def read(self, buffer: int, offset: int, size: int) -> Awaitable[bytes]:
        return self._read(self._buffers[buffer], offset, size)

    def _read(self, buffer: Any, offset: int, size: int) -> Awaitable[bytes]:
        staging = min((s for s in self._idle if s.buffer.size >= size), key=lambda s: s.buffer.size, default=None)
        with self._commands("reading from it") as encoder:
            if staging:
                self._idle.remove(staging)
            else:
                staging = Staging(self.device, max(size, SMALL_READ))
            source, target = buffer._internal, staging.buffer._internal
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, offset, target, 0, size)
        staging.status = 0
        callback = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_mapped, "userdata1": staging.handle}
        lib.wgpuBufferMapAsync(
            target, lib.WGPUMapMode_Read, 0, size, ffi.new("WGPUBufferMapCallbackInfo *", callback)[0]
        )

        loop = asyncio.get_running_loop()
        if not self._reads:
            loop.call_soon(self._poll)
        self._reads.append((staging, size, loop.create_future()))
        return self._reads[-1][2]

    def close(self) -> None:
        lib.wgpuDevicePoll(self.device._internal, True, ffi.NULL)
        self._settle_reads()
        self._release()
        for staging in self._idle:
            staging.buffer.destroy()
        self._idle.clear()
        self._canary.destroy()
        lib.wgpuDevicePoll(self.device._internal, False, ffi.NULL)  # memory goes back to the driver at a poll

    def _release(self) -> None:
        for buffer in self._buffers.values():
            buffer.destroy()
        self._program = Program()
        self._buffers = {}
        self._groups: dict[Dispatch, Any] = {}
        self._recordings: dict[str, Recording] = {}

    def _poll(self) -> None:
        lib.wgpuDevicePoll(self.device._internal, False, ffi.NULL)
        self._settle_reads()
        if self._reads:
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _settle_reads(self) -> None:
        while self._reads and self._reads[0][0].status:
            staging, size, result = self._reads.popleft()
            if staging.status != lib.WGPUMapAsyncStatus_Success or self._lost():
                if not result.done():
                    result.set_exception(DeviceLostError(LOST))
                    result.exception()  # a read may be dropped unawaited
                continue
            if not result.done():
                mapped = lib.wgpuBufferGetConstMappedRange(staging.buffer._internal, 0, size)
                result.set_result(ffi.buffer(mapped, size)[:])
            lib.wgpuBufferUnmap(staging.buffer._internal)
            self._idle.append(staging)

    def _lost(self) -> bool:
        """A lost device frees even its mapped buffers, and wgpu aborts the process if one is then read."""
        try:  # an empty write checks the device, and never reaches the driver
            libf.wgpuQueueWriteBuffer(self.device.queue._internal, self._canary._internal, 0, b"", 0)
        except wgpu.GPUError:
            return True
        return False

    @contextmanager
    def _commands(self, doing: str) -> Iterator[Any]:
        with device_errors(doing):
            encoder = libf.wgpuDeviceCreateCommandEncoder(self.device._internal, ffi.NULL)
            yield encoder
            commands = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
            libf.wgpuQueueSubmit(self.device.queue._internal, 1, [commands])
            lib.wgpuCommandBufferRelease(commands)
            lib.wgpuCommandEncoderRelease(encoder)

    def _recording(self, entry: str) -> Recording:
        if entry not in self._recordings:
            dispatches = [step for step in self._program.entries[entry] if isinstance(step, Dispatch)]
            table = [(*map(address, self._bind(d)), d.x, d.y, d.rows_per_group, d.kernel) for d in dispatches]
            self._recordings[entry] = np.array(table, np.uint64)
        return self._recordings[entry]

    def _bind(self, dispatch: Dispatch) -> tuple[Any, Any]:
        kernel = self._program.kernels[dispatch.kernel]
        with device_errors(f"compiling the {kernel.name} kernel"):
            if kernel.source not in self._pipelines:
                self._pipelines[kernel.source] = self._compile(kernel)
            pipeline = self._pipelines[kernel.source]
            if dispatch not in self._groups:
                buffers = [self._buffers[index] for index in dispatch.buffers]
                entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
                self._groups[dispatch] = self.device.create_bind_group(layout=pipeline.layout, entries=entries)
        return pipeline.compute._internal, self._groups[dispatch]._internal

    def _compile(self, kernel: Kernel) -> Pipeline:
        types = ["storage" if writes else "read-only-storage" for writes in kernel.writes]
        entries = [{"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}} for i, kind in enumerate(types)]
        layout = self.device.create_bind_group_layout(entries=entries)
        compute = self.device.create_compute_pipeline(
            layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self.device.create_shader_module(code=kernel.source), "entry_point": "main"},
        )
        return Pipeline(compute, layout)

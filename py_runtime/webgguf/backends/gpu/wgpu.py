"""wgpu, Firefox's implementation. It runs on every adapter, and offers no matrix units."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import libf
from wgpu.backends.wgpu_native._ffi import ffi, lib
from wgpu.backends.wgpu_native.extras import set_instance_extras

from webgguf.backends.gpu.library import Library
from webgguf.program import Caps


class Wgpu(Library):
    name, api, ffi, lib, checked = "wgpu", wgpu, ffi, lib, libf

    def adapters(self) -> list[Any]:
        with suppress(RuntimeError):  # if the host program already uses wgpu, its choice stands
            set_instance_extras(backends=["Primary"])  # leaves out OpenGL, which cannot run these shaders
        return [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] != "OpenGL"]

    def caps_of(self, adapter: Any) -> Caps:
        caps = self.common_caps(adapter)
        return replace(caps, subgroup_directive=False, allocates_blocks=caps.backend != "metal" and not caps.software)

    def open_device(self, adapter: Any, caps: Caps, features: list[str], limits: dict[str, int]) -> Any:
        if caps.subgroup_min:
            features = [*features, "subgroup"]
        return adapter.request_device_sync(required_features=features, required_limits=limits)

    def poll(self, device: Any) -> None:
        lib.wgpuDevicePoll(device._internal, False, ffi.NULL)

    def finish(self, device: Any) -> None:
        lib.wgpuDevicePoll(device._internal, True, ffi.NULL)

    def seconds_a_tick(self, device: Any) -> float:
        return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal) / 1e9)

    def can_read(self, device: Any, spare_buffer: Any) -> bool:
        """A lost device frees even its mapped buffers, and wgpu aborts the process if one is then read."""
        try:  # an empty write checks the device, and never reaches the driver
            libf.wgpuQueueWriteBuffer(device.queue._internal, spare_buffer._internal, 0, b"", 0)
        except wgpu.GPUError:
            return False
        return True

"""The GPU adapters that wgpu reaches natively, and what each can do."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import wgpu
from wgpu.backends.wgpu_native._ffi import ffi, lib
from wgpu.backends.wgpu_native.extras import set_instance_extras

from webgguf.errors import DeviceError
from webgguf.program import Caps

KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")  # fastest first


@dataclass(frozen=True)
class Adapter:
    handle: wgpu.GPUAdapter
    caps: Caps
    driver: str
    timestamps: bool

    def held_to_defaults(self) -> "Adapter":
        """The same adapter with no features and only WebGPU's default limits."""
        least = Caps(self.caps.backend, self.caps.adapter, software=self.caps.software, subgroup_directive=False)
        return replace(self, caps=least, timestamps=False)


@cache
def list_adapters() -> list[Adapter]:
    if not os.environ.get("XDG_RUNTIME_DIR"):
        os.environ.setdefault("NODEVICE_SELECT", "1")  # or Mesa looks for Wayland, and prints an error
    with suppress(RuntimeError):  # if the host program already uses wgpu, its choice stands
        set_instance_extras(backends=["Primary"])  # leaves out OpenGL, which cannot run these shaders
    handles = [handle for handle in wgpu.gpu.enumerate_adapters_sync() if handle.info["backend_type"] != "OpenGL"]
    handles.sort(key=lambda handle: KINDS.index(handle.info["adapter_type"]))
    return [
        Adapter(handle, caps_of(handle), handle.info["description"], "timestamp-query" in handle.features)
        for handle in handles
    ]


def choose_adapter(backend: str, index: int | None) -> Adapter:
    adapters = list_adapters()
    if index is not None:
        if not 0 <= index < len(adapters):
            raise DeviceError(f"there is no device {index}: `webgguf devices` lists the {len(adapters)} found")
        adapters = [adapters[index]]
    for adapter in adapters:
        if backend in ("auto", adapter.caps.backend):
            return adapter
    if index is not None:
        raise DeviceError(f"device {index} is a {adapters[0].caps.backend} device, not {backend}")
    raise DeviceError(f"no {backend} adapter was found; install a GPU driver that offers {backend}")


def card_of(adapter: Adapter) -> tuple[int, int, int] | None:
    """For a GPU with memory of its own: its PCI ids, and which of the cards with those it is."""

    def identity(each: Adapter) -> tuple[int, int, str]:
        return each.handle.info["vendor_id"], each.handle.info["device_id"], each.caps.backend

    if adapter.handle.info["adapter_type"] != "DiscreteGPU":
        return None
    alike = [each.handle for each in list_adapters() if identity(each) == identity(adapter)]
    return *identity(adapter)[:2], alike.index(adapter.handle)


def caps_of(handle: wgpu.GPUAdapter) -> Caps:
    info = ffi.new("WGPUAdapterInfo *")  # wgpu-py's own `info` gives a fixed subgroup size
    lib.wgpuAdapterGetInfo(handle._internal, info)
    subgroup_min = max(info.subgroupMinSize, 4) if {"subgroup", "subgroups"} & handle.features else 0
    lib.wgpuAdapterInfoFreeMembers(info[0])
    return Caps(
        backend=handle.info["backend_type"].lower(),
        adapter=handle.info["device"],
        software=handle.info["adapter_type"] == "CPU",
        f16="shader-f16" in handle.features,
        subgroup_min=subgroup_min,
        subgroup_directive=False,
        packed_dot=True,
        max_binding_bytes=min(handle.limits["max-storage-buffer-binding-size"], handle.limits["max-buffer-size"]),
        max_shared_bytes=handle.limits["max-compute-workgroup-storage-size"],
    )

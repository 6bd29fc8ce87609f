"""What the executor needs of a library that implements webgpu.h."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webgguf.errors import DeviceError, DeviceLostError, OutOfMemoryError
from webgguf.program import Caps

LOST = "the GPU device was lost; load the model again"


class Library(ABC):
    """Both come with wgpu-py's Python API, which serves for set-up."""

    name: str
    api: Any
    ffi: Any
    lib: Any  # the C functions
    checked: Any  # the same, raising the errors that they report

    @abstractmethod
    def adapters(self) -> list[Any]: ...

    @abstractmethod
    def caps_of(self, adapter: Any) -> Caps: ...

    @abstractmethod
    def open_device(self, adapter: Any, caps: Caps, features: list[str], limits: dict[str, int]) -> Any:
        """It adds the features that only this library names."""

    @abstractmethod
    def poll(self, device: Any) -> None:
        """Runs the callbacks that are due."""

    @abstractmethod
    def finish(self, device: Any) -> None:
        """Waits for all queued work, and runs its callbacks."""

    def driver_of(self, adapter: Any) -> str:
        return str(adapter.info["description"])

    def seconds_a_tick(self, device: Any) -> float:
        return 1e-9

    def can_read(self, device: Any, spare_buffer: Any) -> bool:
        """Whether buffers that were reported as mapped still are."""
        return True

    def common_caps(self, adapter: Any) -> Caps:
        smallest, _ = self.subgroup_sizes(adapter)
        return Caps(
            backend=adapter.info["backend_type"].lower(),
            adapter=adapter.info["device"],
            software=adapter.info["adapter_type"] == "CPU",
            f16="shader-f16" in adapter.features,
            subgroup_min=max(smallest, 4) if {"subgroup", "subgroups"} & adapter.features else 0,
            packed_dot=True,
            max_binding_bytes=min(adapter.limits["max-storage-buffer-binding-size"], adapter.limits["max-buffer-size"]),
            max_shared_bytes=adapter.limits["max-compute-workgroup-storage-size"],
        )

    def subgroup_sizes(self, adapter: Any) -> tuple[int, int]:
        info = self.ffi.new("WGPUAdapterInfo *")  # the Python API's own `info` gives fixed sizes
        self.lib.wgpuAdapterGetInfo(adapter._internal, info)
        sizes = info.subgroupMinSize, info.subgroupMaxSize
        self.lib.wgpuAdapterInfoFreeMembers(info[0])
        return sizes

    def address(self, pointer: Any) -> int:
        return int(self.ffi.cast("uintptr_t", pointer))

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """wgpu reports a lost device, and some lacks of memory, as validation errors that only their words tell."""
        try:
            yield
        except (self.api.GPUError, RuntimeError) as error:
            detail = " ".join(str(error).split())
            if isinstance(error, self.api.GPUOutOfMemoryError) or "not enough memory" in detail.lower():
                advice = "try a smaller model or context"
                raise OutOfMemoryError(f"the GPU ran out of memory while {doing}; {advice}") from error
            if "device is lost" in detail.lower():
                raise DeviceLostError(LOST) from error
            raise DeviceError(f"the GPU failed while {doing}: {detail}") from error

"""Picks a native executor by name."""

from webgguf.errors import DeviceError
from webgguf.program import Executor

GPU_BACKENDS = ("vulkan", "metal", "d3d12")


def open_executor(backend: str, device: int | None = None) -> Executor:
    """`auto` takes the fastest GPU adapter, and NumPy only where there is none."""
    if backend != "numpy":
        from webgguf.backends.adapters import choose_adapter, list_adapters
        from webgguf.backends.wgpu_native import WgpuExecutor

        if backend != "auto" or device is not None or list_adapters():
            return WgpuExecutor(choose_adapter(backend, device))
    if device is not None:
        raise DeviceError("the numpy back end has no devices to choose from")
    from webgguf.backends.oracle import NumpyExecutor

    return NumpyExecutor()

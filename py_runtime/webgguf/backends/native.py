"""Picks a native executor by name."""

from dataclasses import replace

from webgguf.errors import DeviceError
from webgguf.program import Executor

GPU_BACKENDS = ("vulkan", "metal", "d3d12")
OTHER_DEVICES = ("sycl", "hexagon")  # back ends that find a device themselves, and that `auto` never takes


def open_executor(
    backend: str, device: int | None = None, threads: int | None = None, matrix_units: bool = False
) -> Executor:
    """With `matrix_units`, a GPU is opened through whichever library offers them."""
    if backend == "auto" and device is None:
        executor, reason = _fastest(threads, matrix_units)
        executor.caps = replace(executor.caps, reason=reason)
        return executor
    if backend in ("auto", *GPU_BACKENDS):
        from webgguf.backends.adapters import card_with_matrix_units, choose_adapter, with_matrix_units
        from webgguf.backends.gpu.executor import NativeGpuExecutor

        if matrix_units and not device and (card := card_with_matrix_units(backend)):
            return NativeGpuExecutor(card)
        adapter = choose_adapter(backend, device)
        return NativeGpuExecutor((matrix_units and with_matrix_units(adapter)) or adapter)
    if backend == "sycl":
        from webgguf.backends.sycl import SyclExecutor

        if device is not None:
            raise DeviceError("the sycl back end takes no device index; choose with ONEAPI_DEVICE_SELECTOR")
        return SyclExecutor()
    if device is not None:
        raise DeviceError(f"the {backend} back end has no devices to choose from")
    if backend == "cpu":
        from webgguf.backends.cpu import CpuExecutor

        return CpuExecutor(threads)
    if backend == "hexagon":
        from webgguf.backends.hexagon import HexagonExecutor

        return HexagonExecutor(threads)
    from webgguf.backends.oracle import NumpyExecutor

    return NumpyExecutor()


def _fastest(threads: int | None, matrix_units: bool) -> tuple[Executor, str]:
    """A real GPU, then the C core, then a software adapter."""
    from webgguf.backends.adapters import FORKED, card_with_matrix_units, drivers_are_inherited, list_adapters

    if drivers_are_inherited():
        return open_executor("cpu", threads=threads), FORKED
    card = card_with_matrix_units("auto") if matrix_units else None
    adapters = [card] if card else list_adapters()
    if adapters and not adapters[0].caps.software:
        return open_executor("auto", 0, matrix_units=matrix_units), "it is the fastest GPU found"
    lack = "the only GPU adapter is software, which is slower" if adapters else "no GPU was found"
    try:
        return open_executor("cpu", threads=threads), lack
    except DeviceError as error:
        if not adapters:
            raise
        return open_executor("auto", 0), f"no GPU was found, and {error}"

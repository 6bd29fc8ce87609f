"""Opens the native device that a load or a plan is for."""

from webgguf.backends import native
from webgguf.engine.tuning import gpu_speed
from webgguf.program import Executor


async def open_device(backend: str, device: int | None, threads: int | None) -> Executor:
    """A GPU goes through Dawn where that has matrix units and they measure faster, and otherwise through wgpu."""
    executor = native.open_executor(backend, device, threads, matrix_units=True)
    try:
        if not executor.caps.matrix_side or (await gpu_speed(executor)).fast_matrices:
            return executor
    except BaseException:
        executor.close()
        raise
    executor.close()
    return native.open_executor(backend, device, threads)

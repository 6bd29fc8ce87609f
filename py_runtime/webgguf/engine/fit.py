"""Refuses a model that a device is known to be too small for, before its weights are fetched."""

from webgguf.errors import DeviceError
from webgguf.program import Caps, Program

USEFUL_CONTEXT = 256


def check_fit(name: str, program: Program, caps: Caps, context: int) -> None:
    total = sum(buffer.size for buffer in program.buffers)
    if not caps.max_total_bytes or total <= caps.max_total_bytes:
        return
    weights = sum(buffer.size for buffer in program.buffers if buffer.role == "weights")
    cache = sum(buffer.size for buffer in program.buffers if buffer.role == "state" and buffer.name != "logits")
    rest = total - weights - cache
    longest = (caps.max_total_bytes - weights - rest) * context // cache // USEFUL_CONTEXT * USEFUL_CONTEXT
    room = caps.max_total_bytes - rest - cache * USEFUL_CONTEXT // context
    advice = f"a context of {longest:,} tokens" if longest > 0 else f"a file of up to {_mib(room)}"
    raise DeviceError(
        f"{name} needs {_mib(total)} ({_mib(weights)} of weights, {_mib(cache)} of cache and {_mib(rest)} to work in) "
        f"and the {caps.backend} back end has {_mib(caps.max_total_bytes)}; {advice} would fit"
    )


def _mib(size: int) -> str:
    return f"{size >> 20:,} MiB"

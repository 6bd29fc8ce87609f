"""The native library that native_backends/build.py makes: the C core, and the loops that Python is too slow for."""

import ctypes
from functools import cache
from pathlib import Path

from webgguf.errors import DeviceError

LIBRARY = Path(__file__).parent.parent / "_native" / "core.bin"


@cache
def library() -> ctypes.CDLL:
    try:
        core = ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise DeviceError(f"cannot load the C core ({error}); in a checkout, run `make assets`") from error
    pointer, word = ctypes.c_void_p, ctypes.c_uint32
    core.core_interpreter.restype = pointer
    core.core_start.argtypes = pointer, pointer, pointer, word
    core.core_run.argtypes = pointer, pointer, word, word, word
    core.core_serve.argtypes = pointer, word
    core.core_halt.argtypes = (pointer,)
    core.record_dispatches.argtypes = pointer, pointer, pointer, word, word, word
    core.read_uploads.argtypes, core.read_uploads.restype = (pointer, word, pointer, ctypes.c_size_t), ctypes.c_bool
    return core


def address_of(memory: memoryview | bytearray) -> int:
    return ctypes.addressof((ctypes.c_char * 0).from_buffer(memory))

"""Runs on Windows: `compile_hlsl.py FOLDER SHADERS.json` prints what Microsoft's compilers in FOLDER refuse."""

import ctypes
import json
import sys
import uuid
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

FXC_STRICT = 1 << 11
DXC_COMPILER, DXC_COMPILER_3 = "73e22d93-e6ce-47f3-b5bf-f0664f39c1b0", "228b4687-5a6a-4730-900c-9702b2203f54"
DXC_RESULT = "58346cda-dde7-4497-9461-6f87af5e0659"
UTF_8 = 65001


def method(instance, slot, *arguments, returns=ctypes.c_long):
    """Calls a COM method by its place in the interface."""
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    return ctypes.WINFUNCTYPE(returns, *[c_void_p] * (1 + len(arguments)))(table[slot])(instance, *arguments)


def text_of(blob):
    return ctypes.string_at(method(blob, 3, returns=c_void_p), method(blob, 4, returns=c_size_t)).decode("latin-1")


def fxc(library, source):
    code, errors = c_void_p(), c_void_p()
    request = source, c_size_t(len(source)), b"kernel", None, None, b"main", b"cs_5_0", FXC_STRICT, 0
    status = library.D3DCompile(*request, byref(code), byref(errors))
    return (text_of(errors) if errors else f"status {status}") if status else None


def dxc(library, source):
    compiler, result, errors, status = c_void_p(), c_void_p(), c_void_p(), ctypes.c_long()
    library.DxcCreateInstance(uuid.UUID(DXC_COMPILER).bytes_le, uuid.UUID(DXC_COMPILER_3).bytes_le, byref(compiler))
    buffer = (c_size_t * 3)(ctypes.cast(source, c_void_p).value, len(source), UTF_8)
    flags = (ctypes.c_wchar_p * 6)("-T", "cs_6_4", "-HV", "2018", "-Ges", "-enable-16bit-types")
    method(compiler, 3, buffer, flags, len(flags), None, uuid.UUID(DXC_RESULT).bytes_le, byref(result))
    method(result, 3, byref(status))
    method(result, 5, byref(errors))
    return text_of(errors) if status.value else None


if __name__ == "__main__":
    folder, listing = sys.argv[1:]
    compilers = {"fxc": (fxc, "d3dcompiler_47.dll"), "dxc": (dxc, "dxcompiler.dll")}
    for name, compiler, source in json.loads(Path(listing).read_bytes()):
        run, library = compilers[compiler]
        if problem := run(ctypes.WinDLL(str(Path(folder, library))), source.encode()):
            print(f"{compiler} refuses {name}: {problem}")

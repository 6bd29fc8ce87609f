"""Carries orders to native_backends/hexagon/skeleton.c: over FastRPC to a Snapdragon's DSP, or down a pipe to qemu."""

import ctypes
import os
import shutil
import struct
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Protocol

from webgguf.errors import DeviceError, DeviceLostError

BUILT = Path(__file__).parent.parent / "_native" / "hexagon"
MESSAGE_BYTES = 1 << 20  # the most data in an order or its reply


class Transport(Protocol):
    def call(self, order: bytes, data: bytes, reply_bytes: int) -> tuple[int, bytes]:
        """Waits until the order is done, and returns its status and its reply."""

    def interrupt(self) -> None:
        """Ends a call on another thread early, if that can be done."""

    def close(self) -> None: ...


def find_transport() -> type["FastRpc | Emulator"]:
    if not (BUILT / "emulated.bin").exists():
        raise DeviceError("this install has no Hexagon build: it is made on Linux, in a checkout by `make assets`")
    if fastrpc_library():
        return FastRpc
    if shutil.which(Emulator.PROGRAM):
        return Emulator
    raise DeviceError(
        "the hexagon back end needs a Snapdragon's libcdsprpc.so on LD_LIBRARY_PATH, or else the emulator "
        "qemu-hexagon on PATH: install it with `apt install qemu-user`"
    )


class Emulator:
    PROGRAM = "qemu-hexagon"

    def __init__(self) -> None:
        command, pipe = [self.PROGRAM, "-cpu", "v67", str(BUILT / "emulated.bin")], subprocess.PIPE
        try:  # in a session of its own, where the Ctrl-C that ends an answer does not reach it
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            raise DeviceError(f"cannot start {self.PROGRAM}: {error}") from error

    def call(self, order: bytes, data: bytes, reply_bytes: int) -> tuple[int, bytes]:
        process = self.process
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):  # the short answer tells of it
            process.stdin.write(order + struct.pack("<2I", len(data), reply_bytes) + data)
            process.stdin.flush()
        answer = process.stdout.read(4 + reply_bytes)
        if len(answer) < 4 + reply_bytes:
            last_words = " ".join(process.stderr.read().decode(errors="replace").split())[-300:]
            ending = f"{self.PROGRAM} ended with status {process.wait()}. {last_words}"
            raise DeviceLostError(f"the Hexagon device was lost: {ending}".strip())
        return int.from_bytes(answer[:4], "little"), answer[4:]

    def interrupt(self) -> None:
        self.process.kill()

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:  # closes the pipes, and waits
            pass


@cache
def fastrpc_library() -> ctypes.CDLL | None:
    for name in ("libcdsprpc.so", "libcdsprpc.so.1"):
        with suppress(OSError):
            return ctypes.CDLL(name)
    return None


class Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class FastRpc:
    """Never run on hardware. Its numbers are those of remote.h in Qualcomm's FastRPC."""

    URI = b"file:///libwebgguf_skel.so?webgguf_skel_handle_invoke&_modver=1.0&_dom=cdsp"
    COMPUTE_DSP, THREAD_SETTINGS, ALLOW_UNSIGNED = 3, 1, 2
    STACK_BYTES = 256 << 10  # the DSP's thread for our calls is core 0
    OBEY = 2 << 24 | 2 << 16 | 1 << 8  # method 2, with two buffers in and one out

    def __init__(self) -> None:
        library = fastrpc_library()
        assert library
        self._library, self._handle = library, ctypes.c_uint64()
        for variable in ("ADSP_LIBRARY_PATH", "DSP_LIBRARY_PATH"):  # older and newer drivers look for the skeleton here
            folders = [str(BUILT), *filter(None, os.environ.get(variable, "").split(";"))]
            os.environ[variable] = ";".join(dict.fromkeys(folders))
        # These are refused once a session is open, and then its settings stand. So only opening is checked.
        for request, *words in ((self.ALLOW_UNSIGNED, 1), (self.THREAD_SETTINGS, -1, self.STACK_BYTES)):
            settings = struct.pack(f"<{1 + len(words)}i", self.COMPUTE_DSP, *words)
            library.remote_session_control(request, settings, len(settings))
        if status := library.remote_handle64_open(self.URI, ctypes.pointer(self._handle)):
            raise DeviceError(
                f"FastRPC cannot load {BUILT / 'libwebgguf_skel.so'} on the compute DSP (error {status % 2**32:#x}); "
                "it needs access to the DSP's device file, and a DSP that takes unsigned libraries"
            )

    def call(self, order: bytes, data: bytes, reply_bytes: int) -> tuple[int, bytes]:
        buffers = [ctypes.create_string_buffer(part, len(part)) for part in (order, data, bytes(reply_bytes))]
        arguments = (Argument * 3)(*(Argument(ctypes.addressof(buffer), len(buffer)) for buffer in buffers))
        return self._library.remote_handle64_invoke(self._handle, self.OBEY, arguments), buffers[2].raw

    def interrupt(self) -> None:
        """FastRPC could only kill the DSP's process, and with it every other model."""

    def close(self) -> None:
        self._library.remote_handle64_close(self._handle)

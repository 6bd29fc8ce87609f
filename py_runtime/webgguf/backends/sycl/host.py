"""Talks to native_backends/sycl/host.cpp, the process that holds the device."""

import signal
import struct
import subprocess
import tempfile
from contextlib import suppress
from enum import IntEnum

from webgguf.backends.sycl import runtime
from webgguf.errors import DeviceError, DeviceLostError, OutOfMemoryError

REQUEST = struct.Struct("<5Q")
EXITS = {
    2: "no SYCL device was found. An Intel GPU needs its driver (on Debian or Ubuntu, `apt install libze-intel-gpu1`), "
    "and the CPU device needs `pip install intel-opencl-rt`; ONEAPI_DEVICE_SELECTOR hides devices if it is set",
    3: "the SYCL device is out of memory; try a shorter context or a smaller file",
}
EXIT_ERRORS = {2: DeviceError, 3: OutOfMemoryError}


class Request(IntEnum):
    LOAD, RECORD, WRITE, READ, RUN = range(5)


class Host:
    """Its methods block. Only `kill` may be called while another is running."""

    def __init__(self) -> None:
        command = [runtime.build(runtime.SOURCES / "host.cpp"), runtime.SOURCES]
        environment = runtime.environment()
        if not runtime.kernel_cache().exists():
            # The runtime keeps its front end's result, and machine code under the exact bytes of that, which change
            # once they are read back. So that only the first start compiles, one run stops after the front end.
            refused = environment | {"SYCL_PROGRAM_COMPILE_OPTIONS": "-front-end-only"}
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=refused)
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # Ctrl-C cancels an answer, and must leave the model loaded
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._failure: str | None = None
        try:
            greeting = self._answers.readline().decode(errors="replace")
            if not greeting:
                raise self._ended("the SYCL device did not start")
        except BaseException:
            self.close()
            raise
        is_gpu, memory, largest, self.name = greeting.strip().split(" ", 3)
        self.is_gpu, self.memory_bytes, self.largest_buffer = is_gpu == "1", int(memory), int(largest)

    def send(self, request: Request, a: int = 0, b: int = 0, c: int = 0, data: bytes = b"") -> None:
        """Does not wait for the device. If the process has ended, the next read says why."""
        self._send(REQUEST.pack(request, a, b, c, len(data)) + data)

    def read(self, buffer: int, offset: int, size: int) -> bytes:
        self._send(REQUEST.pack(Request.READ, buffer, offset, 0, size))
        data = self._answers.read(size)
        if len(data) < size:
            raise self._ended("the SYCL device was lost")
        return data

    def kill(self) -> None:
        self._failure = self._failure or "the model is closed"
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._log, self._process:  # closes the pipes, and waits
            pass
        self._process.wait()

    def _send(self, message: bytes) -> None:
        with suppress(BrokenPipeError):
            self._requests.write(message)
            self._requests.flush()

    def _ended(self, what: str) -> DeviceError:
        status = self._process.wait()
        self._log.seek(0)
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        words = f"{what}: its process ended ({cause}). {runtime.last_words(self._log.read())}"
        self._failure = self._failure or EXITS.get(status, words.strip())
        return EXIT_ERRORS.get(status, DeviceLostError)(self._failure)

"""An executor over replay.c, which runs the core where Python cannot load it."""

import asyncio
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

from native_backends.build import FLAGS, SOURCES, generate
from webgguf.backends.cpu import PREPARE, code_of
from webgguf.backends.upload import stream_weights
from webgguf.program import CORE_CAPS

ALLOCATE, WRITE, RUN, READ = range(4)


def build_replay(compiler, program):
    generate()
    subprocess.run([*compiler, *FLAGS, *SOURCES, Path(__file__).with_suffix(".c"), "-lm", "-o", program], check=True)
    return program


class ReplayExecutor:
    def __init__(self, command, instruction_set, threads):
        self.caps = replace(CORE_CAPS, max_binding_bytes=1 << 32, threads=threads)
        command = [*command, instruction_set, str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    async def load(self, program, source, progress=None):
        self._code = code_of(program)
        for index, buffer in enumerate(program.buffers):
            self._send(ALLOCATE, index, 0, buffer.size)
        async for _ in stream_weights(program, source, self.write, progress):
            pass
        self.submit(PREPARE)

    def write(self, buffer, offset, data):
        self._send(WRITE, buffer, offset, len(data), data)

    def submit(self, entry, rows=1, repeat=1):
        self._send(RUN, rows, repeat, 4 * len(self._code[entry]), self._code[entry].tobytes())

    def read(self, buffer, offset, size):
        self._send(READ, buffer, offset, size)
        data = self._process.stdout.read(size)
        assert len(data) == size, "the core crashed"
        result = asyncio.get_running_loop().create_future()
        result.set_result(data)
        return result

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def _send(self, kind, a, b, size, data=b""):
        self._process.stdin.write(struct.pack("<4I", kind, a, b, size) + data)
        self._process.stdin.flush()

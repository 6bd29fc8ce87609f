"""Starts and ends a headless Chromium."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

from webgguf.backends.adapters import list_adapters
from webgguf.browser.process import BrowserProcess
from webgguf.errors import DeviceError

PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = (
    "--headless",
    "--enable-unsafe-webgpu",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
)
LINUX_GPU_FLAGS = (
    "--ignore-gpu-blocklist",
    "--enable-gpu",
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--disable-vulkan-surface",
)
LIST_FLAGS = ("--enable-features", "--disable-features", "--enable-dawn-features", "--disable-dawn-features")


class Chromium(BrowserProcess):
    """Chromium quits when its debugging pipe closes, so it cannot outlive this process, however that ends."""

    def __init__(self, url: str, program: str | None = None) -> None:
        program = program or find_program()
        super().__init__()
        command = [program, *browser_flags(), f"--user-data-dir={self._profile}"]
        # Chromium reads its debugging pipe on descriptor 3 and writes it on 4.
        self._start(["/bin/sh", "-c", 'exec "$@" 3<&0 4>/dev/null </dev/null', "sh", *command], subprocess.PIPE)
        assert self._process.stdin
        self._pipe = self._process.stdin
        # The URL holds a secret, which other users could read on a command line.
        with suppress(BrokenPipeError):  # `wait` reports a browser that has already ended
            self._pipe.write(
                json.dumps({"id": 1, "method": "Target.createTarget", "params": {"url": url}}).encode() + b"\0"
            )

    def close(self) -> None:
        self._pipe.close()
        super().close()


def find_program() -> str:
    if os.name != "posix":
        raise DeviceError("the headless webgpu back end needs Linux or macOS; `webgguf web` works everywhere")
    chosen = os.environ.get("WEBGGUF_BROWSER")
    for name in [chosen] if chosen else PROGRAMS:
        if path := shutil.which(name):
            return path
    if chosen:
        raise DeviceError(f"WEBGGUF_BROWSER is {chosen}, which is not a program")
    raise DeviceError("the webgpu back end needs Chromium or Chrome: put one on PATH, or set WEBGGUF_BROWSER")


def has_gpu() -> bool:
    """Told to use Vulkan on a machine with no GPU, Chromium retries for ever and never reaches SwiftShader."""
    return any(not adapter.caps.software for adapter in list_adapters())


def browser_flags() -> list[str]:
    flags = [*FLAGS, *(LINUX_GPU_FLAGS if sys.platform == "linux" and has_gpu() else ())]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to start as root without it
    flags += shlex.split(os.environ.get("WEBGGUF_BROWSER_ARGS", ""))
    # Chromium keeps only the last of a repeated flag, so that one must list everything.
    for name in LIST_FLAGS:
        values = [flag.partition("=")[2] for flag in flags if flag.startswith(f"{name}=")]
        if len(values) > 1:
            flags.append(f"{name}={','.join(values)}")
    return flags

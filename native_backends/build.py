"""Builds the C core for this machine and for Hexagon into py_runtime/webgguf/_native, with PyPI's ziglang."""

import hashlib
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from runpy import run_path

HERE = Path(__file__).resolve().parent
LIBRARY = HERE.parent / "py_runtime" / "webgguf" / "_native" / "core.bin"  # every system's loader takes any name
SOURCES = sorted([*(HERE / "cpu").glob("*.c"), HERE / "vulkan" / "replay.c"])
ZIG = (sys.executable, "-m", "ziglang", "cc")
FLAGS = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-fno-math-errno", "-fno-strict-aliasing", f"-I{HERE / 'include'}")

# For each system and processor: zig's name for it, and the tag of a wheel that holds such a library.
PLATFORMS = {
    ("linux", "x86_64"): ("x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"),
    ("linux", "aarch64"): ("aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"),
    ("darwin", "x86_64"): ("x86_64-macos.11.0", "macosx_11_0_x86_64"),
    ("darwin", "arm64"): ("aarch64-macos.11.0", "macosx_11_0_arm64"),
    ("win32", "AMD64"): ("x86_64-windows-gnu", "win_amd64"),
    ("win32", "ARM64"): ("aarch64-windows-gnu", "win_arm64"),
}

generate = run_path(str(HERE / "generate.py"))["generate"]  # this file is itself run by its path


def build() -> str:
    """Returns the wheel's platform tag."""
    target, tag = PLATFORMS[sys.platform, platform.machine()]
    build_library(target, LIBRARY)
    if sys.platform == "linux":  # where both the emulator and FastRPC are
        build_hexagon(LIBRARY.parent / "hexagon")
    gather_sycl()
    return tag


def cross_build(tag: str) -> Path:
    """The core for the wheel with this platform tag, apart from the one that the checkout runs."""
    target = next(target for target, each in PLATFORMS.values() if each == tag)
    library = LIBRARY.parent / tag / LIBRARY.name
    build_library(target, library)
    return library


def gather_sycl() -> None:
    """The SYCL back end ships as source. In one folder with it, the core's headers include its core.h and vector.h."""
    folder = LIBRARY.with_name("sycl")
    shutil.copytree(HERE / "sycl", folder, dirs_exist_ok=True)
    generate()
    for name in "generated", "generated_grids", "instructions", "formats", "grid_formats", "lookup", "slice":
        shutil.copy(HERE / "include" / f"{name}.h", folder)


def build_library(target: str, library: Path) -> None:
    command = [*ZIG, "-target", target, *FLAGS, "-O3", "-s", "-shared", *map(str, SOURCES), "-o", str(library)]
    if "windows" in target:  # see cpu/system.h
        command += ["-ffreestanding", "-nostdlib", "-rtlib=compiler-rt", "-lkernel32", "-Wl,--entry,DllMainCRTStartup"]
    run_if_stale([command], [*SOURCES, *(HERE / "cpu").glob("*.h")], library)


def build_hexagon(folder: Path) -> None:
    """A program for qemu and a library for a phone, from the same objects. Only dots.c may use HVX."""
    source, scalar = HERE / "hexagon", "-mcpu=hexagonv66"
    zig = [*ZIG, "-target", "hexagon-linux-none", *FLAGS, "-O2", "-s", "-fPIC", "-fvisibility=hidden"]
    zig += ["-fno-unroll-loops", "-mllvm", "-hexagon-insert=false", "-mllvm", "-hexagon-bit=false"]  # slow to compile
    processors = {"ops": scalar, "skeleton": scalar, "dots": f"{scalar}+hvxv66+hvx_length128b"}
    objects = {name: str(folder / f"{name}.o") for name in processors}
    commands = [[*zig, cpu, "-c", str(source / f"{name}.c"), "-o", objects[name]] for name, cpu in processors.items()]
    link, program = [*zig, scalar, "-nostdlib", "-rtlib=compiler-rt", *objects.values()], folder / "emulated.bin"
    commands.append([*link, "-shared", "-o", str(folder / "libwebgguf_skel.so")])
    commands.append([*link, "-static", str(source / "emulator.c"), "-o", str(program)])
    run_if_stale(commands, list(source.iterdir()), program)


def run_if_stale(commands: Sequence[Sequence[str]], sources: Sequence[Path], product: Path) -> None:
    """Runs the commands, unless `product` came from the same commands, sources and core."""
    generate()
    headers = (HERE / "include").rglob("*.h")
    recipe = repr(commands).encode() + b"".join(path.read_bytes() for path in sorted([*headers, *sources]))
    digest, stamp = hashlib.sha256(recipe).hexdigest(), product.with_suffix(".stamp")
    if product.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    product.parent.mkdir(parents=True, exist_ok=True)
    product.unlink(missing_ok=True)  # a running process keeps the old file
    for command in commands:
        subprocess.run(command, check=True)
    stamp.write_text(digest)


if __name__ == "__main__":
    build()

"""Builds the C core as WASM into wasm/_built: with Emscripten if `emcc` is on PATH, and otherwise with ziglang."""

import shutil
import subprocess
from pathlib import Path
from runpy import run_path

HERE = Path(__file__).resolve().parent
BUILT = HERE / "_built"
SOURCES = sorted(HERE.glob("*.c"))
NATIVE = run_path(str(HERE.parent / "native_backends" / "build.py"))

FEATURES = ("-msimd128", "-matomics", "-mbulk-memory", "-mmutable-globals", "-mnontrapping-fptoint", "-msign-ext")
SIMD = {"plain": (), "relaxed": ("-mrelaxed-simd",)}
MEMORY = {"single": (), "shared": ("--shared-memory",)}
EXPORTS = ("core_interpreter", "core_start", "core_run", "core_serve", "__stack_pointer")
# web/executor/wasm/layout.ts leaves the first MiB to the module, and has the same maximum.
LINK = ("--no-entry", "--import-memory", "--initial-memory=1048576", "--max-memory=4294901760", "--strip-all")


def build() -> None:
    if emcc := shutil.which("emcc"):
        llvm = subprocess.run([Path(emcc).with_name("em-config"), "LLVM_ROOT"], check=True, capture_output=True)
        # emcc cannot link a standalone module with shared memory, so its linker is called directly.
        compiler, linker = [emcc], [str(Path(llvm.stdout.decode().strip()) / "wasm-ld")]
    else:
        compiler, linker = [*NATIVE["ZIG"], "-target", "wasm32-freestanding"], [*NATIVE["ZIG"][:-1], "wasm-ld"]
    commands = []
    for simd, simd_flags in SIMD.items():
        objects = [str(BUILT / f"{simd}-{source.stem}.o") for source in SOURCES]
        for source, output in zip(SOURCES, objects, strict=True):
            commands.append(
                [*compiler, *NATIVE["FLAGS"], "-O3", *FEATURES, *simd_flags, "-c", str(source), "-o", output]
            )
        for memory, memory_flags in MEMORY.items():
            product = BUILT / f"{simd}-{memory}.wasm"
            exports = [f"--export={name}" for name in EXPORTS]
            commands.append(
                [*linker, *LINK, "-z", "stack-size=65536", *memory_flags, *exports, *objects, "-o", str(product)]
            )
    NATIVE["run_if_stale"](commands, SOURCES, product)
    build_planes(compiler, linker)


def build_planes(compiler: list[str], linker: list[str]) -> None:
    """The small module with which the WebGPU executor reorders weights. Its memory is the caller's past one page."""
    source, output, product = HERE / "planes" / "gather.c", str(BUILT / "planes.o"), BUILT / "planes.wasm"
    link = "--no-entry", "--import-memory", "--strip-all", "-z", "stack-size=1024", "--export=gather_plane"
    commands = [
        [*compiler, *NATIVE["FLAGS"], "-O2", "-mcpu=mvp", "-fno-builtin", "-c", str(source), "-o", output],
        [*linker, *link, output, "-o", str(product)],
    ]
    NATIVE["run_if_stale"](commands, [source], product)


if __name__ == "__main__":
    build()

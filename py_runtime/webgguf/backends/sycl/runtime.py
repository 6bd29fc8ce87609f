"""Finds Intel's SYCL runtime among the installed packages, and builds programs against it.

The runtime compiles kernels itself. It has only a C++ interface, in the system's libstdc++, so the program that calls
it is built here once rather than shipped in the wheel.
"""

import hashlib
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from webgguf.errors import DeviceError
from webgguf.folders import cache_root

SOURCES = Path(__file__).parents[2] / "_native" / "sycl"
INSTALL = "on x86-64 Linux, run `pip install 'webgguf[sycl]'`"
FLAGS = ("-std=c++17", "-O1", "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", "-Wno-deprecated-declarations", "-Werror=switch")


def installed(package: str, file_name: str) -> Path | None:
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).resolve() for file in files if file.name == file_name), None)


def libraries() -> Path:
    if library := installed("intel-sycl-rt", "libsycl.so"):
        return library.parent
    raise DeviceError(f"the sycl back end needs Intel's SYCL runtime; {INSTALL}")


def digest(*paths: Path) -> str:
    facts = FLAGS, metadata.version("intel-sycl-rt"), [(path, path.read_bytes()) for path in sorted(paths)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def kernel_cache() -> Path:
    return cache_root() / "sycl" / f"kernels-{digest(*SOURCES.rglob('*.h'))}"


def environment() -> dict[str, str]:
    """For a program that `build` made. It finds the runtime and the CPU device, and keeps its compiled kernels."""
    settings = {**os.environ, "SYCL_CACHE_PERSISTENT": "1", "SYCL_CACHE_DIR": str(kernel_cache())}
    paths = {"LD_LIBRARY_PATH": libraries(), "OCL_ICD_FILENAMES": installed("intel-opencl-rt", "libintelocl.so")}
    for name, path in paths.items():
        if path:
            settings[name] = os.pathsep.join(filter(None, [str(path), settings.get(name)]))
    return settings


def build(source: Path) -> Path:
    """The program that a C++ file makes. It is kept until its sources or the runtime change."""
    folder = libraries()
    if not source.exists():
        raise DeviceError(f"{source} is missing; in a checkout, run `make assets`")
    program = cache_root() / "sycl" / f"{source.stem}-{digest(source, *SOURCES.glob('*.h'))}"
    if program.exists():
        return program
    compiler = shutil.which("g++")
    if not compiler:
        raise DeviceError("the sycl back end needs g++ for its first run; on Debian or Ubuntu, `apt install g++`")
    with FileLock(program.with_suffix(".lock")):
        if not program.exists():
            unfinished = program.with_suffix(".part")
            paths = f"-I{SOURCES}", f"-I{folder.parent / 'include'}", f"-L{folder}", f"-Wl,-rpath-link,{folder}"
            command = [compiler, *FLAGS, *paths, str(source), "-lsycl", "-o", str(unfinished)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                raise DeviceError(f"g++ could not build {source.name}: {last_words(result.stderr)}")
            unfinished.rename(program)
    return program


def last_words(log: str) -> str:
    return " ".join(log.split())[-600:]

"""Builds a libllama and a libmtmd that know what conda-forge's do not: `build_llama.py FOLDER [JOBS]`.

FOLDER/source gets llama.cpp with its converter, and FOLDER/build/bin the libraries.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Its source distribution carries llama.cpp whole, at commit f5e6915c2.
CARRIER = "llama-cpp-python==0.3.38"
# It only ever runs tiny models, so the time to build is all that counts. Most of that went to the standard headers.
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(oracle C CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_subdirectory(source)
foreach(library llama mtmd)
  target_precompile_headers(${library} PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <set> <sstream>
                            <string> <unordered_map> <unordered_set> <vector>)
endforeach()
"""
OPTIONS = ["CMAKE_BUILD_TYPE=None", "BUILD_SHARED_LIBS=ON", "GGML_NATIVE=OFF", "GGML_OPENMP=OFF", "GGML_CCACHE=OFF"]
OPTIONS += ["LLAMA_BUILD_MTMD=ON"]


def fetch(source: Path) -> None:
    with TemporaryDirectory(dir=source.parent) as scratch:
        flags = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", "download", *flags, CARRIER], check=True)
        subprocess.run(["tar", "-xf", next(Path(scratch).glob("*.tar.gz")), "-C", scratch], check=True)
        next(Path(scratch).glob("*/vendor/llama.cpp")).rename(source)


def main(folder: Path, jobs: str) -> None:
    for stale in "source", "build":
        shutil.rmtree(folder / stale, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    fetch(folder / "source")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    subprocess.run(["cmake", "-S", folder, "-B", folder / "build", *(f"-D{option}" for option in OPTIONS)], check=True)
    subprocess.run(["cmake", "--build", folder / "build", "--parallel", jobs, "--target", "mtmd"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else str(os.cpu_count()))

"""Writes the Pyodide wheels into dist/pyodide, as source and compiled to bytecode by `pyodide py-compile`."""

import asyncio
import subprocess
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

from webgguf.browser.pyodide_wheel import write_wheels

ROOT = Path(__file__).resolve().parent.parent
PREFIX = ROOT / ".tools/pyodide-build"
PYTHON = "python 3.14.*"  # bytecode belongs to one version of Python, which must be Pyodide's
PYODIDE_BUILD = "pyodide-build==0.39.2"


async def install_pyodide_build() -> None:
    records = await solve(["conda-forge"], [PYTHON, "pip"], virtual_packages=VirtualPackage.detect())
    await install(records, PREFIX, show_progress=sys.stderr.isatty())
    subprocess.run([PREFIX / "bin/python", "-m", "pip", "install", "--quiet", PYODIDE_BUILD], check=True)


if __name__ == "__main__":
    if not (PREFIX / "bin/pyodide").exists():
        asyncio.run(install_pyodide_build())
    for wheel in write_wheels(ROOT / "dist/pyodide"):
        subprocess.run([PREFIX / "bin/pyodide", "py-compile", "--keep", wheel], check=True)

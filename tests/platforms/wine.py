"""A Python for Windows, from conda-forge, under Wine."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rattler import BuildString, GenericVirtualPackage, PackageName, Subdir, Version, install, solve

from native_backends.build import ZIG

PYTHON = "3.12"
# Rust's standard library imports this function, which Wine 8 lacks.
PROCESS_PRNG = """
unsigned char SystemFunction036(void *to, unsigned long size);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) { return SystemFunction036(to, size); }
int DllMainCRTStartup(void) { return 1; }
"""


class WindowsPython(NamedTuple):
    folder: Path
    python: list[str]
    variables: dict[str, str]


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@contextmanager
def windows_python(folder: Path) -> Iterator[WindowsPython]:
    asyncio.run(_install(folder))
    (folder / "DLLs/_wmi.pyd").unlink()  # it crashes Wine 8, and `platform` does without
    (source := folder / "prng.c").write_text(PROCESS_PRNG)
    flags = ["-shared", "-nostdlib", "-ladvapi32", "-Wl,--entry,DllMainCRTStartup"]
    subprocess.run(
        [*ZIG, "-target", "x86_64-windows-gnu", source, *flags, "-o", folder / "bcryptprimitives.dll"], check=True
    )
    variables = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEPATH": windows_path(folder / "Library/bin"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase,d3dcompiler_47=n;winedbg.exe,mscoree,mshtml=d",  # Microsoft's, and not Wine's
        "LC_ALL": "C.UTF-8",  # for the names of files; the code page is still 1252
    }

    def run(*command: str) -> None:
        builtin_runtime = {"WINEDLLOVERRIDES": "winedbg.exe,mscoree,mshtml=d"}
        subprocess.run(command, env=os.environ | variables | builtin_runtime, stdin=subprocess.DEVNULL, check=True)

    (folder / "wine").mkdir()
    run("wineserver", "--persistent")  # or Wine boots again for each command
    try:
        run("wine", "winecfg", "-v", "win10")
        run(
            "wine", "reg", "add", r"HKCR\.js", "/v", "Content Type", "/d", "text/plain", "/f"
        )  # as some editors leave it
        yield WindowsPython(folder, ["wine", str(folder / "python.exe"), "-P"], variables)
    finally:
        run("wineserver", "--kill")  # this prefix's alone
        shutil.rmtree(folder, ignore_errors=True)


async def _install(folder: Path) -> None:
    windows = GenericVirtualPackage(PackageName("__win"), Version("10"), BuildString("0"))
    records = await solve(
        ["conda-forge"], [f"python {PYTHON}.*"], platforms=["win-64", "noarch"], virtual_packages=[windows]
    )
    await install(records, folder, platform=Subdir("win-64"), show_progress=False)

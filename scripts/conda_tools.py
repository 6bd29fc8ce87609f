"""Installs the tests' programs, or others, from conda-forge into a folder: `conda_tools.py PREFIX [PACKAGE...]`."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve

# Debian's lavapipe silently ends loops at 65,535 iterations. llama.cpp is the oracle for GGUF files.
PACKAGES = ["mesa-lavapipe 26.*", "llama.cpp ==9222 cpu*"]


async def main(prefix: str, *packages: str) -> None:
    records = await solve(["conda-forge"], packages or PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

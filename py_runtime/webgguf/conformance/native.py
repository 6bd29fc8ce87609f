"""Runs the suite on one native adapter, in a process of its own so that a hang or a crash takes nothing else along.

Its one argument is JSON, and it prints a line of JSON for each event.
"""

import asyncio
import json
import sys
from pathlib import Path

from webgguf.backends import native
from webgguf.backends.adapters import list_adapters, with_matrix_units
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.conformance.suite import Choice, run_suite
from webgguf.gguf.source import FileSource
from webgguf.program import Executor


async def main(
    device: int | str, matrix_units: bool, default_limits: bool, model: str | None, patterns: list[str], full: bool
) -> None:
    """`device` is a GPU adapter's index, or the name of a back end that has no adapters."""

    async def open_executor() -> Executor:
        if isinstance(device, str):
            return native.open_executor(device)
        adapter = list_adapters()[device]
        adapter = (matrix_units and with_matrix_units(adapter)) or adapter
        return NativeGpuExecutor(adapter.held_to_defaults() if default_limits else adapter)

    async for event in run_suite(open_executor, Choice(patterns, full), FileSource(Path(model)) if model else None):
        print(json.dumps(event), flush=True)


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))

"""What `plan` needs from this machine and from the network: devices with their memory, and headers without weights."""

import re
from contextlib import suppress
from typing import Any

from webgguf.api import runner
from webgguf.api.device_memory import memory_of, system_memory
from webgguf.api.devices import open_device
from webgguf.engine.layout import Machine, context_of
from webgguf.engine.options import BROWSER_BACKENDS, LoadOptions
from webgguf.engine.plan import Memory, Planner
from webgguf.engine.tower import tower_program
from webgguf.engine.tuning import gpu_speed
from webgguf.errors import Error
from webgguf.gguf.header import Header
from webgguf.gguf.source import FileSource
from webgguf.models import layer_count
from webgguf.models.entries import check_model
from webgguf.models.image_rows import image_rows_of
from webgguf.models.towers import read_projector
from webgguf.progress import StageProgress
from webgguf.sources import cache
from webgguf.sources.fetch import resolve
from webgguf.sources.projector import find_projector
from webgguf.sources.remote import HeaderReadError, only_header


def header_only(source: str, progress: StageProgress) -> Header:
    """Fetches no weights. A checkpoint in a folder is converted."""
    try:
        header = cache.header_of(FileSource(resolve(source, progress, only_header)))
    except HeaderReadError as read:
        (header,) = read.args
    check_model(header)
    return header


def tower_bytes(source: str, model: Header, machine: Machine, options: LoadOptions, progress: StageProgress) -> int:
    """Of the vision tower that an image would load, if there is one."""
    if not image_rows_of(model):
        return 0
    path = None
    with suppress(HeaderReadError):
        path = resolve(source, progress, only_header)
    try:
        if not (file := find_projector(source, path, options.mmproj, progress, only_header)):
            return 0
        header = cache.header_of(FileSource(file))
    except HeaderReadError as read:
        (header,) = read.args
    projector = read_projector(header, options.max_image_tokens)
    projector.check_against(model)
    return sum(buffer.size for buffer in tower_program(projector, machine, options.precision, sizes_only=True).buffers)


def parse_size(text: str) -> int:
    """GB is 10^9 bytes. GiB and G are 2^30."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    size = match and int(float(match[1]) * (1000 if match[3] == "b" else 1024) ** " kmgt".index(match[2] or " "))
    if not size or size < 1 << 20:
        raise ValueError(f"{text!r} is not a size of 1 MiB or more, such as 8GiB or 512MB")
    return size


async def find_machine(backend: str, device: int | None, threads: int | None) -> tuple[Machine, Memory | None]:
    if backend in BROWSER_BACKENDS:
        from webgguf.browser.headless import remote_machine

        return await remote_machine(backend, threads), system_memory()
    executor = await open_device(backend, device, threads)
    try:
        return Machine(executor.caps, await gpu_speed(executor)), memory_of(executor)
    finally:
        executor.close()


def given_memory(size: int, machine: Machine, found: Memory | None, unified: bool | None) -> Memory:
    """A size that is given for a GPU is its own memory, unless the GPU at hand is an integrated one."""
    caps = machine.device
    integrated = found is not None and found.unified and not caps.software and caps.backend != "webgpu"
    return Memory(size, not caps.gpu or (integrated if unified is None else unified))


def report(
    header: Header, machine: Machine, memory: Memory | None, options: LoadOptions, tower: int = 0
) -> dict[str, Any]:
    if memory is None:
        raise Error(f"{machine.device.adapter} does not tell how much memory it has; give --memory")
    planner = Planner(header, machine, memory, tower)
    needs = planner.needs(options)
    fits = planner.holds(needs)
    return {
        **{"model": header.name, "file_bytes": header.file_size, "layers": layer_count(header)},
        **{"backend": machine.device.backend, "adapter": machine.device.adapter},
        **{"context": context_of(header, options), "parallel": options.parallel, "kv_type": options.kv_type},
        **vars(needs),
        **{"device_bytes": needs.device_bytes, "total_bytes": needs.total_bytes},
        **{"memory_bytes": memory.size, "budget_bytes": memory.budget, "unified": memory.unified},
        **{"fits": fits, "max_context": planner.max_context(options), "gpu_layers": planner.gpu_layers(options)},
        "fits_without_experts": planner.fits_without_experts(options),
        "advice": [] if fits else planner.advice(options),
    }


def reports_for_other_gpus(header: Header, options: LoadOptions, tower: int) -> list[dict[str, Any]]:
    """Each real GPU after the fastest is judged on its own."""
    from webgguf.backends.adapters import list_adapters

    return [
        report(header, *runner.wait(find_machine("auto", index, options.threads)), options, tower) | {"device": index}
        for index, adapter in enumerate(list_adapters())
        if index and not adapter.caps.software
    ]

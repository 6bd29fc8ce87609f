"""The commands that look at this machine: `devices` and `bench`."""

import sys
import time
from dataclasses import asdict
from typing import Annotated, Any

import typer

from webgguf.api import runner
from webgguf.cli.common import (
    Backend,
    Context,
    Device,
    GpuLayers,
    Json,
    KvType,
    ModelName,
    Precision,
    Threads,
    describe,
    open_model,
    print_json,
)
from webgguf.errors import Error
from webgguf.program import EMULATED
from webgguf.tools.fetch import check_runnable, resolve
from webgguf.tools.host_memory import PeakMemory
from webgguf.tools.progress import terminal_progress


def devices(as_json: Json = False) -> None:
    """List the native adapters, fastest first, and the CPU. --device takes an adapter's index."""
    from webgguf.backends.adapters import list_adapters
    from webgguf.backends.cpu import CpuExecutor, instruction_sets

    found: list[dict[str, Any]] = [
        {
            "index": index,
            "name": adapter.caps.adapter,
            "backend": adapter.caps.backend,
            "driver": adapter.driver,
            "software": adapter.caps.software,
            "f16": adapter.caps.f16,
            "subgroups": adapter.caps.subgroup_min > 0,
            "max_binding_bytes": adapter.caps.max_binding_bytes,
        }
        for index, adapter in enumerate(list_adapters())
    ]
    cpu = CpuExecutor().caps
    if as_json:
        processor = {"name": cpu.adapter, "threads": cpu.threads, "instruction_sets": instruction_sets()}
        print_json({"devices": found, "cpu": processor})
        return
    for row in found:
        traits = [trait for trait in ("software", "f16", "subgroups") if row[trait]]
        traits.append(f"buffers up to {row['max_binding_bytes'] >> 20:,} MiB")
        print(f"{row['index']}  {row['backend']}  {row['name']}  ({', '.join(traits)})")
    print(f"-  cpu  {cpu.adapter}")
    if not found:
        print("No GPU adapter was found.", file=sys.stderr)


def bench(
    model: ModelName,
    prompt_tokens: Annotated[int, typer.Option("-p", min=1, help="Tokens to prefill.")] = 512,
    steps: Annotated[int, typer.Option("-n", min=1, help="Tokens to decode.")] = 128,
    depth: Annotated[int, typer.Option(min=0, help="Tokens already in the cache.")] = 0,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs, after one to warm up.")] = 5,
    temperature: Annotated[float, typer.Option(min=0, help="Above 0, sample as a chat does.")] = 0.0,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel, on a GPU.")] = False,
    backend: Backend = "auto",
    device: Device = None,
    threads: Threads = None,
    context: Context = None,
    precision: Precision = "auto",
    kv_type: KvType = "auto",
    gpu_layers: GpuLayers = None,
    as_json: Json = False,
) -> None:
    """Measure prefill and decode speed."""
    with terminal_progress() as progress:
        path = resolve(model, progress, check_runnable)
    context = context or depth + max(prompt_tokens + 1, steps + 2)
    started = time.perf_counter()
    with (
        PeakMemory() as memory,
        open_model(str(path), backend, device, context, precision, threads, kv_type, gpu_layers) as loaded,
    ):
        if EMULATED in loaded.info.adapter:
            raise Error(f"{loaded.info.adapter} has no speed to measure: an emulator's time says nothing of hardware")
        load_s = time.perf_counter() - started
        report = runner.wait(loaded._engine.measure(prompt_tokens, steps, depth, runs, temperature))
        if profile:
            report["profile"] = runner.wait(loaded._engine.profile(prompt_tokens, depth))
    report |= {"load_s": load_s, "peak_host_bytes": memory.peak, **asdict(loaded.info)}
    report |= {"model": path.name, "prompt_tokens": prompt_tokens, "steps": steps, "depth": depth, "runs": runs}
    if as_json:
        print_json(report)
        return
    print(f"{path.name}: {describe(loaded)}")
    for phase in ("prefill", "decode"):
        print(phase.ljust(12), "{median:,.1f} tokens/s ({min:,.1f} to {max:,.1f})".format(**report[f"{phase}_tps"]))
    print(f"first token  {report['first_token_ms']:,.1f} ms\nload         {load_s:.1f} s")
    print(f"memory       {loaded.info.device_bytes >> 20:,} MiB on the device, {memory.peak >> 20:,} MiB on the host")
    print(f"dispatches   {loaded.info.dispatches_per_token} a token")
    if profile:
        print_kernels(f"prefill of {report['profile']['prefill_rows']:,} tokens", report["profile"]["prefill"])
        print_kernels("decode", report["profile"]["decode"])


def print_kernels(title: str, phase: dict[str, Any]) -> None:
    kernels = phase["kernels"]
    total = sum(kernel["seconds"] for kernel in kernels)
    print(f"\n{title:<44}{'dispatches':>10}{'µs each':>10}{'share':>8}{'GB/s':>8}")
    for kernel in kernels:
        seconds, count = kernel["seconds"], kernel["dispatches"]
        bandwidth = f"{kernel['bytes'] / seconds / 1e9:,.0f}" if kernel["bytes"] and seconds else ""
        name = f"{kernel['kernel']:<16} {kernel['weights']}"
        print(f"{name:<44}{count:>10}{1e6 * seconds / count:>10,.1f}{seconds / total:>8.1%}{bandwidth:>8}")
    print(f"{1e3 * total:,.2f} ms apart, and {1e3 * phase['seconds']:,.2f} ms together")

"""The commands that look at this machine: `devices` and `bench`."""

import sys
from typing import Annotated, Any

import typer

from webgguf.cli.common import describe, open_model, print_json, printable
from webgguf.cli.flags import Json, LoadFlags, ModelName
from webgguf.cli.progress import terminal_progress
from webgguf.sources.fetch import check_runnable, resolve

spread = "{median:,.1f} {unit} ({min:,.1f} to {max:,.1f})".format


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
    prompt_tokens: Annotated[int, typer.Option("-p", min=1, help="Tokens to prefill, or in an encoder's texts.")] = 512,
    steps: Annotated[int, typer.Option("-n", min=1, help="Tokens to decode.")] = 128,
    depth: Annotated[
        list[int] | None, typer.Option(min=0, help="Tokens already in the cache. Repeat it for several. Default: 0.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs, after a warm-up.")] = 5,
    temperature: Annotated[float, typer.Option(min=0, help="Above 0, sample as a chat does.")] = 0.0,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel, on a GPU.")] = False,
    *,
    options: LoadFlags,
    as_json: Json = False,
) -> None:
    """Measure prefill, decode and the time to the first token; or an encoder's texts a second."""
    from webgguf.evaluate.speed import Workload, benchmark

    with terminal_progress() as progress:
        path = resolve(model, progress, check_runnable)
    workload = Workload(prompt_tokens, steps, depth or [0], runs, temperature, profile)
    info, report = benchmark(open_model, path, options, workload)
    if as_json:
        print_json(report)
        return
    print(f"{printable(path.name)}: {describe(info)}")
    if info.task != "generate":
        print(f"texts of {report['prompt_tokens']:,} tokens; median (least to most) of {runs} runs\n")
        for key, unit in ("texts_per_s", "texts/s"), ("encode_tps", "tokens/s"), ("one_text_ms", "ms for one text"):
            print(spread(unit=unit, **report[key]))
        print_costs(report)
        return
    print(f"-p {prompt_tokens} -n {steps} at temperature {temperature:g}; median (least to most) of {runs} runs")
    print_speeds(report)
    print_costs(report)
    print(f"dispatches   {report['dispatches_per_token']} a token")
    if profile:
        print_kernels(f"prefill of {report['profile']['prefill_rows']:,} tokens", report["profile"]["prefill"])
        print_kernels("decode", report["profile"]["decode"])


def print_speeds(report: dict[str, Any]) -> None:
    parallel = report["parallel"]
    if parallel > 1:
        print(f"{parallel} requests at once; prefill and decode are their totals")
    for speed in report["depths"]:
        print(f"\ndepth        {speed['depth']:,}")
        for phase in ("prefill", "decode"):
            print(phase.ljust(12), spread(unit="tokens/s", **speed[f"{phase}_tps"]))
        if parallel > 1:
            print("each request", spread(unit="tokens/s", **speed["request_decode_tps"]))
        tail = f"; 95th percentile {speed['first_token_p95_ms']:,.1f}" if parallel > 1 else ""
        print("first token ", spread(unit="ms", **speed["first_token_spread_ms"]) + tail)


def print_costs(report: dict[str, Any]) -> None:
    print(f"\nload         {report['load_s']:.1f} s")
    on_device, on_host = report["device_bytes"] >> 20, report["peak_host_bytes"] >> 20
    print(f"peak memory  {on_device:,} MiB on the device, {on_host:,} MiB on the host")
    print("versions    ", "; ".join(f"{name} {version}" for name, version in report["versions"].items()))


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

"""A short run that tells how fast a GPU is, which no feature or limit does, and what prefill makes of that."""

import json
import math
import struct
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

from webgguf.compiler.probe import probe_program
from webgguf.engine.kept import keep, recall
from webgguf.gguf.header import Header
from webgguf.gguf.source import BytesSource
from webgguf.program import Caps, Executor, GpuExecutor

MIN_SECONDS = 0.002  # of one sample; browsers round timestamps to 0.1 ms
MAX_REPEAT = 1024
WORTH_ROUNDING = 1.3  # how much faster bytes must be; in hardware they are 2 to 4 times faster, and emulated slower
MATRICES_WORTH = 1.3  # the same for matrix units, against floats or half the rate of bytes, which is what tiles reach
SUBNORMAL = 3 * 2**-24
KEPT_SECONDS = 7 * 86400  # a device that was busy when it was measured gets another chance
SUBMIT_SECONDS = 0.1  # Windows resets a GPU after 2 s, and a page stutters long before
EFFICIENCY = 0.25  # the share of the probe's rate that the slowest prefill kernels reach
UNKNOWN_FLOPS = 2e11  # a slow phone's


class Speed(NamedTuple):
    flops: float = 0  # 0 if the device has no clock to tell
    fast_bytes: bool = False
    fast_matrices: bool = False
    cores: int = 1  # a power of two
    keeps_subnormals: bool = False


_known: dict[Caps, Speed] = {}


async def gpu_speed(executor: Executor) -> Speed:
    """Kept between runs, for each adapter and driver. Measuring it replaces the executor's Program."""
    caps = replace(executor.caps, reason="")
    if caps.software or not caps.gpu:
        return Speed()
    if caps not in _known:
        driver = cast(GpuExecutor, executor).details()["driver"]
        name = f"{zlib.crc32(repr((caps, driver)).encode()):08x}.json"
        speed = _parsed(await recall(name))
        if not speed:
            speed = await _measure(executor)
            await keep(name, json.dumps({"measured_at": time.time(), "speed": speed._asdict()}).encode())
        _known[caps] = speed
    return _known[caps]


def _parsed(text: bytes | None) -> Speed | None:
    """None if it is missing, damaged or old."""
    with suppress(ValueError, TypeError, KeyError):
        record = json.loads(text or "")
        speed, age = Speed(**record["speed"]), time.time() - record["measured_at"]
        if 0 <= age < KEPT_SECONDS and 0 <= speed.flops < math.inf and speed.cores >= 1:
            return speed
    return None


async def _measure(executor: Executor) -> Speed:
    program, products = probe_program(executor.caps)
    await executor.load(program, BytesSource(b""))
    executor.write(0, 0, struct.pack("<2e", SUBNORMAL, 0))
    executor.submit("subnormal")
    keeps_subnormals = await executor.read(0, 0, 4) == struct.pack("<f", SUBNORMAL)
    executor.write(0, 0, bytes(4))
    rates = dict.fromkeys(products, 0.0)
    for entry in [*rates] * 3:  # the best of three, as the first runs wake the clocks
        rates[entry] = max(rates[entry], products[entry] * await _runs_a_second(cast(GpuExecutor, executor), entry))
    floats, packed = rates["floats"], rates.get("bytes", 0)
    if not floats:
        return Speed(keeps_subnormals=keeps_subnormals)
    cores = 1 << max(0, round(math.log2(floats / rates["one_core"])))
    fast_matrices = rates.get("matrices", 0) > MATRICES_WORTH * max(floats, packed / 2)
    return Speed(2 * floats, packed > WORTH_ROUNDING * floats, fast_matrices, cores, keeps_subnormals)


async def _runs_a_second(executor: GpuExecutor, entry: str) -> float:
    repeat = 1
    while (seconds := await executor.gpu_seconds(entry, 1, repeat)) is not None:
        if seconds >= MIN_SECONDS or repeat >= MAX_REPEAT:
            return repeat / max(seconds, MIN_SECONDS)
        repeat = min(MAX_REPEAT, math.ceil(repeat * 1.5 * MIN_SECONDS / max(seconds, MIN_SECONDS / 16)))
    return 0.0


def tuned(caps: Caps, speed: Speed, precision: str) -> Caps:
    """`f32` is the reference, so it rounds no activation."""
    caps = replace(caps, cores=speed.cores, keeps_subnormals=speed.keeps_subnormals)
    if precision == "f32" or not speed.fast_matrices:
        caps = replace(caps, matrix_side=0)
    if precision == "f32" or not speed.fast_bytes:
        caps = replace(caps, packed_dot=False)
    return caps


def prefill_rows(caps: Caps, speed: Speed, cells: int) -> int:
    """`cells` is the context of all the sequences together."""
    if caps.prefill_rows:
        return caps.prefill_rows
    if caps.software:
        return 32
    if (speed.flops > 1e13 or speed.cores >= 64) and caps.max_binding_bytes >= 1 << 30:
        return min(2048, max(512, 1 << (cells - 1).bit_length()))  # enough tiles to fill an H100
    return 512


def encoder_rows(caps: Caps, speed: Speed) -> int:
    """An encoder is narrow, so it takes more of its rows to fill a device."""
    return prefill_rows(caps, speed, cells=1 << 20) * 4


def tokens_per_submit(header: Header, speed: Speed, context: int) -> float:
    """How many tokens a GPU can prefill in one short submit, even at the context's end. It may be less than one."""
    width, layers = (header.get(f"{header.architecture}.{key}", int) for key in ("embedding_length", "block_count"))
    weights = sum(math.prod(tensor.shape) for tensor in header.tensors.values())
    return SUBMIT_SECONDS * EFFICIENCY * (speed.flops or UNKNOWN_FLOPS) / (2 * weights + 8 * context * width * layers)

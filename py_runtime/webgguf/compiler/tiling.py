"""Picks a matmul kernel and its shape from the sizes and the device's caps. Timings are from an H100 or H200."""

from typing import NamedTuple

from webgguf.program import Caps

SLICE = 32  # weights that a decoder yields at once

MATVEC_THREADS = 256
MATVEC_LANES = 32  # threads that share a row
TALL_LANES = 16  # where there are more rows than columns; up to a fifth faster on K-quants
MATVEC_MIN_GROUPS = 256  # that fill the device
MATVEC_MANY_ROWS = 32000  # a vocabulary's worth; from here on, a team takes two rows
# This fits the default 16 KiB of shared memory. The best shape for each matrix made a step of 8 only 7% faster.
FEW_THREADS, FEW_LANES, FEW_TOKENS = 128, 16, 4
FEW_MANY_ROWS = 4096  # from here on, four rows a team still make 128 workgroups
TILE_TOKENS = 64
NARROW_TOKENS = 128  # from here on, activations may be rounded to fewer bits
INT8_TILE = 64, 64  # weight rows and tokens; 64 by 128 was as fast on 2,048 tokens, and 128 by 128 was 8% slower
MATRIX_SHARED_BYTES = 36 << 10
EXPERT_TILE_TOKENS = 32  # an expert of 128, with 8 used, gets this many of 512 tokens
WIDE_SLICES = 128  # from here on, if outputs are too few to fill the device, each gets a workgroup


class Tiling(NamedTuple):
    kernel: str
    outputs: int  # of each token, that one workgroup computes
    tokens: int  # that one workgroup computes
    params: dict[str, int]
    staging: str = ""  # the form that stage_x.wgsl first gives the activations, if any


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def choose_tiling(
    caps: Caps, tokens: int, width: int, outputs: int, matrices: int, routed: bool, quantized: bool, stepping: bool
) -> Tiling:
    """`matrices` is 2 when each output takes a row of a gate and a row of an up matrix, and otherwise 1."""
    if caps.software:
        rows, tokens = 4 // matrices, min(tokens, 4)
        return Tiling("matmul_serial", 32 * rows, tokens, {"threads": 32, "rows": rows})
    if stepping and tokens > 1:
        rows = (4 if outputs * matrices >= FEW_MANY_ROWS else 2) // matrices
        shape = {"threads": FEW_THREADS, "lanes": FEW_LANES, "rows": rows}
        return Tiling("matvec_few", FEW_THREADS // FEW_LANES * rows, FEW_TOKENS, shape)
    if quantized and tokens >= NARROW_TOKENS and not routed:
        if caps.matrix_units and caps.max_shared_bytes >= MATRIX_SHARED_BYTES:
            return Tiling("matmul_matrix", 128 // matrices, 128, {"threads": 256}, "f16")
        if caps.packed_dot:
            rows, tokens = INT8_TILE
            return Tiling(
                "matmul_int8",
                rows // matrices,
                tokens,
                {"threads": rows * tokens // 64, "rows": rows},
                "int8",
            )
    if tokens > 1:
        return Tiling("matmul_tiled", 64 // matrices, EXPERT_TILE_TOKENS if routed else TILE_TOKENS, {"threads": 128})

    slices = ceil_div(width, SLICE)
    if slices >= WIDE_SLICES and outputs <= MATVEC_MIN_GROUPS:
        return Tiling("matvec_wide", 1, 1, {"threads": MATVEC_THREADS})
    # Shapes were timed within whole tokens, where short kernels win: a large model's weights evict their code.
    lanes = min(TALL_LANES if outputs > width else MATVEC_LANES, next_power_of_two(max(slices, 4)))
    rows = 2 // matrices if outputs >= MATVEC_MANY_ROWS else 1
    threads = MATVEC_THREADS // (2 if rows > 1 or outputs * lanes < MATVEC_MIN_GROUPS * MATVEC_THREADS else 1)
    return Tiling("matvec", threads // lanes * rows, 1, {"threads": threads, "lanes": lanes, "rows": rows})

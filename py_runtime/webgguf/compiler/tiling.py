"""Picks a matmul kernel and its shape from the sizes and the device's caps. Timings are from an H100 or H200."""

from typing import NamedTuple

from webgguf.gguf.formats import FORMATS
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
EXPERT_TILE_TOKENS = 32  # an expert of 128, with 8 used, gets this many of 512 tokens
WIDE_SLICES = 128  # from here on, if outputs are too few to fill the device, each gets a workgroup


class Product(NamedTuple):
    tokens: int
    width: int
    outputs: int  # of each product
    matrices: int  # 2 when each output takes a row of a gate and a row of an up matrix, and otherwise 1
    products: int  # that each token makes, with a stack of matrices
    experts: int  # among which those are routed, if they are
    formats: frozenset[str]


class MatrixTile(NamedTuple):
    """As matmul_matrix.wgsl has them, but with `rows` and `tokens` counted in matrices."""

    rows: int
    tokens: int
    depth: int
    across: int
    down: int
    splits: int
    stages: int = 1
    halves: bool = True


class Int8Tile(NamedTuple):
    """As matmul_int8.wgsl has them."""

    rows: int
    tokens: int
    depth: int
    own: int


# Largest first.
MATRIX_TILES = (
    MatrixTile(8, 8, 1, 2, 2, 1),
    MatrixTile(8, 4, 2, 2, 2, 1),
    MatrixTile(4, 4, 4, 2, 2, 2),
    MatrixTile(2, 2, 8, 1, 1, 8),
    MatrixTile(2, 1, 8, 1, 1, 8),
    MatrixTile(1, 1, 16, 1, 1, 8),
)
INT8_TILES = (Int8Tile(64, 64, 1, 8), Int8Tile(32, 32, 4, 4), Int8Tile(32, 16, 8, 4), Int8Tile(16, 16, 16, 4))


class Tiling(NamedTuple):
    kernel: str
    outputs: int  # of each token, that one workgroup computes
    tokens: int  # that one workgroup computes
    params: dict[str, int]
    staging: str = ""  # the form that stage_x.wgsl first gives the activations, if any
    shared_bytes: int = 0


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def matrix_tiling(caps: Caps, product: Product, tile: MatrixTile) -> Tiling:
    side, teams = caps.matrix_side, tile.across * tile.down * tile.splits
    rows, tokens = tile.rows * side, tile.tokens * side
    params = tile._asdict() | {"rows": rows, "side": side, "subgroup": caps.matrix_subgroup}
    params["threads"] = teams * caps.matrix_subgroup
    params["halves"] = tile.halves and all(FORMATS[name].block > 1 for name in product.formats)
    del params["tokens"]
    words = max(tile.stages * (rows + tokens) * (4 * tile.depth + 1), tile.splits * tile.down * side * (rows // 4 + 1))
    return Tiling("matmul_matrix", rows // product.matrices, tokens, params, "f16", 16 * words)


def int8_tiling(product: Product, tile: Int8Tile) -> Tiling:
    rows, tokens, depth, own = tile
    params = {"threads": rows * tokens // own**2 * depth, "rows": rows, "depth": depth, "own": own}
    words = max(depth * (3 * (rows + tokens) + 4), rows * tokens * depth // 4 if depth > 1 else 0)
    return Tiling("matmul_int8", rows // product.matrices, tokens, params, "int8", 16 * words)


def largest_that_fills(caps: Caps, product: Product, tilings: list[Tiling]) -> Tiling:
    """Larger tiles load less for each product, so long as they are full and there is one for each core."""
    runs = min(product.experts, product.tokens * product.products) or product.products
    tokens = ceil_div(product.tokens * product.products, runs)
    fitting = [tiling for tiling in tilings if tiling.shared_bytes <= caps.max_shared_bytes]
    for tiling in fitting:
        groups = runs * ceil_div(product.outputs, tiling.outputs) * ceil_div(tokens, tiling.tokens)
        if groups >= caps.cores and tiling.tokens <= max(tokens, fitting[-1].tokens):
            return tiling
    return fitting[-1]


def choose_tiling(caps: Caps, product: Product, few: bool) -> Tiling:
    """`few` says that the tokens are too few for the f32 tiles."""
    tokens, width, matrices = product.tokens, product.width, product.matrices
    outputs = product.outputs * product.products
    if caps.software:
        rows, tokens = 4 // matrices, min(tokens, 4)
        return Tiling("matmul_serial", 32 * rows, tokens, {"threads": 32, "rows": rows})
    if tokens > 1:
        if caps.matrix_side and not product.formats & {"f32", "bf16"} and width % SLICE == 0:
            return largest_that_fills(caps, product, [matrix_tiling(caps, product, tile) for tile in MATRIX_TILES])
        if caps.packed_dot and all(FORMATS[name].block > 1 for name in product.formats):
            return largest_that_fills(caps, product, [int8_tiling(product, tile) for tile in INT8_TILES])
        if not few:
            tokens = EXPERT_TILE_TOKENS if product.experts else TILE_TOKENS
            return Tiling("matmul_tiled", 64 // matrices, tokens, {"threads": 128, "depth": 1})
    if tokens > 1:
        rows = (4 if outputs * matrices >= FEW_MANY_ROWS else 2) // matrices
        shape = {"threads": FEW_THREADS, "lanes": FEW_LANES, "rows": rows}
        return Tiling("matvec_few", FEW_THREADS // FEW_LANES * rows, FEW_TOKENS, shape)

    slices = ceil_div(width, SLICE)
    if slices >= WIDE_SLICES and outputs <= MATVEC_MIN_GROUPS:
        return Tiling("matvec_wide", 1, 1, {"threads": MATVEC_THREADS})
    # Shapes were timed within whole tokens, where short kernels win: a large model's weights evict their code.
    lanes = min(TALL_LANES if outputs > width else MATVEC_LANES, next_power_of_two(max(slices, 4)))
    rows = 2 // matrices if outputs >= MATVEC_MANY_ROWS else 1
    threads = MATVEC_THREADS // (2 if rows > 1 or outputs * lanes < MATVEC_MIN_GROUPS * MATVEC_THREADS else 1)
    return Tiling("matvec", threads // lanes * rows, 1, {"threads": threads, "lanes": lanes, "rows": rows})

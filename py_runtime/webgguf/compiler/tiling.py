"""Picks a matmul kernel and its shape from the sizes and the device's caps. Timings are from an H100 or H200."""

from functools import lru_cache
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
FLOAT_TILE = 64  # weight rows, and tokens
FLOAT_TILE_FILL = 1 / 8  # with fewer workgroups a core than this, as for a router, `matvec_few` is faster
EXPERT_TILE_TOKENS = 32  # an expert of 128, with 8 used, gets this many of 512 tokens
FLOAT_RUN = 8  # weights that a thread of matvec_wide.wgsl takes at once; of other formats, and ragged rows, a slice
WIDE_RUNS = 128  # from here on, if outputs are too few to fill the device, each gets a workgroup
# matvec_held.wgsl, from sweeps within whole layers of a 0.6B, 1.7B, 8B and 30B-A3B model.
HELD_THREADS = 256
HELD_COLUMNS = 192  # at most; their activations then fit the default 16 KiB of shared memory
HELD_PASS_COLUMNS = 64  # where one token takes several passes anyway
HELD_FILL = 2  # workgroups for each core, below which a team takes fewer rows
# Their slices take more registers. The ternary formats' were not timed, and take as many as Q2_K's.
HELD_ROWS = {"q8_0": 4, "q2_k": 4, "q4_k": 4, "q3_k": 2, "q5_k": 2, "q6_k": 2, "tq1_0": 4, "tq2_0": 4}
LONGEST_SPAN = 32  # threads that add by shuffles


class Product(NamedTuple):
    tokens: int  # that it is likely to get
    width: int
    outputs: int  # of each product
    matrices: int  # 2 when each output takes a row of a gate and a row of an up matrix, and otherwise 1
    products: int  # that each token makes, with a stack of matrices
    experts: int  # among which those are routed, if they are
    formats: frozenset[str]

    def groups(self, outputs: int, tokens: int) -> int:
        """How many tiles of that size it has, if routing is even."""
        return self.runs * ceil_div(self.outputs, outputs) * ceil_div(self.run_tokens, tokens)

    @property
    def runs(self) -> int:
        """Of tokens that share their weights."""
        return min(self.experts, self.tokens * self.products) or self.products

    @property
    def run_tokens(self) -> int:
        return ceil_div(self.tokens * self.products, self.runs)


class Tiling(NamedTuple):
    kernel: str
    outputs: int  # of each token, that one workgroup computes
    tokens: int  # that one workgroup computes
    params: dict[str, int]
    staging: str = ""  # the form that a dispatch of its own first gives the activations, if any
    shared_bytes: int = 0
    fill: float = 0.0  # the workgroups that it needs for each core, to be faster than the next smaller one


class MatrixTile(NamedTuple):
    """matmul_matrix.wgsl says what the fields mean."""

    own: int
    across: int
    down: int
    splits: int
    depth: int
    fill: float

    def tiling(self, caps: Caps, matrices: int) -> Tiling:
        own, across, down, splits, depth, fill = self
        block, threads = own * caps.matrix_side, across * down * splits * caps.matrix_subgroup
        params = {"own": own, "across": across, "down": down, "splits": splits, "depth": depth, "threads": threads}
        params |= {"side": caps.matrix_side, "subgroup": caps.matrix_subgroup}
        words = splits * (across + down) * (block * (4 * depth // splits + 1) + 4)
        return Tiling("matmul_matrix", across * block // matrices, down * block, params, "f16", 16 * words, fill)


class Int8Tile(NamedTuple):
    """matmul_int8.wgsl says what the fields mean."""

    rows: int
    tokens: int
    own: int
    depth: int
    fill: float

    def tiling(self, caps: Caps, matrices: int) -> Tiling:
        rows, tokens, own, depth, fill = self
        params = {"threads": rows * tokens // own**2 * depth, "rows": rows, "depth": depth, "own": own}
        words = max(depth * (3 * (rows + tokens) + 4), rows * tokens * depth // 4 if depth > 1 else 0)
        return Tiling("matmul_int8", rows // matrices, tokens, params, "int8", 16 * words, fill)


class HeldShape(NamedTuple):
    """matvec_held.wgsl says what the fields mean. A gate's row and an up's count as two."""

    columns: int
    teams: int
    rows: int
    batch: int
    tokens: int
    staged: bool = False

    def tiling(self, caps: Caps, matrices: int) -> Tiling:
        columns, teams, rows, batch, tokens, staged = self
        threads, span = columns * teams, min(caps.subgroup_min, LONGEST_SPAN)
        params = {"threads": threads, "columns": columns, "batch": batch // matrices, "span": span}
        shared_bytes = tokens * (4 * (rows + 1) * threads // span + (0 if staged else 80 * columns))
        return Tiling("matvec_held", teams * rows // matrices, tokens, params, "int16" if staged else "", shared_bytes)


# Largest first. Each won for some matrix of a 0.6B, 1.7B or 8B model, at 16, 128, 512 or 2,048 tokens.
MATRIX_TILES = (
    MatrixTile(own=4, across=2, down=2, splits=1, depth=1, fill=1.5),
    MatrixTile(own=4, across=2, down=2, splits=2, depth=2, fill=1),
    MatrixTile(own=2, across=2, down=2, splits=1, depth=2, fill=1.5),
    MatrixTile(own=2, across=2, down=2, splits=2, depth=4, fill=1),
    MatrixTile(own=2, across=1, down=2, splits=4, depth=4, fill=1),
    MatrixTile(own=2, across=1, down=1, splits=4, depth=4, fill=1),
    MatrixTile(own=1, across=2, down=1, splits=2, depth=4, fill=1.5),
    MatrixTile(own=1, across=1, down=1, splits=4, depth=8, fill=2),
    MatrixTile(own=1, across=1, down=1, splits=8, depth=16, fill=0),
)
INT8_TILES = (
    Int8Tile(rows=64, tokens=64, own=8, depth=1, fill=3),
    Int8Tile(rows=32, tokens=32, own=4, depth=4, fill=1),
    Int8Tile(rows=16, tokens=16, own=4, depth=8, fill=2),
    Int8Tile(rows=16, tokens=16, own=4, depth=16, fill=0),
)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


@lru_cache(1024)  # every layer asks the same
def choose_tiling(caps: Caps, product: Product, few: bool, step: bool = False) -> Tiling:
    """`few` says that the tokens are too few for the f32 tiles. A `step` rounds activations to 16 bits at least."""
    matrices = product.matrices
    if caps.software:
        rows = 4 // matrices
        return Tiling("matmul_serial", 32 * rows, min(product.tokens, 4), {"threads": 32, "rows": rows})
    packed = caps.packed_dot and all(FORMATS[name].block > 1 for name in product.formats)
    on_matrix_units = caps.matrix_side and not product.formats & {"f32", "bf16"} and product.width % SLICE == 0
    if step and packed and caps.subgroup_min and (product.run_tokens <= FEW_TOKENS or not on_matrix_units):
        return (_held_for_one_token if product.run_tokens == 1 else _held_for_few_tokens)(caps, product)
    if product.tokens == 1:
        return _for_one_token(product)
    if on_matrix_units:
        return _largest_that_fills(caps, product, [tile.tiling(caps, matrices) for tile in MATRIX_TILES])
    if packed and not step:
        return _largest_that_fills(caps, product, [tile.tiling(caps, matrices) for tile in INT8_TILES])
    outputs, tokens = FLOAT_TILE // matrices, EXPERT_TILE_TOKENS if product.experts else FLOAT_TILE
    if not few and product.groups(outputs, tokens) >= FLOAT_TILE_FILL * caps.cores:
        return Tiling("matmul_tiled", outputs, tokens, {"threads": 128, "depth": 1})
    rows = (4 if product.outputs * product.products * matrices >= FEW_MANY_ROWS else 2) // matrices
    shape = {"threads": FEW_THREADS, "lanes": FEW_LANES, "rows": rows}
    return Tiling("matvec_few", FEW_THREADS // FEW_LANES * rows, FEW_TOKENS, shape)


def _largest_that_fills(caps: Caps, product: Product, tilings: list[Tiling]) -> Tiling:
    """Larger tiles load less for each product, so long as they are full and there are enough for every core."""
    fitting = [tiling for tiling in tilings if tiling.shared_bytes <= caps.max_shared_bytes]
    if caps.tile is not None:
        return fitting[min(caps.tile, len(fitting) - 1)]
    for tiling in fitting:
        full = tiling.tokens <= max(product.run_tokens, fitting[-1].tokens)
        if full and product.groups(tiling.outputs, tiling.tokens) >= tiling.fill * caps.cores:
            return tiling
    return fitting[-1]


def _held_for_one_token(caps: Caps, product: Product) -> Tiling:
    """All of a team's rows are in flight at once, so it takes as many as its registers hold, if there are enough."""
    slices, most = product.width // SLICE, min(HELD_ROWS.get(name, 8) for name in product.formats)

    def tilings(columns: int, most: int) -> list[Tiling]:
        shapes = (HeldShape(columns, HELD_THREADS // columns, rows, rows, 1) for rows in (8, 4, 2) if rows <= most)
        return [shape.tiling(caps, product.matrices) for shape in shapes]

    if slices <= HELD_COLUMNS:
        in_one_pass = tilings(_whole_spans(slices), most)
        if in_one_pass[0].shared_bytes <= caps.max_shared_bytes:
            return _first_that_fills(caps, product, in_one_pass)
    return _first_that_fills(caps, product, tilings(HELD_PASS_COLUMNS, min(most, 4)))  # with the next pass's


def _held_for_few_tokens(caps: Caps, product: Product) -> Tiling:
    """Rounding them in each workgroup saves a dispatch, which pays if no core has to do it twice."""
    slices, tokens = product.width // SLICE, min(next_power_of_two(product.run_tokens), FEW_TOKENS)
    passes = ceil_div(slices, HELD_COLUMNS)
    columns = _whole_spans(ceil_div(slices, passes))
    teams = HELD_THREADS // columns
    for rows in (4, 8, 16, 32) if teams > 1 and passes == 1 else ():
        tiling = HeldShape(columns, teams, rows, min(rows // 2, 4), tokens).tiling(caps, product.matrices)
        if product.groups(tiling.outputs, tokens) <= caps.cores and tiling.shared_bytes <= caps.max_shared_bytes:
            return tiling
    shapes = (HeldShape(columns, 1, rows, 4 if passes > 1 else 2, tokens, staged=True) for rows in (16, 8))
    return _first_that_fills(caps, product, [shape.tiling(caps, product.matrices) for shape in shapes])


def _first_that_fills(caps: Caps, product: Product, tilings: list[Tiling]) -> Tiling:
    filling = (each for each in tilings if product.groups(each.outputs, each.tokens) >= HELD_FILL * caps.cores)
    return next(filling, tilings[-1])


def _whole_spans(threads: int) -> int:
    return ceil_div(threads, LONGEST_SPAN) * LONGEST_SPAN


def _for_one_token(product: Product) -> Tiling:
    width, outputs, slices = product.width, product.outputs * product.products, ceil_div(product.width, SLICE)
    run = FLOAT_RUN if width % SLICE == 0 and all(FORMATS[name].block == 1 for name in product.formats) else SLICE
    if (runs := ceil_div(width, run)) >= WIDE_RUNS and outputs <= MATVEC_MIN_GROUPS:
        shape = {"threads": MATVEC_THREADS, "lanes": MATVEC_LANES, "quads": run // 4, "runs": runs}
        return Tiling("matvec_wide", 1, 1, shape)
    # Shapes were timed within whole tokens, where short kernels win: a large model's weights evict their code.
    lanes = min(TALL_LANES if outputs > width else MATVEC_LANES, next_power_of_two(max(slices, 4)))
    rows = 2 // product.matrices if outputs >= MATVEC_MANY_ROWS else 1
    threads = MATVEC_THREADS // (2 if rows > 1 or outputs * lanes < MATVEC_MIN_GROUPS * MATVEC_THREADS else 1)
    return Tiling("matvec", threads // lanes * rows, 1, {"threads": threads, "lanes": lanes, "rows": rows})

"""A Program that only does arithmetic, to find out how fast a GPU is at it."""

from webgguf.compiler.shaders import Shaders
from webgguf.program import Buffer, Caps, Program

GROUPS, THREADS, STEPS = 1024, 256, 2048
PRODUCTS = GROUPS * THREADS * STEPS  # in `floats`: 20 µs on an H100, and 5 ms on a phone
MATRIX_STEPS = 128
LONG_STEPS = 32 * STEPS  # so that one workgroup runs for longer than it takes to start


def probe_program(caps: Caps) -> tuple[Program, dict[str, int]]:
    """Also gives the multiply-adds in each entry.

    Those are `floats`, `one_core` and, where the device has them, `bytes` and `matrices`. The entry `subnormal`
    widens the f16 at the start of the buffer to an f32.
    """
    program, products = Program([Buffer("result", 4096, "state")]), {}
    shaders = Shaders(program, caps)

    def add(entry: str, count: int, kernel: str, groups: int, **params: int) -> None:
        program.entries[entry] = [shaders.dispatch(kernel, {"result": 0}, (groups, 1, 0), threads=THREADS, **params)]
        products[entry] = count

    add("floats", PRODUCTS, "probe", GROUPS, steps=STEPS, packed=False)
    add("one_core", THREADS * LONG_STEPS, "probe", 1, steps=LONG_STEPS, packed=False)
    if caps.packed_dot:
        add("bytes", 4 * PRODUCTS, "probe", GROUPS, steps=STEPS, packed=True)
    if side := caps.matrix_side:
        count = GROUPS * THREADS // caps.matrix_subgroup * MATRIX_STEPS * side**3
        add("matrices", count, "probe_matrix", GROUPS, steps=MATRIX_STEPS, side=side)
    program.entries["subnormal"] = [shaders.dispatch("probe_subnormal", {"result": 0}, (1, 1, 0))]
    return program, products

"""A Program that only does arithmetic, to find out how fast a GPU is at it."""

from webgguf.compiler.shaders import Shaders
from webgguf.program import Buffer, Caps, Program

GROUPS, THREADS, STEPS = 1024, 256, 2048
INSTRUCTIONS = GROUPS * THREADS * STEPS  # in an entry: 20 µs on an H100, and 5 ms on a phone


def probe_program(caps: Caps) -> Program:
    """Its entries are `floats` and, where the device has packed dot products, `bytes`."""
    program = Program([Buffer("result", 64, "state")])
    shaders = Shaders(program, caps)
    for entry in ("floats", "bytes") if caps.packed_dot else ("floats",):
        sizes = {"threads": THREADS, "steps": STEPS, "packed": entry == "bytes"}
        program.entries[entry] = [shaders.dispatch("probe", {"result": 0}, (GROUPS, 1, 0), **sizes)]
    return program

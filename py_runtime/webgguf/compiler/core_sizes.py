"""The sizes that the C core works in. native_backends/generate.py gives C every one, so this file imports nothing."""

AXES = 4  # of a view
PANEL = 16  # rows of a matrix that are stored together
SLICE = 32  # weights that are decoded at a time

# Attention.
CHUNK = 32  # cells that are widened to f32 at a time
QUERIES = 32  # in a prefill tile
SPANS = 16  # the most pieces that one row's context is cut into
WIDEST = 16  # lanes on any target; heads are padded to this in the core's own buffers

# Of structs, each of which asserts its size where it is declared.
QUANTIZED_BYTES = 48
REMAINDER_BYTES = 52
CANDIDATE_BYTES = 12
CANDIDATE_LISTS = 4  # rows that are sampled at once, each with room for a whole vocabulary

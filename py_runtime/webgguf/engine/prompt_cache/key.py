"""All that a saved prompt's state depends on, but for its tokens."""

from collections.abc import Awaitable

from webgguf.engine import kept_layout
from webgguf.engine.prompt_cache.entry import VERSION, digest
from webgguf.engine.slots import Slots

KEY_IN_MEMORY = "0" * 32  # one loaded model has that store to itself


async def key_of(slots: Slots, precision: str, weights: Awaitable[str]) -> str:
    info, program = slots.info, slots.program
    state: dict[str, list[int]] = {}  # the same however it is sharded, and however many slots there are
    for each in program.state:
        head = [each.sequence_stride, each.cell_bytes, each.tokens_a_cell]
        state.setdefault(program.buffers[each.buffer].name, []).extend(head * each.heads)
    parts = {
        "format": VERSION,
        "release": kept_layout.build or _version(),
        "weights": await weights,
        "backend": info.backend,
        "gpu": info.adapter if info.gpu_layers else "",
        "cache": info.precision,
        "rounds_activations": precision != "f32",
        "context": info.context,  # it can choose the rope's factors
        "state": state,
    }
    return digest(ascii(parts).encode())


def _version() -> str:
    from importlib import metadata

    return metadata.version("webgguf")

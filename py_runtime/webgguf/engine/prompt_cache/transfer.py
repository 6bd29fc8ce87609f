"""Copies part of a slot's state between the device and the host, by the Program's list of state."""

from typing import NamedTuple

from webgguf.engine.slots import Slot, Slots
from webgguf.program import ScatteringExecutor, StateBuffer

GPU_READS_AT_ONCE = 256  # each takes a staging buffer, which the executor then keeps


class Span(NamedTuple):
    buffer: int
    offset: int
    size: int


def can_transfer(slots: Slots) -> bool:
    """Copies go by whole words. A sequence's share of a q8_0 cache may end inside one, which it would then share."""
    return bool(slots.program.state) and all(each.sequence_stride % 4 == 0 for each in slots.program.state)


def cells(slots: Slots, slot: Slot, first: int, end: int) -> list[Span]:
    """What the caches hold of these positions. A cell for several tokens goes with the last of them."""
    spans = []
    for state in slots.program.state:
        if state.saved is None:
            start, stop = (position // state.tokens_a_cell * state.cell_bytes for position in (first, end))
            start, stop = start - start % 4, stop + -stop % 4
            spans += _of_each_head(state, state.buffer, slot, start, stop) if start < stop else []
    return spans


def rings(slots: Slots, slot: Slot, saved: bool) -> list[Span]:
    """The window rings and recurrent state, or their saved copies."""
    return [
        span
        for state in slots.program.state
        if state.saved is not None
        for span in _of_each_head(state, state.saved if saved else state.buffer, slot, 0, state.sequence_stride)
    ]


def size_of(spans: list[Span]) -> int:
    return sum(span.size for span in spans)


async def download(slots: Slots, spans: list[Span]) -> list[bytes]:
    parts: list[bytes] = []
    at_once = GPU_READS_AT_ONCE if slots.device.caps.gpu else max(1, len(spans))
    for first in range(0, len(spans), at_once):
        reads = [slots.device.read(*span) for span in spans[first : first + at_once]]
        parts += [await read for read in reads]
    return parts


def upload(slots: Slots, spans: list[Span], data: memoryview) -> None:
    if isinstance(slots.device, ScatteringExecutor):
        slots.device.scatter(spans, data)
        return
    start = 0
    for buffer, offset, size in spans:
        slots.device.write(buffer, offset, bytes(data[start : start + size]))
        start += size


def _of_each_head(state: StateBuffer, buffer: int, slot: Slot, start: int, stop: int) -> list[Span]:
    first = slot.index * state.sequence_stride + start
    return [Span(buffer, first + head * state.head_stride, stop - start) for head in range(state.heads)]

"""Saves a slot's sequence to a store, and restores one from it, an entry at a time."""

from functools import partial
from typing import NamedTuple

from webgguf.chores import aside
from webgguf.engine.prompt_cache import transfer
from webgguf.engine.prompt_cache.entry import BLOCK_TOKENS, Head, Name, decode, encode, head_bytes
from webgguf.engine.prompt_cache.store import Store
from webgguf.engine.prompt_cache.transfer import Span, size_of
from webgguf.engine.prompt_cache.tree import Match, Tree, whole_blocks
from webgguf.engine.sequence import Sequence, common_prefix
from webgguf.engine.slots import Slot, Slots
from webgguf.errors import FormatError

RING_COPIES = 4  # kept along one sequence: the two of its latest answer, and of the one before


class Part(NamedTuple):
    """An entry that is yet to be copied from the device."""

    name: Name
    head: Head
    spans: list[Span]

    @property
    def size(self) -> int:
        return head_bytes(self.name) + size_of(self.spans)


class Archive:
    """No step may touch the slot meanwhile. Either call may be cancelled: the slot's Sequence is true at every wait."""

    def __init__(self, slots: Slots, slot: Slot, store: Store, key: str) -> None:
        self._slots, self._slot, self._store, self._key = slots, slot, store, key
        self._has_rings = any(state.saved is not None for state in slots.program.state)

    async def save(self) -> None:
        """Copies only what the store lacks."""
        tree, parts = await Tree.of(self._store), self._parts(await self._store.budget())
        if not (missing := [part for part in parts if part.name not in tree.names]):
            return
        names = [part.name for part in parts]
        await tree.make_room(sum(part.size for part in missing), keep=names)
        for name, head, spans in missing:
            state = await transfer.download(self._slots, spans)
            await self._store.write(str(name), await aside(partial(encode, name, head, state)))
        earlier = [name for name in tree.ends_along(self._key, self._slot.sequence.tokens) if name not in names]
        spared = RING_COPIES - sum(name.has_rings for name in names) if self._has_rings else 0
        for name in earlier[: max(0, len(earlier) - spared)]:
            await tree.remove(name)

    async def restore(self, tokens: list[int], least_gain: int) -> None:
        """Gives the slot as much of these tokens as the store has whole and undamaged."""
        tree, rewind = await Tree.of(self._store), self._slots.limits.rewind
        while True:
            least = self._slot.sequence.usable(tokens) + least_gain
            match = await tree.match(self._key, tokens, least, self._has_rings, rewind)
            if not match or not (unusable := await self._load(match, tokens)):
                return
            await tree.remove(unusable)

    def _parts(self, budget: int) -> list[Part]:
        """The whole blocks, and then an entry for each place that the sequence can go on from."""
        sequence, tokens = self._slot.sequence, self._slot.sequence.tokens
        ends: list[tuple[int, int, list[Span]]] = [(len(tokens), 0, [])]
        if self._has_rings:
            copies = (sequence.saved_tokens, sequence.saved_reach, True), (len(tokens), sequence.reach, False)
            ends = [
                (end, reach - end, transfer.rings(self._slots, self._slot, saved))
                for end, reach, saved in copies
                if end and reach - end <= sequence.rewind
            ]
        if not ends:
            return []
        blocks = whole_blocks(self._key, tokens[: ends[-1][0] - 1])

        def part(end: int, ahead: int, rings: list[Span]) -> Part:
            depth = (end - 1) // BLOCK_TOKENS
            first, parent = depth * BLOCK_TOKENS, blocks[depth - 1].id if depth else self._key
            own, cells = tokens[first:end], transfer.cells(self._slots, self._slot, first, end)
            return Part(Name.of(parent, own, bool(rings)), Head(own, ahead), cells + rings)

        parts = [part(BLOCK_TOKENS * (depth + 1), 0, []) for depth in range(len(blocks))] + [part(*end) for end in ends]
        while sum(each.size for each in parts) > budget:
            parts.pop()
        return parts if not self._has_rings or any(each.name.has_rings for each in parts) else []

    async def _load(self, match: Match, tokens: list[int]) -> Name | None:
        """Stops at an entry that is damaged or gone, and returns it."""
        slots, slot, rewind = self._slots, self._slot, self._slots.limits.rewind
        held = common_prefix(slot.sequence.tokens, tokens) // BLOCK_TOKENS
        for depth in range(min(held, len(match.entries) - 1), len(match.entries)):
            name, first = match.entries[depth], depth * BLOCK_TOKENS
            end, cells = first + name.length, transfer.cells(slots, slot, first, first + name.length)
            spans = cells + transfer.rings(slots, slot, saved=False) if name.has_rings else cells
            try:
                data = await self._store.read(str(name), head_bytes(name) + size_of(spans) + 1)
                head, state = await aside(partial(decode, name, data, size_of(spans)))
            except (FormatError, OSError):
                return name
            transfer.upload(slots, spans, state)
            kept = tokens[: min(end, match.length)]
            if name.has_rings:
                transfer.upload(slots, transfer.rings(slots, slot, saved=True), state[size_of(cells) :])
                slot.sequence = Sequence(rewind, kept, end + head.ahead, len(kept), end + head.ahead)
            else:  # without their rings, these cells are of no use yet
                slot.sequence = Sequence(rewind) if self._has_rings else Sequence(rewind, kept, end)
            await slots.read("batch", 0, 4)  # so that no more than one entry is ever queued
        return None

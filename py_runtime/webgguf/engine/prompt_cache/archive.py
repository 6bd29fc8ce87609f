"""Saves a slot's sequence to a store, and restores one from it, an entry at a time."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from functools import partial
from typing import Any, NamedTuple, TypeVar

from webgguf.chores import aside
from webgguf.engine.prompt_cache import transfer
from webgguf.engine.prompt_cache.entry import BLOCK_TOKENS, Head, Name, decode, encode, head_bytes
from webgguf.engine.prompt_cache.store import Store
from webgguf.engine.prompt_cache.transfer import Span, size_of
from webgguf.engine.prompt_cache.tree import Match, Tree, whole_blocks
from webgguf.engine.sequence import Sequence, common_prefix
from webgguf.engine.slots import Slot, Slots
from webgguf.errors import FormatError

T = TypeVar("T")

RING_COPIES = 4  # kept along one sequence: the two of its latest answer, and of the one before


class End(NamedTuple):
    """Where an entry is to end."""

    length: int  # from the sequence's start
    ahead: int
    saved: bool  # any rings come from their saved copy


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
        ends = [End(len(tokens), 0, saved=False)]
        if self._has_rings:
            saved = End(sequence.saved_tokens, sequence.saved_reach - sequence.saved_tokens, saved=True)
            live = End(len(tokens), sequence.reach - len(tokens), saved=False)
            ends = [end for end in (saved, live) if end.length and end.ahead <= sequence.rewind]
        if not ends:
            return []
        blocks = whole_blocks(self._key, tokens[: ends[-1].length - 1])

        def part(end: End, has_rings: bool) -> Part:
            depth = (end.length - 1) // BLOCK_TOKENS
            own = tokens[depth * BLOCK_TOKENS : end.length]
            name = Name.of(blocks[depth - 1].id if depth else self._key, own, has_rings)
            return Part(name, Head(own, end.ahead), self._spans(name, depth, end.saved))

        parts = [part(End(BLOCK_TOKENS * (depth + 1), 0, saved=False), has_rings=False) for depth in range(len(blocks))]
        parts += [part(end, self._has_rings) for end in ends]
        while sum(each.size for each in parts) > budget:
            parts.pop()
        return parts if not self._has_rings or any(each.name.has_rings for each in parts) else []

    async def _load(self, match: Match, tokens: list[int]) -> Name | None:
        """Fetches each entry while the one before goes in. Stops at one that is damaged or gone, and returns it."""
        last = len(match.entries) - 1
        start = min(common_prefix(self._slot.sequence.tokens, tokens) // BLOCK_TOKENS, last)
        fetches = deque([detached(self._fetch(match.entries[start], start))])
        try:
            for depth, name in enumerate(match.entries[start:], start):
                if depth < last:
                    fetches.append(detached(self._fetch(match.entries[depth + 1], depth + 1)))
                try:
                    head, state = await fetches.popleft()
                except (FormatError, OSError):
                    return name
                self._put(name, depth, head, state, tokens[: match.length])
                await self._slots.read("batch", 0, 4)  # so that no more than one entry is ever queued
        finally:
            for fetch in fetches:
                fetch.cancel()
        return None

    async def _fetch(self, name: Name, depth: int) -> tuple[Head, memoryview]:
        size = size_of(self._spans(name, depth))
        data = await self._store.read(str(name), head_bytes(name) + size + 1)
        return await aside(partial(decode, name, data, size))

    def _put(self, name: Name, depth: int, head: Head, state: memoryview, wanted: list[int]) -> None:
        slots, slot, rewind = self._slots, self._slot, self._slots.limits.rewind
        end = depth * BLOCK_TOKENS + name.length
        kept, reach = wanted[:end], end + head.ahead
        transfer.upload(slots, self._spans(name, depth), state)
        if name.has_rings:
            copies = transfer.rings(slots, slot, saved=True)
            transfer.upload(slots, copies, state[-size_of(copies) :])
            slot.sequence = Sequence(rewind, kept, reach, saved_tokens=len(kept), saved_reach=reach)
        else:  # without their rings, these cells are of no use yet
            slot.sequence = Sequence(rewind) if self._has_rings else Sequence(rewind, kept, reach)

    def _spans(self, name: Name, depth: int, saved: bool = False) -> list[Span]:
        first = depth * BLOCK_TOKENS
        cells = transfer.cells(self._slots, self._slot, first, first + name.length)
        return cells + transfer.rings(self._slots, self._slot, saved) if name.has_rings else cells


def detached(work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
    """A task that may be dropped unawaited."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task

"""When a slot is saved or restored. Each is a task of its own, so the other slots go on stepping."""

import asyncio
import math
import sys
import warnings
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from webgguf.engine.answer import Answer
from webgguf.engine.prompt_cache import transfer
from webgguf.engine.prompt_cache.archive import Archive, detached
from webgguf.engine.prompt_cache.entry import BLOCK_TOKENS, digest
from webgguf.engine.prompt_cache.key import KEY_IN_MEMORY, key_of
from webgguf.engine.prompt_cache.store import NOT_SAVED, Disk, MemoryStore, Store
from webgguf.engine.sequence import common_prefix
from webgguf.engine.slots import SAVE_MARGIN, Slot, Slots
from webgguf.engine.tuning import Speed
from webgguf.gguf.header import Header

MEMORY_BYTES = (128 if sys.platform == "emscripten" else 512) << 20  # Pyodide never gives memory back
LEAST_GAIN = 16  # tokens; fewer are not worth a search
LEAST_LOSS = 128  # tokens; an eviction that loses fewer saves nothing
LOSS_SHARE = 8  # nor does one that keeps this many times more than it loses, since a save copies both
# Rough figures, which only have to tell a laptop's GPU from one that reads a prompt faster than it can be copied.
READ_SECONDS = 5e-5
COPY_BYTES_A_SECOND = 2e9
NARROW_PRODUCTS_GAIN = 4  # of matrix units or packed bytes, over floats


class Occupant(NamedTuple):
    """What is known of the answer whose tokens a slot holds, for as long as they are not saved."""

    prompt_length: int
    disk: Store | None


def open_prompt_cache(
    slots: Slots, header: Header, speed: Speed, precision: str, disk: Disk | None
) -> "PromptCache | None":
    if not transfer.can_transfer(slots):
        if disk:
            odd = "its q8_0 cache has an odd length; try another context or cache type"
            why = odd if slots.program.state else "it is split between two devices"
            warnings.warn(f"this model saves no prompts, because {why}", stacklevel=1)
        return None
    if not disk and _reads_faster_than_it_copies(slots, header, speed):
        return None
    return PromptCache(slots, precision, disk)


def _reads_faster_than_it_copies(slots: Slots, header: Header, speed: Speed) -> bool:
    """There and back. Only a GPU with a clock has a known speed."""
    if not (slots.device.caps.gpu and speed.flops):
        return False
    spans = transfer.cells(slots, slots.all[0], 0, BLOCK_TOKENS)
    copying = 2 * (len(spans) * READ_SECONDS + transfer.size_of(spans) / COPY_BYTES_A_SECOND)
    flops = speed.flops * (NARROW_PRODUCTS_GAIN if speed.fast_matrices or speed.fast_bytes else 1)
    return 2 * BLOCK_TOKENS * sum(math.prod(tensor.shape) for tensor in header.tensors.values()) / flops < copying


class PromptCache:
    """With a disk, every answer is saved there as it ends. Memory takes what is evicted and has no other place."""

    def __init__(self, slots: Slots, precision: str, disk: Disk | None) -> None:
        self.disk = disk
        self._slots = slots
        self._memory = MemoryStore(MEMORY_BYTES)
        self._occupants: dict[Slot, Occupant] = {}
        self._disks: WeakKeyDictionary[Answer, Store] = WeakKeyDictionary()
        self._key = asyncio.ensure_future(key_of(slots, precision, disk.weights())) if disk else None
        self._has_warned = False

    def enrol(self, answer: Answer) -> None:
        """Called by the answer's own task, which may have a folder of its own."""
        if self.disk:
            self._disks[answer] = self.disk.open()

    def swap(self, slot: Slot, answer: Answer) -> None:
        """Starts to save what the answer is about to evict, and to restore what it can use, if either may pay."""
        tokens, disk, evicted = answer.tokens[:-1], self._disks.get(answer), self._occupants.get(slot)
        matching = tokens if slot.adaptation == answer.adaptation else []
        if not (evicted and _is_worth_saving(slot, evicted, matching)):
            evicted = None
        may_gain = (disk or self._memory.is_used) and len(tokens) - slot.sequence.usable(matching) >= LEAST_GAIN
        if evicted or may_gain:
            if slot.spoiled:
                self._slots.cut(slot, [])
            slot.transfer = detached(self._swap(slot, evicted, answer, disk))

    def occupy(self, slot: Slot, answer: Answer) -> None:
        """Notes that the slot has been cut to this answer's prompt."""
        self._occupants[slot] = Occupant(answer.prompt_length, self._disks.get(answer))

    def save(self, slot: Slot) -> None:
        """Starts to write what a slot holds to the disk, unless it is busy with a swap."""
        occupant = self._occupants.get(slot)
        if occupant and occupant.disk and not slot.transfer and len(slot.sequence.tokens) >= LEAST_GAIN:
            slot.transfer = detached(self._save_for_good(slot, occupant.disk))

    async def _save_for_good(self, slot: Slot, disk: Store) -> None:
        """An eviction then saves nothing, and so cannot bring back what the user has since deleted."""
        if await self._save(slot, disk):
            del self._occupants[slot]

    async def _swap(self, slot: Slot, evicted: Occupant | None, answer: Answer, disk: Store | None) -> None:
        if evicted and not (evicted.disk and await self._save(slot, evicted.disk)):
            await self._save(slot, self._memory)
        self._occupants.pop(slot, None)
        slot.adapt(answer.adaptation)
        for store in [self._memory, disk] if disk else [self._memory]:
            with suppress(OSError, MemoryError):
                if await store.names():  # or else there is no need to wait for the key
                    await (await self._archive(slot, store)).restore(answer.tokens[:-1], LEAST_GAIN)

    async def _save(self, slot: Slot, store: Store) -> bool:
        try:
            await (await self._archive(slot, store)).save()
        except (OSError, MemoryError) as error:
            if not self._has_warned:
                self._has_warned = True
                cause = getattr(error, "strerror", None) or str(error) or "memory ran out"
                warnings.warn(f"{NOT_SAVED}: {cause}", stacklevel=1)
            return False
        return True

    async def _archive(self, slot: Slot, store: Store) -> Archive:
        key = await asyncio.shield(self._key) if self._key and store is not self._memory else KEY_IN_MEMORY
        if slot.adaptation:
            key = digest(f"{key} {slot.adaptation.identity}".encode())
        return Archive(self._slots, slot, store, key)


def _is_worth_saving(slot: Slot, evicted: Occupant, tokens: list[int]) -> bool:
    """A follow-up or a Regenerate has the last prompt in it, and gives up no more than an answer that it replaces."""
    sequence, prompt = slot.sequence, evicted.prompt_length - 1
    if common_prefix(sequence.tokens, tokens) >= max(prompt - SAVE_MARGIN, prompt // 2):
        return False
    kept = sequence.usable(tokens)
    return len(sequence.tokens) - kept >= max(LEAST_LOSS, kept // LOSS_SHARE)

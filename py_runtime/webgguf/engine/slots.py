"""The device's state as slots of one sequence each, and how tokens get into them."""

import asyncio
import struct
from array import array
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from webgguf.engine.adapters import Adaptation
from webgguf.engine.answer import Answer
from webgguf.engine.images import Images
from webgguf.engine.protocol import Info
from webgguf.engine.sequence import Sequence, common_prefix
from webgguf.errors import Error
from webgguf.program import Executor, Program
from webgguf.step import FIRST_IMAGE_ID, LORA_GAINS, Row, Steering, adapted_entry, mask_words, packed

SAVE_MARGIN = 8  # tokens before a prompt's end: a template spells a turn's start differently once it is past
INVERTED = bytes(range(255, -1, -1))


@dataclass(frozen=True)
class Limits:
    prefill_rows: int
    score_rows: int
    end_ids: frozenset[int]
    rewind: int
    run_alignment: int  # rows at whose multiples another prompt may start in a chunk; 0 if none may
    image_rows: int = 0  # of `prefill_images`


@dataclass(eq=False)
class Slot:
    index: int
    first_cell: int
    sequence: Sequence
    owner: object = None  # an Answer, or else a call that can take the slot back when it next needs it
    pending_chunks: Iterator[int] | None = None  # the rest of an Answer's prefill
    transfer: "asyncio.Future[Any] | None" = None  # to or from the prompt cache; its Answer waits for that
    spoiled: bool = False  # its cache may hold NaN, which even a weight of zero would spread
    one_pass_end: int = 0  # the length of the latest prompt that was answered in one pass
    steered: bool = False  # its steering on the device is not all zeros
    adaptation: Adaptation | None = None  # with which its sequence was read
    rope_shift: int = 0
    last_taken: int = 0

    @property
    def answer(self) -> Answer | None:
        return self.owner if isinstance(self.owner, Answer) and not self.owner.finished else None

    def adapt(self, adaptation: Adaptation | None) -> None:
        """What one adapter has read is of no use to another."""
        if adaptation != self.adaptation:
            self.adaptation, self.sequence = adaptation, Sequence(self.sequence.rewind)

    def end_transfer(self) -> None:
        if self.transfer:
            self.transfer.cancel()
        self.transfer = None

    def row(self, token: int, position: int) -> Row:
        return Row(token, position, self.first_cell + position)


class Merit(NamedTuple):
    """The reasons to evict a slot, weightiest first."""

    free: bool
    resting: bool  # nothing is reading its answer
    shared_tokens: int
    age: int


class Slots:
    """Every method only queues work. Those that write `batch` must wait until the `Stepper` has drained."""

    def __init__(self, executor: Executor, program: Program, info: Info, limits: Limits) -> None:
        self.program = program
        self.info = info
        self.limits = limits
        self.all = [Slot(i, i * info.context, Sequence(limits.rewind)) for i in range(info.parallel)]
        self._executor = executor
        self._closed = False
        self._adapted = False  # some row of the batch has an adapter
        self._has_rings = "save" in program.entries

    @property
    def device(self) -> Executor:
        if self._closed:
            raise Error("the model is closed")
        return self._executor

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._executor.close()

    def take(self, owner: object, tokens: list[int], adaptation: Adaptation | None) -> Slot:
        """The slot that is least missed. A few shared tokens are no reason to evict a long conversation."""

        def merit(slot: Slot) -> Merit:
            shared = common_prefix(slot.sequence.tokens, tokens) if slot.adaptation == adaptation else 0
            if 2 * shared < min(len(tokens), len(slot.sequence.tokens)):
                shared = 0
            resting = not (slot.answer and slot.answer.wanted)
            return Merit(free=not slot.answer, resting=resting, shared_tokens=shared, age=-slot.last_taken)

        slot = max(self.all, key=merit)
        slot.end_transfer()
        slot.owner, slot.pending_chunks, slot.last_taken = owner, None, 1 + max(each.last_taken for each in self.all)
        return slot

    def forget(self, slot: Slot) -> None:
        """For a slot whose state may be nonsense."""
        slot.owner, slot.pending_chunks, slot.sequence = None, None, Sequence(self.limits.rewind)
        slot.spoiled = True
        slot.end_transfer()

    def cut(self, slot: Slot, tokens: list[int]) -> int:
        """Keeps what the slot has of these tokens, and says how many that is."""
        entry = slot.sequence.cut_to(tokens)
        if entry and (self._has_rings or slot.spoiled):  # a plain cache is only ever overwritten
            self.submit_for(slot, entry)
            slot.spoiled = False
        self._shift_rope(slot, 0)
        return len(slot.sequence.tokens)

    def prefill(self, slot: Slot, tokens: list[int], images: Images | None = None) -> Iterator[int]:
        """Takes in the rest of the tokens that it was cut to. Between chunks it yields how many are still to go."""
        slot.one_pass_end = 0
        early = images.outside(len(tokens) - SAVE_MARGIN) if images else len(tokens) - SAVE_MARGIN
        saves = self._has_rings and early > len(slot.sequence.tokens)
        for end in (early, len(tokens)) if saves else (len(tokens),):
            while len(slot.sequence.tokens) < end:
                self._prefill_chunk(slot, tokens, end, images)
                if to_go := len(tokens) - len(slot.sequence.tokens):
                    yield to_go
            if end < len(tokens):
                self.submit_for(slot, "save")
                slot.sequence.save()
        if images:
            self._shift_rope(slot, images.rope_shift(len(tokens)))

    def _prefill_chunk(self, slot: Slot, tokens: list[int], end: int, images: Images | None) -> None:
        first = len(slot.sequence.tokens)
        last = min(end, first + self.limits.prefill_rows)
        if images and (last := images.text_until(first, last)) == first:
            last = min(end, first + self.limits.image_rows)
            last = whole if (whole := images.outside(last)) > first else last
            rows = [slot.row(tokens[at] if tokens[at] < FIRST_IMAGE_ID else 0, at) for at in range(first, last)]
            self.write_rows(rows)
            for port, data in images.inputs(rows).items():
                if port in self.program.ports:
                    self.write(port, 0, data)
            self.submit("prefill_images", len(rows), first)
        else:
            self._shift_rope(slot, images.rope_shift(first) if images else 0)
            self.write_run(slot, tokens[first:last], first)
            self.submit("prefill", last - first, first)
        slot.sequence.extend(tokens[first:last])

    def _shift_rope(self, slot: Slot, shift: int) -> None:
        if shift != slot.rope_shift and "input.rope_shifts" in self.program.ports:
            slot.rope_shift = shift
            self.write("input.rope_shifts", 4 * slot.index, struct.pack("<i", shift))

    def fits_one_pass(self, slot: Slot, tokens: list[int]) -> bool:
        """A prompt that is asked again goes the way that it went before, so that a seed repeats its answer."""
        rows = len(tokens) - len(slot.sequence.tokens)
        again = rows == 1 and slot.one_pass_end == len(tokens)
        return "prefill_logits" in self.program.entries and (1 < rows <= self.limits.score_rows or again)

    def prefill_logits(self, slot: Slot, tokens: list[int]) -> None:
        """Takes in the rest of a short prompt. Its last token is row 0, where sampling looks for logits."""
        first = len(slot.sequence.tokens)
        self.write_rows([slot.row(tokens[position], position) for position in reversed(range(first, len(tokens)))])
        self.submit("prefill_logits", len(tokens) - first, first)
        slot.sequence.extend(tokens[first:-1])
        slot.one_pass_end = len(tokens)

    def packed_rows(self, slot: Slot, tokens: list[int]) -> int | None:
        """The rows that the rest of these tokens take in a shared chunk, or None if they cannot share one."""
        alignment, first = self.limits.run_alignment, len(slot.sequence.tokens)
        if not alignment or self._has_rings:
            return None
        rows = len(tokens) - first + (first - len(tokens)) % alignment
        return rows if first + rows <= self.info.context else None

    def prefill_packed(self, prompts: dict[Slot, list[int]]) -> None:
        """Takes in the rest of each in one chunk. Padding continues a prompt, in cells that are later rewritten."""
        rows = []
        for slot, tokens in prompts.items():
            first = len(slot.sequence.tokens)
            rest = tokens[first:]
            padded = rest + [0] * (-len(rest) % self.limits.run_alignment)
            rows += [slot.row(token, position) for position, token in enumerate(padded, first)]
            slot.sequence.extend(rest)
        if rows:
            self.write_rows(rows)
            self.submit("prefill", len(rows), 0)

    def write_answer(self, slot: Slot, answer: Answer) -> None:
        """Writes what the end of a step needs to know of an answer."""
        self.write_history(slot, 0, answer.tokens)
        if not answer.steering and not slot.steered:
            return
        steering, zeros = answer.steering or Steering(), bytes(4 * self.info.vocabulary)
        bias, counts = array("f", zeros), array("i", zeros)
        for token, amount in steering.bias:
            bias[token] += amount
        for token in answer.tokens[answer.prompt_length :]:
            counts[token] += 1
        counts[answer.tokens[-1]] -= 1  # each step counts its own input
        penalties = struct.pack("<2f", steering.presence_penalty, steering.frequency_penalty)
        records = {"bias": bias.tobytes(), "counts": counts.tobytes(), "penalties": penalties}
        for port, data in (records | {"banned": zeros[: 4 * mask_words(self.info.vocabulary)]}).items():
            self.write(port, slot.index * len(data), data)
        slot.steered = bool(answer.steering)

    def write_history(self, slot: Slot, first: int, tokens: list[int]) -> None:
        self.write("history", 4 * (slot.first_cell + first), array("i", tokens).tobytes())

    def allow(self, slot: Slot, mask: bytes) -> None:
        self.write("banned", slot.index * len(mask), mask.translate(INVERTED))

    def submit(self, entry: str, rows: int, position: int, repeat: int = 1) -> None:
        if self._adapted and adapted_entry(entry) in self.program.entries:
            entry = adapted_entry(entry)
        self.device.submit(self.program.entry_for(entry, rows, position), rows, repeat)

    def write_run(self, slot: Slot, tokens: list[int], first: int) -> None:
        self.write_rows([slot.row(token, position) for position, token in enumerate(tokens, first)])

    def write_rows(self, rows: list[Row]) -> None:
        self.write("batch", 0, packed(rows))
        if LORA_GAINS in self.program.ports:
            self._write_gains([self.all[row.cell // self.info.context].adaptation for row in rows])

    def _write_gains(self, adaptations: list[Adaptation | None]) -> None:
        some = next(filter(None, adaptations), None)
        self._adapted = bool(some)
        if some:
            self.write(LORA_GAINS, 0, b"".join(each.gains if each else bytes(len(some.gains)) for each in adaptations))

    def write(self, port: str, offset: int, data: bytes) -> None:
        self.device.write(self.program.ports[port], offset, data)

    def read(self, port: str, offset: int, size: int) -> Awaitable[bytes]:
        return self.device.read(self.program.ports[port], offset, size)

    def submit_for(self, slot: Slot, entry: str) -> None:
        self.write_run(slot, [0], 0)
        self.device.submit(entry)

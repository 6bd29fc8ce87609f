"""The one generation loop. It admits answers to slots, prefills them in chunks, and steps all the rest together."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from webgguf.engine.adapters import USUAL, Choice, Stack
from webgguf.engine.answer import Answer
from webgguf.engine.images import Images
from webgguf.engine.masks import PATIENCE_SECONDS, Masks
from webgguf.engine.measure import measure
from webgguf.engine.profile import profile
from webgguf.engine.prompt_cache import PromptCache
from webgguf.engine.protocol import Step
from webgguf.engine.sequence import common_prefix
from webgguf.engine.slots import Slot, Slots
from webgguf.engine.speculation import DraftEngine, Speculation, Verifier
from webgguf.engine.steppers import Member, SoloStepper, Stepper
from webgguf.errors import Error
from webgguf.grammar.forcing import Matcher
from webgguf.program import GpuExecutor
from webgguf.step import Sampling, Steering

LOGITS_READ_BYTES = 16 << 20
TRANSFER_POLL_SECONDS = 0.01  # how long a new answer may wait, while the only others are being restored


class Engine:
    """Calls may interleave freely. One that is not being read gives up its slot, and later rebuilds it."""

    def __init__(
        self,
        slots: Slots,
        matcher: Callable[[str], Awaitable[Matcher]],
        prompts: PromptCache | None = None,
        stack: Stack | None = None,
    ) -> None:
        self.info = slots.info
        self.prompts = prompts
        self._slots = slots
        self._matcher = matcher
        self._stack = stack or Stack()
        self._answers: list[Answer] = []  # in order of arrival
        self._stepper: Stepper | Verifier | None = None
        self._speculation = Speculation(slots)
        self._loop: asyncio.Task[None] | None = None
        self._chunk: Awaitable[bytes] | None = None  # settles when the latest chunk of prefill has run
        self._saving: set[asyncio.Future[None]] = set()
        self._lock = asyncio.Lock()
        self._closed = False

    async def generate(
        self,
        prompt: list[int],
        limit: int,
        sampling: Sampling,
        steering: Steering | None = None,
        images: Images | None = None,
        lora: Choice = USUAL,
    ) -> AsyncGenerator[Step, None]:
        adaptation = self._stack.adaptation(lora)
        for token, _ in steering.bias if steering else ():
            if token >= self.info.vocabulary:
                raise Error(f"logit_bias has the token id {token:,}; the last is {self.info.vocabulary - 1:,}")
        matcher = await self._matcher(steering.grammar) if steering and steering.grammar else None
        if self._closed:  # perhaps while the grammar was compiled
            raise Error("the model is closed")
        end = min(len(prompt) + limit, self.info.context)
        if end <= len(prompt):
            return
        drafters = self._speculation.drafters()
        masks = Masks(matcher, lambda: len(self._answers) > 1, bool(drafters)) if matcher else None
        answer = Answer(list(prompt), len(prompt), end, sampling, steering, masks, drafters, images, adaptation)
        self._answers.append(answer)
        if self.prompts:
            self.prompts.enrol(answer)
        try:
            while True:
                if not answer.finished and (not self._loop or self._loop.done()):
                    self._loop = asyncio.create_task(self._run())
                if (step := await answer.unread.get()) is None:
                    return
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            answer.finish()
            self._answers.remove(answer)
            if masks:
                masks.close()
            if self.prompts and self.prompts.disk:
                saving, task = asyncio.ensure_future(self._save(answer)), asyncio.current_task()
                self._saving.add(saving)
                saving.add_done_callback(self._saving.discard)
                if not (task and task.cancelling()):  # the caller may exit as soon as it has its answer
                    await asyncio.shield(saving)

    async def saved(self) -> None:
        """Waits until what cancelled answers had read is on the disk too."""
        if self._saving:
            await asyncio.wait(self._saving)

    async def logits(self, ids: list[int], stepwise: bool = False, skip: int = 0) -> AsyncGenerator[bytes, None]:
        slots, owner, row_bytes = self._slots, object(), 4 * self.info.vocabulary
        chunk = 1 if stepwise else min(slots.limits.score_rows, max(1, LOGITS_READ_BYTES // row_bytes))
        for first in range(skip, len(ids), chunk):
            rows = ids[first : first + chunk]
            async with self._lock:
                await self._drain()
                held = [slot for slot in slots.all if slot.owner is owner]
                slot = held[0] if held else await self._borrow(owner, ids[:first])
                slots.write_run(slot, rows, first)
                slots.submit("forward" if stepwise else "score", len(rows), first)
                slot.sequence.extend(rows)
                data = await slots.read("logits", 0, len(rows) * row_bytes)
            yield data

    async def measure(
        self, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float = 0.0
    ) -> dict[str, Any]:
        prompts, self.prompts = self.prompts, None  # its prompts are meant to be read
        drafts, self._speculation.enabled = self._speculation.enabled, False  # and its random text would mislead
        try:
            return await measure(self, prompt_tokens, steps, depth, runs, temperature)
        finally:
            self.prompts, self._speculation.enabled = prompts, drafts

    async def profile(self, prompt_tokens: int, depth: int) -> dict[str, Any]:
        """Each kernel's time in a chunk of prefill and in a step of every slot, after `depth` tokens."""
        slots, device, context = self._slots, self._slots.device, self.info.context
        if not isinstance(device, GpuExecutor):
            raise Error(f"a profile needs a GPU back end, not {self.info.backend}")
        tokens = [position % self.info.vocabulary for position in range(depth + prompt_tokens)]
        rows, count = min(prompt_tokens, slots.limits.prefill_rows), len(slots.all)
        chunk = slots.program.entry_for("prefill", rows, depth)
        names = ["forward_many", "steer"] if count > 1 else ["decode"]
        decode = [slots.program.entry_for(name, count, depth) for name in names]
        async with self._lock:
            await self._drain()
            slots.write_run(await self._borrow(None, tokens[:depth]), tokens[depth : depth + rows], depth)
            for slot in slots.all:  # kernels that run alone leave nonsense behind
                slots.forget(slot)
            prefill = await profile(device, slots.program, [chunk], rows, (depth + rows) / context)
            slots.write("settings", 0, Sampling().pack() * count)
            # Rows that are done stay where they are, however often they are stepped.
            slots.write_rows([slot.row(tokens[depth], depth)._replace(done=1) for slot in slots.all])
            step = await profile(device, slots.program, decode, count, (depth + 1) / context)
        return {"prefill_rows": rows, "prefill": prefill, "decode": step}

    def cached(self, tokens: list[int]) -> int:
        return max(common_prefix(slot.sequence.tokens, tokens) for slot in self._slots.all)

    async def draft_with(self, starting: Awaitable[object]) -> None:
        """Takes over the engine of a smaller model, or closes if that cannot start."""
        try:
            self._speculation.smaller = cast(DraftEngine, await starting)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed, self.prompts = True, None
        self._fail(Error("the model is closed"))
        if self._loop:
            self._loop.cancel()
        self._slots.close()
        if self._speculation.smaller:
            self._speculation.smaller.close()

    async def _run(self) -> None:
        """Runs for as long as any answer is wanted."""
        try:
            while any(answer.wanted for answer in self._answers):
                async with self._lock:
                    await self._admit()
                    await self._prefill()
                    await self._decode()
                    if any(slot.transfer and not slot.transfer.done() for slot in self._slots.all):
                        await self._drain()  # or each of its copies would wait behind a whole queue of steps
                await asyncio.sleep(0)  # readers go first, since one may stop its answer
                await self._wait_for_transfers()
        except Exception as error:
            self._fail(error)

    async def _admit(self) -> None:
        slots = self._slots
        admitted = {slot.answer for slot in slots.all}
        for answer in [answer for answer in self._answers if answer.wanted and answer not in admitted]:
            if all(slot.answer and slot.answer.wanted for slot in slots.all):
                break
            await self._drain()
            slot = slots.take(answer, answer.tokens, answer.adaptation)
            if self.prompts:
                self.prompts.swap(slot, answer)
            if not slot.transfer:
                self._begin(slot, answer)
        for slot in slots.all:
            if slot.answer and slot.transfer and slot.transfer.done():
                await self._drain()
                slot.transfer.result()
                slot.transfer = None
                if slot.answer:
                    self._begin(slot, slot.answer)

    def _begin(self, slot: Slot, answer: Answer) -> None:
        slot.adapt(answer.adaptation)
        kept = self._slots.cut(slot, answer.tokens[:-1])
        answer.cached = kept if answer.cached is None else answer.cached
        if self.prompts:
            self.prompts.occupy(slot, answer)
        self._slots.write_answer(slot, answer)
        slot.pending_chunks = self._slots.prefill(slot, answer.tokens[:-1], answer.images)
        if answer.images:
            answer.images.prepare(kept, answer.finish)

    async def _wait_for_transfers(self) -> None:
        """And for images that are being encoded."""
        transfers: list[asyncio.Future[Any]] = [
            slot.transfer for slot in self._slots.all if slot.answer and slot.transfer
        ]
        transfers += [
            each.images.encoding
            for each in self._answers
            if each.images and each.images.encoding and each.awaits_images
        ]
        if transfers and not self._members():
            await asyncio.wait(transfers, timeout=TRANSFER_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def _save(self, answer: Answer) -> None:
        """Writes what a finished answer leaves in its slot to the disk."""
        with suppress(Error):  # the next step meets a lost device too
            async with self._lock:
                if not (slot := next((slot for slot in self._slots.all if slot.owner is answer), None)):
                    return
                await self._drain()  # the answer's row may still be stepping
                if self.prompts:
                    self.prompts.save(slot)
            if slot.transfer:
                await asyncio.wait([slot.transfer])

    async def _prefill(self) -> None:
        """About a chunk's worth in all, for the prompts that have least to go, so that others wait no longer."""
        waiting = [member for member in self._members() if member.slot.pending_chunks]
        if len(waiting) == 1 and await self._start_in_one_pass(waiting[0]):
            return
        to_go = {slot: len(answer.tokens) - len(slot.sequence.tokens) for slot, answer in waiting}
        waiting.sort(key=lambda member: to_go[member.slot])
        if len(prompts := self._packable(waiting)) > 1:
            await self._drain()
            self._slots.prefill_packed(prompts)
            for slot in prompts:
                slot.pending_chunks = None
            return
        budget = self._slots.limits.prefill_rows
        for slot, _ in waiting:
            if budget <= 0:
                return
            budget -= to_go[slot]
            await self._drain()
            if slot.pending_chunks and next(slot.pending_chunks, 0):
                await self._keep_pace()
            else:
                slot.pending_chunks = self._chunk = None

    async def _start_in_one_pass(self, member: Member) -> bool:
        """A lone, plain answer to a short prompt needs no step of its own for the prompt's last token."""
        slot, answer = member
        if (
            self._members() != [member]
            or answer.steering
            or answer.images
            or not self._slots.fits_one_pass(slot, answer.tokens)
        ):
            return False
        await self._drain()
        slot.pending_chunks = self._chunk = None
        self._stepper = stepper = SoloStepper(self._slots, [member])
        stepper.start_with_prompt()
        return True

    def _packable(self, waiting: list[Member]) -> dict[Slot, list[int]]:
        """The first of these prompts that one chunk can finish together."""
        prompts, room = {}, self._slots.limits.prefill_rows
        for slot, answer in waiting:
            rows = self._slots.packed_rows(slot, answer.tokens[:-1])
            if rows is not None and rows <= room and not answer.images:
                prompts[slot] = answer.tokens[:-1]
                room -= rows
        return prompts

    async def _decode(self) -> None:
        def ready() -> list[Member]:
            return [each for each in self._members() if not (each.slot.pending_chunks or each.answer.awaits_mask)]

        await self._wait_for_masks()
        if self._stepper and (self._stepper.members != ready() or self._speculation.ends(self._stepper)):
            await self._drain()
            await self._wait_for_masks()
        if not self._stepper and (members := ready()):
            self._stepper = self._speculation.stepper_for(members)
        if self._stepper:
            await self._stepper.advance()

    async def _wait_for_masks(self) -> None:
        """For about as long as the forward pass takes; or, while no other answer could step, for as long as need be."""
        patience = PATIENCE_SECONDS + (self._stepper.waited if self._stepper else 0)
        while awaited := [answer.masks for _, answer in self._members() if answer.masks and answer.awaits_mask]:
            left = max(masks.started + (PATIENCE_SECONDS if masks.was_late else patience) for masks in awaited)
            left -= time.perf_counter()
            could_step = min(len(self._slots.all), sum(answer.wanted for answer in self._answers))
            if left <= 0 and len(awaited) < could_step:
                return
            upcoming = [masks.upcoming for masks in awaited]
            await asyncio.wait(upcoming, timeout=left if left > 0 else patience, return_when=asyncio.FIRST_COMPLETED)

    def _members(self) -> list[Member]:
        settled = [
            slot for slot in self._slots.all if not (slot.transfer or (slot.answer and slot.answer.awaits_images))
        ]
        return [Member(slot, slot.answer) for slot in settled if slot.answer and slot.answer.wanted]

    async def _drain(self) -> None:
        if self._stepper:
            await self._wait_for_masks()
        stepper, self._stepper = self._stepper, None
        if stepper:
            await stepper.drain()

    async def _borrow(self, owner: object, tokens: list[int]) -> Slot:
        """A slot that holds just these tokens."""
        adaptation = self._stack.adaptation(USUAL)
        slot = self._slots.take(owner, tokens, adaptation)
        slot.adapt(adaptation)
        self._slots.cut(slot, tokens)
        for _ in self._slots.prefill(slot, tokens):
            await self._keep_pace()
        self._chunk = None
        return slot

    async def _keep_pace(self) -> None:
        """Staying one chunk ahead keeps the device busy, and lets a cancel through."""
        earlier, self._chunk = self._chunk, self._slots.read("batch", 0, 4)
        if earlier:
            await earlier

    def _fail(self, error: Exception) -> None:
        self._stepper = self._chunk = None
        for slot in self._slots.all:
            self._slots.forget(slot)
        for answer in self._answers:
            answer.finish(error)

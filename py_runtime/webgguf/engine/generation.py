"""The one generation loop. It queues work on an executor and reads tokens back behind it."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import dataclass
from typing import Any

from webgguf.engine.measure import measure
from webgguf.engine.profile import profile
from webgguf.engine.protocol import Info, Step
from webgguf.engine.sequence import Sequence
from webgguf.errors import Error
from webgguf.program import Executor, GpuExecutor, Program
from webgguf.step import NOT_FINITE, Row, Sampling, Steering

LEAD_SECONDS = 0.2  # of steps kept queued: hides Firefox's 100 ms readback, yet a cancel wastes little
MAX_LEAD_STEPS = 32
SUBMITS_IN_LEAD = 4
DEEP_POSITION = 256  # from here on, splitting attention saves more than its extra dispatch costs
LOGITS_READ_BYTES = 16 << 20
CHECKPOINT_MARGIN = 8  # tokens before a prompt's end: a template spells a turn's start differently once it is past


@dataclass(frozen=True)
class Limits:
    prefill_rows: int
    score_rows: int
    end_ids: frozenset[int]
    rewind: int
    prefill: tuple[str, ...]  # the entries that make it up


class Engine:
    """Calls may interleave freely: one that finds the cache taken over rebuilds its own and carries on."""

    def __init__(self, executor: Executor, program: Program, info: Info, limits: Limits) -> None:
        self.info = info
        self._executor = executor
        self._program = program
        self._ports = program.ports
        self._deep_entry = "decode_deep" if "decode_deep" in program.entries else "decode"
        self._limits = limits
        self._checkpoints = "checkpoint" in program.entries
        self._sequence = Sequence(limits.rewind)
        self._owner: object = None
        self._lock = asyncio.Lock()
        self._closed = False

    async def generate(
        self, prompt: list[int], limit: int, sampling: Sampling, steering: Steering | None = None
    ) -> AsyncGenerator[Step, None]:
        tokens = list(prompt)
        end = min(len(prompt) + limit, self.info.context)
        reads: deque[Awaitable[bytes]] = deque()
        reused, queued, started, reach_before = None, 0, 0.0, 0
        while len(tokens) < end:
            async with self._lock:
                if self._owner is not reads:
                    reads.clear()
                    kept = await self._resume(tokens, sampling, owner=reads)
                    reused, queued = kept if reused is None else reused, len(tokens)
                    reach_before = self._sequence.reach
                lead = self._lead(len(tokens) - len(prompt), time.perf_counter() - started)
                batch = max(1, lead // SUBMITS_IN_LEAD)
                while queued < end and queued - len(tokens) + batch <= lead:
                    steps = min(batch, end - queued)
                    self._decode(queued - 1, steps)
                    reads.append(self._device.read(self._ports["history"], 4 * queued, 4 * steps))
                    queued += steps
                new, ended = self._accept(await reads.popleft(), sampling)
                started = started or time.perf_counter()
                tokens += new
                self._sequence.tokens = tokens[:-1]
                if ended:  # the steps that are still queued change nothing
                    self._sequence.reach = max(reach_before, len(tokens) - 1)
            yield Step(new, reused or 0)
            if ended:
                return

    async def logits(self, ids: list[int], stepwise: bool = False, skip: int = 0) -> AsyncGenerator[bytes, None]:
        owner, row_bytes = object(), 4 * self.info.vocabulary
        chunk = 1 if stepwise else min(self._limits.score_rows, max(1, LOGITS_READ_BYTES // row_bytes))
        for first in range(skip, len(ids), chunk):
            rows = ids[first : first + chunk]
            async with self._lock:
                if self._owner is not owner:
                    await self._resume(ids[: first + 1], Sampling(), owner)
                self._write_rows(rows, first)
                if stepwise:
                    self._decode(first, 1)
                else:
                    self._device.submit("score", len(rows))
                self._sequence.extend(rows)
                data = await self._device.read(self._ports["logits"], 0, len(rows) * row_bytes)
            yield data

    async def measure(
        self, prompt_tokens: int, steps: int, depth: int, runs: int, temperature: float = 0.0
    ) -> dict[str, Any]:
        return await measure(self, prompt_tokens, steps, depth, runs, temperature)

    async def profile(self, prompt_tokens: int, depth: int) -> dict[str, Any]:
        """Each kernel's time in a chunk of prefill and in a step of decode, after `depth` tokens."""
        device, context = self._device, self.info.context
        if not isinstance(device, GpuExecutor):
            raise Error(f"a profile needs a GPU back end, not {self.info.backend}")
        tokens = [position % self.info.vocabulary for position in range(depth + prompt_tokens)]
        rows = min(prompt_tokens, self._limits.prefill_rows)
        decode = "decode" if depth < DEEP_POSITION else self._deep_entry
        async with self._lock:
            await self._resume(tokens[: depth + 1], Sampling(), owner=None)
            self._sequence = Sequence(self._limits.rewind)  # kernels that run alone leave nonsense behind
            self._write_rows(tokens[depth : depth + rows], depth)
            prefill = await profile(device, self._program, [*self._limits.prefill], rows, (depth + rows) / context)
            done = Row(tokens[depth], depth, depth, done=1)  # so that repeated steps stay where they are
            self._device.write(self._ports["batch"], 0, struct.pack(f"<{len(done)}i", *done))
            step = await profile(device, self._program, [decode], 1, (depth + 1) / context)
        return {"prefill_rows": rows, "prefill": prefill, "decode": step}

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._executor.close()

    @property
    def _device(self) -> Executor:
        if self._closed:
            raise Error("the model is closed")
        return self._executor

    async def _resume(self, tokens: list[int], sampling: Sampling, owner: object) -> int:
        """Gets all but the last token into the cache, and the last ready to decode. Returns how many were there."""
        self._owner = None
        if entry := self._sequence.cut_to(tokens[:-1]):
            self._device.submit(entry)
        kept, early = len(self._sequence.tokens), tokens[: -1 - CHECKPOINT_MARGIN]
        if self._checkpoints and len(early) > kept:
            await self._prefill(early)
            self._device.submit("checkpoint")
            self._sequence.save()
        await self._prefill(tokens[:-1])

        self._device.write(self._ports["history"], 0, struct.pack(f"<{len(tokens)}i", *tokens))
        self._device.write(self._ports["settings"], 0, sampling.pack())
        self._write_rows(tokens[-1:], len(tokens) - 1)
        self._owner = owner
        return kept

    async def _prefill(self, tokens: list[int]) -> None:
        """Takes in those of the tokens that the sequence lacks."""
        previous: Awaitable[bytes] | None = None
        for first in range(len(self._sequence.tokens), len(tokens), self._limits.prefill_rows):
            rows = tokens[first : first + self._limits.prefill_rows]
            self._write_rows(rows, first)
            for entry in self._limits.prefill:
                self._device.submit(entry, len(rows))
            self._sequence.extend(rows)
            # Staying one chunk ahead keeps the device busy, and lets a cancel through.
            waiting, previous = previous, self._device.read(self._ports["batch"], 0, 4)
            if waiting:
                await waiting

    def _write_rows(self, tokens: list[int], first: int) -> None:
        fields = [field for position, token in enumerate(tokens, first) for field in Row(token, position, position)]
        self._device.write(self._ports["batch"], 0, struct.pack(f"<{len(fields)}i", *fields))

    def _decode(self, position: int, steps: int) -> None:
        """The entry follows from the position alone, so that rounding does not depend on how steps were batched."""
        self._sequence.reached(position + steps)
        shallow = min(steps, max(0, DEEP_POSITION - position))
        for entry, repeat in (("decode", shallow), (self._deep_entry, steps - shallow)):
            if repeat:
                self._device.submit(entry, 1, repeat)

    def _lead(self, produced: int, seconds: float) -> int:
        """How many steps to keep queued. It grows from 1, so that the first token waits for no others."""
        if produced == 0 or self._executor.caps.language == "numpy":
            return 1
        rate = (produced - 1) / max(seconds, 1e-6)
        return min(MAX_LEAD_STEPS, 2 + min(produced, int(rate * LEAD_SECONDS)))

    def _accept(self, data: bytes, sampling: Sampling) -> tuple[list[int], bool]:
        """The tokens up to the first end token, and whether there was one."""
        tokens = list(struct.unpack(f"<{len(data) // 4}i", data))
        for index, token in enumerate(tokens):
            if token == NOT_FINITE:
                self._sequence, self._owner = Sequence(self._limits.rewind), None
                raise Error("the model's logits are NaN or infinite; its weights may be damaged")
            if sampling.stop_at_end and token in self._limits.end_ids:
                return tokens[: index + 1], True
        return tokens, False

"""The device records that say what a step works on, so that one recording serves every step."""

import struct
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Row(NamedTuple):
    """One token of a batch, as four i32.

    The cache's token axis holds each sequence's run of cells in turn, so a sequence starts at `cell - position`.
    """

    token: int
    position: int
    cell: int
    done: int = 0


TOKEN, POSITION, CELL, DONE = range(4)
AXIS_PORTS = ("input.times", "input.heights", "input.widths")  # a batch for each axis of rope, in a chunk of images
LORA_GAINS = "input.lora_gains"  # for each row of the batch, what each column of the adapters is multiplied by
PATCH_PORTS = ("patch_rows", "patch_columns")  # a tower's batches, whose positions are each patch's row and column
FIRST_IMAGE_ID = 1 << 30  # in a prompt, each row of an image has an id from here on, which is made from its hash


def packed(rows: Iterable[Row]) -> bytes:
    return array("i", [field for row in rows for field in row]).tobytes()


def adapted_entry(entry: str) -> str:
    """The name of its twin that applies adapters."""
    return f"{entry}_lora"


def is_input(port: str) -> bool:
    """The host writes these for the layers, so a model that is split between two devices has them on both."""
    return port == "batch" or port.startswith("input.")


VERIFY_ROWS = 16  # the most tokens that one pass checks, drafts included
TILE_ROWS = 64  # no tile of queries crosses a multiple of this
NOT_FINITE = -1  # what `sample` gives in place of a token when a logit is NaN or +inf
PENALTY_WINDOW = 64  # how many recent tokens the repetition penalty sees, as in llama.cpp
SAMPLING_RECORD = struct.Struct("<fIfffIII")


@dataclass(frozen=True)
class Sampling:
    """Applied in llama.cpp's order: penalty, top-k, top-p, min-p, and only then the temperature."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = 0
    stop_at_end: bool = True

    def pack(self) -> bytes:
        seed_high, seed_low = divmod(self.seed % 2**64, 2**32)
        limits = self.temperature, min(self.top_k, 2**31), self.top_p, self.min_p, self.repetition_penalty
        return SAMPLING_RECORD.pack(*limits, seed_low, seed_high, self.stop_at_end)


MOST_ALTERNATIVES = 20  # that `logprobs` lists, as in OpenAI's API


def mask_words(vocabulary: int) -> int:
    return -(-vocabulary // 32)


def logprobs_width(vocabulary: int) -> int:
    """A row of `logprobs` is the token's own, and then the id and log-probability of each alternative."""
    return 1 + 2 * min(MOST_ALTERNATIVES, vocabulary)


@dataclass(frozen=True)
class Steering:
    """What only some answers ask for. It changes the logits before `Sampling` sees them, or reports on them."""

    grammar: str = ""  # from text.grammar.compose
    bias: Sequence[tuple[int, float]] = ()  # a token, and what is added to its logit
    presence_penalty: float = 0.0  # taken once from each token that the answer has
    frequency_penalty: float = 0.0  # and this, for each time that it has it
    logprobs: int | None = None  # how many alternatives to give with each token's own

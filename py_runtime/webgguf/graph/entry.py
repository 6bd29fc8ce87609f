"""What a Program can be asked to run."""

from dataclasses import dataclass
from typing import Literal

from webgguf.graph.builder import Graph

# A `run` takes consecutive tokens of one sequence, and so does a `prompt`, which may round activations for speed.
# A `step` takes one token of each sequence, and rounds to no less than 16 bits. An `other` runs no layers.
Kind = Literal["run", "prompt", "step", "other"]


@dataclass(frozen=True)
class Entry:
    """Its parts run in order, and pass values on through state. Entries may share a part, which is compiled once."""

    kind: Kind
    parts: tuple[Graph, ...]
    deferred: bool = False  # most answers never use it, so its kernels can wait
    fewer_rows: tuple[int, ...] = ()  # it often gets no more than one of these, which a GPU has other kernels for

    @property
    def rows(self) -> int:
        """The most that one submit takes."""
        return self.parts[0].rows

"""What the device's state holds of a sequence, and how much of that a new prompt can use."""

from dataclasses import dataclass, field, replace


def common_prefix(a: list[int], b: list[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


@dataclass
class Sequence:
    """A plain cache can be cut back to any prefix. Rings go back only `rewind` tokens, or to their saved copy."""

    rewind: int
    tokens: list[int] = field(default_factory=list)  # that the state is known to have taken in
    reach: int = 0  # no ring has seen this position; queued steps may have run past `tokens`
    saved_tokens: int = 0  # those two in the saved copy; 0 if there is none
    saved_reach: int = 0

    def cut_to(self, wanted: list[int]) -> str | None:
        """Keeps what it can of `wanted`, and names the entry, if any, that takes the device there."""
        kept, entry = common_prefix(self.tokens, wanted), None
        if self.reach - kept > self.rewind:
            kept = min(kept, self.saved_tokens)
            self.reach, entry = self.saved_reach, "restore"
        if not kept or self.reach - kept > self.rewind:
            kept, self.reach, entry = 0, 0, "reset"
        if kept < self.saved_tokens:
            self.saved_tokens = self.saved_reach = 0
        del self.tokens[kept:]
        return entry

    def usable(self, wanted: list[int]) -> int:
        """How many tokens `cut_to` would keep."""
        trial = replace(self, tokens=self.tokens.copy())
        trial.cut_to(wanted)
        return len(trial.tokens)

    def extend(self, tokens: list[int]) -> None:
        self.tokens += tokens
        self.reached(len(self.tokens))

    def reached(self, position: int) -> None:
        self.reach = max(self.reach, position)

    def save(self) -> None:
        self.saved_tokens, self.saved_reach = len(self.tokens), self.reach

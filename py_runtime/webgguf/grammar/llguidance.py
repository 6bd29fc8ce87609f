"""Masks by llguidance, natively."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from webgguf.chores import give_way
from webgguf.errors import Error
from webgguf.grammar.notation import lark
from webgguf.grammar.rules import Node
from webgguf.step import mask_words

if TYPE_CHECKING:
    from llguidance import LLMatcher

# A grammar with recursion is parsed a character at a time, for every token. The default of 50,000 is for lexemes.
STEP_ITEMS = 5_000_000


@dataclass(frozen=True)
class _Vocabulary:
    """What llguidance asks of a tokenizer."""

    tokens: list[bytes]
    eos_token_id: int
    bos_token_id: None = None

    def __call__(self, text: bytes) -> list[int]:
        return []  # needed only for forcing, which is off


class Llguidance:
    def __init__(self, tokens: list[bytes], end_ids: list[int]) -> None:
        import llguidance  # a browser has none

        vocabulary = llguidance.TokenizerWrapper(_Vocabulary(tokens, end_ids[0]))
        self._tokenizer = llguidance.LLTokenizer(vocabulary, eos_token=end_ids)
        self._limits = llguidance.LLParserLimits(
            step_max_items=STEP_ITEMS, max_items_in_row=20_000, verbose_errors=False
        )
        self._mask_bytes = 4 * mask_words(len(tokens))

    def matcher(self, rules: list[Node]) -> "LlguidanceMatcher":
        from llguidance import LLMatcher

        text = lark(rules)
        give_way()  # the last chance
        return LlguidanceMatcher(LLMatcher(self._tokenizer, text, log_level=0, limits=self._limits), self._mask_bytes)


class LlguidanceMatcher:
    def __init__(self, matcher: "LLMatcher", mask_bytes: int) -> None:
        self._matcher = matcher
        self._mask_bytes = mask_bytes
        self._check()

    def copy(self) -> "LlguidanceMatcher":
        return LlguidanceMatcher(self._matcher.deep_copy(), self._mask_bytes)

    def mask(self) -> bytes:
        mask = self._matcher.compute_bitmask()
        self._check()
        return mask[: self._mask_bytes]

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def forced_text(self) -> bytes:
        return self._matcher.deep_copy().compute_ff_bytes()  # which moves the parser on, and may pass its limits

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().splitlines()[0].partition(";")[0]  # the rest advises on its own settings
            raise Error(f"the schema or grammar is past llguidance's limits, or the model's tokens: {cause:.200}")

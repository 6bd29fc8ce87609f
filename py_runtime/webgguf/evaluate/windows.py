"""Cuts a text of any length into windows of tokens, as llama-perplexity does, holding only a block of it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from webgguf.tokenizer.tokenizer import Tokenizer

WORD_END = re.compile(r"(?<=[^\W\d_])(?=\W)")
MARGIN = 64  # characters on each side of a cut; no token is as long


def stream_tokens(blocks: Iterable[str], tokenizer: Tokenizer) -> Iterator[int]:
    """The ids of the whole text, less the white space at its end.

    Each piece is encoded behind the end of the one before, or a tokenizer would take it for the start of a text.
    """
    pending, known = "", 0  # the first `known` tokens of `pending` have been given
    for block in blocks:
        pending += block
        if cut := _last_cut(pending, max(MARGIN, len(pending) - len(block)), tokenizer):
            yield from tokenizer.encode(pending[:cut])[known:]
            pending = pending[cut - MARGIN :]
            known = len(tokenizer.encode(pending[:MARGIN]))
    yield from tokenizer.encode(pending.rstrip())[known:]


def _last_cut(text: str, start: int, tokenizer: Tokenizer) -> int | None:
    """The last end of a word that no token spans."""
    for cut in reversed([match.start() for match in WORD_END.finditer(text, start, len(text) - MARGIN)]):
        before = tokenizer.encode(text[cut - MARGIN : cut])
        if tokenizer.encode(text[cut - MARGIN : cut + MARGIN])[: len(before)] == before:
            return cut
    return None


def windows(blocks: Iterable[str], tokenizer: Tokenizer, size: int) -> Iterator[list[int]]:
    """Whole windows that do not overlap. If the model wants a BOS, that takes the place of each one's first token."""
    bos = [tokenizer.bos_id] if tokenizer.add_bos and tokenizer.bos_id is not None else []
    tokens = chain(bos, stream_tokens(blocks, tokenizer))
    while len(window := list(islice(tokens, size))) == size:
        yield bos + window[len(bos) :]

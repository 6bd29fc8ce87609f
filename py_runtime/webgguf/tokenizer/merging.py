"""The step that every tokenizer model shares: joining neighbours, best pair first."""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from heapq import heapify, heappop, heappush
from itertools import chain, count, pairwise, repeat
from math import inf
from typing import NamedTuple

from webgguf.tokenizer.table import Table

_CACHED_PIECES = 1 << 15
# Up to here, scanning a list of ranks is quicker than keeping a queue of them (benchmarks/text.py).
_SHORT_PIECE = 48


class Ranks(NamedTuple):
    """Each pair's place in the order of merging. A pair is spelled as its two parts with `glue` between them.

    A pair joins only into one of `tokens`. Asking that at each join spares a load from sifting all the pairs.
    """

    of_pair: Mapping[str, float]
    glue: str
    tokens: Container[str]


class PieceEncoder:
    """Prose repeats its words, so each is merged once."""

    def __init__(self, encode_piece: Callable[[str], list[int]]) -> None:
        self._encode = encode_piece
        self._encode_short = lru_cache(_CACHED_PIECES)(encode_piece)

    def encode(self, pieces: list[str]) -> list[int]:
        ids = {piece: (self._encode if len(piece) > _SHORT_PIECE else self._encode_short)(piece) for piece in {*pieces}}
        return list(chain.from_iterable(map(ids.__getitem__, pieces)))


def ranks_of_merges(merges: list[str]) -> Table[float]:
    """Its pairs are glued with a space."""
    return Table(zip(merges, count()))


def merge(characters: Iterable[str], order: Ranks) -> list[str]:
    """Joins the neighbours of lowest rank, leftmost on a tie, until none has one."""
    symbols = list(characters)
    ranks = [*map(order.of_pair.get, map(order.glue.join, pairwise(symbols)), repeat(inf)), inf]  # of each and the next
    return (_merge_by_queue if len(symbols) > _SHORT_PIECE else _merge_by_scan)(symbols, ranks, order)


def _merge_by_scan(symbols: list[str], ranks: list[float], order: Ranks) -> list[str]:
    rank, glue, tokens = order.of_pair.get, order.glue, order.tokens
    while (best := min(ranks)) < inf:
        at = ranks.index(best)
        if (joined := symbols[at] + symbols[at + 1]) not in tokens:
            ranks[at] = inf
            continue
        symbols[at] = joined
        del symbols[at + 1], ranks[at]
        if at:
            ranks[at - 1] = rank(f"{symbols[at - 1]}{glue}{joined}", inf)
        if at + 1 < len(symbols):
            ranks[at] = rank(f"{joined}{glue}{symbols[at + 1]}", inf)
    return symbols


def _merge_by_queue(symbols: list[str], ranks: list[float], order: Ranks) -> list[str]:
    """The places of each rank wait in a heap of their own, where comparing them costs little."""
    # A joined symbol lives at its left part's index, and an absorbed one is empty.
    rank, glue, end = order.of_pair.get, order.glue, len(symbols)
    before, after = list(range(-1, end)), list(range(1, end + 1))
    waiting: dict[float, list[int]] = {}
    for at, priority in enumerate(ranks):
        if priority < inf:
            waiting.setdefault(priority, []).append(at)
    priorities = list(waiting)
    heapify(priorities)

    def offer(at: int) -> None:
        ranks[at] = priority = rank(f"{symbols[at]}{glue}{symbols[after[at]]}", inf) if after[at] < end else inf
        if priority in waiting:
            heappush(waiting[priority], at)
        elif priority < inf:
            waiting[priority] = [at]
            heappush(priorities, priority)

    while priorities:
        places = waiting[best := priorities[0]]
        at = heappop(places)
        if not places:
            del waiting[heappop(priorities)]
        if ranks[at] == best and (joined := symbols[at] + symbols[after[at]]) in order.tokens:
            symbols[at], absorbed = joined, after[at]
            symbols[absorbed], ranks[absorbed] = "", inf
            after[at] = after[absorbed]
            before[after[at]] = at
            offer(at)
            if at:
                offer(before[at])
    return [symbol for symbol in symbols if symbol]

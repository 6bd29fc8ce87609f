"""JSON's numbers, between bounds."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from webgguf.grammar.rules import NOTHING, Node, alt, chars, optional, points, repeat, seq

DIGITS = 16  # on each side of the point, unless a bound has more: about a double's, and a runaway number ends
MOST_DIGITS = 40
DIGIT = chars([(ord("0"), ord("9"))])

Bounds = tuple[tuple[int | float, bool], ...]  # each with whether it is exclusive


def number(lows: Bounds, highs: Bounds, whole: bool) -> Node:
    """A number with a bound is written with no exponent."""
    if not lows and not highs:
        integer = seq(optional("-"), alt("0", seq(_digit(1, 9), repeat(DIGIT, 0, DIGITS + 2))))
        exponent = seq(chars(points("eE")), optional(chars(points("+-"))), repeat(DIGIT, 1, 2))
        return integer if whole else seq(integer, optional(seq(".", repeat(DIGIT, 1, DIGITS))), optional(exponent))
    written = [Decimal(repr(value)) for value, _ in lows + highs]
    places = 0 if whole else min(MOST_DIGITS, max(DIGITS, *(1 - value.adjusted() for value in written)))
    digits = min(MOST_DIGITS, max(DIGITS, *(value.adjusted() + 2 for value in written)))
    # From here on, numbers are counted in units of the last place.
    farthest = 10 ** (digits + places) - 1
    low = max([-farthest, *(_least(value, exclusive, places) for value, exclusive in lows)])
    high = min([farthest, *(-_least(-value, exclusive, places) for value, exclusive in highs)])
    negative = alt(*_unsigned(max(1, -high), -low, places))
    return alt(*_unsigned(max(0, low), high, places), seq("-", negative))


def _least(bound: int | float, exclusive: bool, places: int) -> int:
    if not places:
        return math.floor(bound) + 1 if exclusive else math.ceil(bound)
    # Whatever is past an exclusive bound must still be past it when it is read as a double.
    return math.ceil(Fraction(repr(math.nextafter(bound, math.inf) if exclusive else bound)) * Fraction(10) ** places)


def _unsigned(low: int, high: int, places: int) -> Iterator[Node]:
    """An option for each count of digits before the point."""
    while low <= high:
        length = max(len(str(low)), places + 1)
        top = min(high, 10**length - 1)
        yield _between(str(low).zfill(length), str(top).zfill(length), places)
        low = top + 1


def _between(low: str, high: str, places: int) -> Node:
    """Digits from `low` to `high`, which are equally long. The last `places` are a fraction, which may stop early."""
    if not low:
        return ""
    point = "." if len(low) == places else ""
    left = len(low) - 1
    if not low.strip("0") and not high.strip("9"):
        if len(low) < places:
            return repeat(DIGIT, 0, len(low))
        before = len(low) - places
        return seq(repeat(DIGIT, before, before), optional(seq(".", repeat(DIGIT, 1, places))))
    first, last, zeros, nines = int(low[0]), int(high[0]), "0" * left, "9" * left
    if first == last:
        digits = seq(low[0], _between(low[1:], high[1:], places))
    else:
        low_apart, high_apart = low[1:] != zeros, high[1:] != nines
        digits = alt(
            seq(low[0], _between(low[1:], nines, places)) if low_apart else NOTHING,
            seq(_digit(first + low_apart, last - high_apart), _between(zeros, nines, places)),
            seq(high[0], _between(zeros, high[1:], places)) if high_apart else NOTHING,
        )
    return alt(seq(point, digits), "" if len(low) <= places and not low.strip("0") else NOTHING)


def _digit(first: int, last: int) -> Node:
    return chars([(ord("0") + first, ord("0") + last)]) if first <= last else NOTHING

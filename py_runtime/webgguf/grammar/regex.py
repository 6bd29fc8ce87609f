"""Reads a schema's `pattern`."""

import re
import warnings
from enum import Enum
from re import _parser  # type: ignore[attr-defined]  # the standard library's only parser of regular expressions
from typing import Any

from webgguf.errors import UnsupportedError
from webgguf.grammar.rules import (
    ANY,
    LAST,
    MAX_DEPTH,
    Node,
    Ranges,
    alt,
    chars,
    complement,
    points,
    repeat,
    seq,
)

MAX_PATTERN = 2_000

# JavaScript's spelling of one. Escapes and classes are matched too, so that nothing in them is taken for it.
_NAMED_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|\(\?<\w+>", re.DOTALL)
_DIGITS = ((0x30, 0x39),)
_WORD = (*_DIGITS, (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A))
_SPACES = ((0x09, 0x0D), (0x20, 0x20))
_RARE_SPACES = ((0x1C, 0x1F), (0x2000, 0x200A), *points("\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"))
# Validators disagree on these classes. So each has what all of them put in it, and what any of them does.
_CLASSES = {
    "DIGIT": (_DIGITS, (*_DIGITS, (0x80, LAST))),
    "WORD": (_WORD, (*_WORD, (0x80, LAST))),
    "SPACE": (_SPACES, _SPACES + _RARE_SPACES),
}
_NAMES = {
    "ASSERT": "a lookahead or a lookbehind",
    "ASSERT_NOT": "a lookahead or a lookbehind",
    "AT": "a word boundary, or an anchor in its middle",
    "GROUPREF": "a backreference",
}


class _Edge(Enum):
    INSIDE = 0
    ANCHORED = 1
    OPEN = 2  # a pattern is searched for, so any text may stand here


def read_pattern(pattern: str) -> Node:
    """The texts that hold a match. An UnsupportedError's message goes on from the words "the pattern"."""
    if len(pattern) > MAX_PATTERN:
        raise UnsupportedError(f"is over the limit of {MAX_PATTERN:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):  # of syntax that Python may give a meaning one day
            parsed = _parser.parse(_NAMED_GROUP.sub(lambda found: found[1] or "(", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise UnsupportedError(f"cannot be read: {error}") from error
    if parsed.state.flags & ~re.UNICODE:
        raise UnsupportedError("has flags")
    return _sequence(list(parsed), _Edge.OPEN, _Edge.OPEN, 0)


def _sequence(items: list[Any], left: _Edge, right: _Edge, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise UnsupportedError(f"is nested past the limit of {MAX_DEPTH} levels")
    while left != _Edge.INSIDE and items[:1] == [(_parser.AT, _parser.AT_BEGINNING)]:
        items, left = items[1:], _Edge.ANCHORED
    while right != _Edge.INSIDE and items[-1:] == [(_parser.AT, _parser.AT_END)]:
        items, right = items[:-1], _Edge.ANCHORED
    if not items:
        return repeat(ANY) if _Edge.OPEN in (left, right) else ""
    edges = [left, *[_Edge.INSIDE] * (len(items) - 1), right]
    return seq(*(_item(op.name, value, edges[at], edges[at + 1], depth) for at, (op, value) in enumerate(items)))


def _item(op: str, value: Any, left: _Edge, right: _Edge, depth: int) -> Node:
    match op:
        case "BRANCH":
            return alt(*(_sequence(list(branch), left, right, depth + 1) for branch in value[1]))
        case "SUBPATTERN":
            if value[1] or value[2]:
                raise UnsupportedError("has flags")
            return _sequence(list(value[3]), left, right, depth + 1)
        case "MAX_REPEAT" | "MIN_REPEAT":
            body = _sequence(list(value[2]), _Edge.INSIDE, _Edge.INSIDE, depth + 1)
            node = repeat(body, int(value[0]), None if value[1] == _parser.MAXREPEAT else int(value[1]))
        case "LITERAL" | "NOT_LITERAL":
            node = chars([(value, value)], negated=op == "NOT_LITERAL")
        case "ANY":
            node = chars(points("\n\r\u2028\u2029"), negated=True)
        case "IN":
            negated = value[0][0] == _parser.NEGATE
            node = chars(
                [span for op, member in value[negated:] for span in _member(op.name, member, negated)], negated
            )
        case _:
            raise UnsupportedError(f"has {_NAMES.get(op, op.lower().replace('_', ' '))}")
    return seq(repeat(ANY) if left == _Edge.OPEN else "", node, repeat(ANY) if right == _Edge.OPEN else "")


def _member(op: str, value: Any, negated: bool) -> Ranges:
    if op != "CATEGORY":
        return (value if op == "RANGE" else (value, value),)
    both = _CLASSES[value.name.rpartition("_")[2]]
    return complement(both[not negated]) if "NOT" in value.name else both[negated]

"""A grammar as plain data, which survives JSON. A node is literal text, or one of these:

("chars", ((first, last), ...))   one code point of these ranges
("seq", *nodes)
("alt", *nodes)
("repeat", node, least, most)     `most` may be None
("rule", index)
("lexeme", node)                  has no recursion, and takes all the text that it can: llguidance's fast path
("spelled", text)                 text in which the model's control tokens are parsed
("until", marker)                 any text, up to and including a spelled marker
("without", marker)               any text that does not hold it
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from webgguf.errors import Error

Node = Any
Ranges = tuple[tuple[int, int], ...]

MAX_DEPTH = 64
MAX_CHARACTERS = 500_000
MAX_RULES = 5_000
MAX_CHAIN = 500  # llguidance compiles by recursion, at up to 4 KB of stack a level
MAX_REPEATS = 100_000
LAST = 0x10FFFF
NOTHING = ("alt",)  # matches no text at all


def seq(*nodes: Node) -> Node:
    if NOTHING in nodes:
        return NOTHING
    flat = [part for node in nodes for part in (node[1:] if kind(node) == "seq" else [node]) if part]
    parts = [part for text, run in groupby(flat, lambda node: isinstance(node, str)) for part in _joined(text, run)]
    return ("seq", *parts) if len(parts) > 1 else parts[0] if parts else ""


def _joined(text: bool, run: Iterable[Node]) -> Iterable[Node]:
    return ["".join(run)] if text else run


def alt(*nodes: Node) -> Node:
    parts = [part for node in nodes for part in (node[1:] if kind(node) == "alt" else [node])]
    return parts[0] if len(parts) == 1 else ("alt", *parts)


def repeat(node: Node, least: int = 0, most: int | None = None) -> Node:
    if (most is not None and least > most) or (node == NOTHING and least):
        return NOTHING
    if least > MAX_REPEATS:
        raise Error(f"a least length or count of {least:,} is over the limit of {MAX_REPEATS:,}")
    if most == 0 or node in (NOTHING, ""):
        return ""
    return node if least == most == 1 else ("repeat", node, least, most and min(most, MAX_REPEATS))


def optional(node: Node) -> Node:
    return repeat(node, 0, 1)


def lexeme(node: Node) -> Node:
    return node if node in (NOTHING, "") else ("lexeme", node)


def chars(ranges: Iterable[tuple[int, int]], negated: bool = False) -> Node:
    """Never a surrogate, which has no UTF-8."""
    kept = complement([*(ranges if negated else complement(ranges)), (0xD800, 0xDFFF)])
    return ("chars", kept) if kept else NOTHING


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for first, last in [*sorted(ranges), (LAST + 1, LAST + 1)]:
        if first > start:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    return tuple(gaps)


def points(text: Iterable[str]) -> Ranges:
    return tuple((ord(char), ord(char)) for char in text)


ANY = chars((), negated=True)


def kind(node: Node) -> str:
    return "text" if isinstance(node, str) else str(node[0])


def children(node: Node) -> tuple[Node, ...]:
    return tuple(node[1:]) if kind(node) in ("seq", "alt") else (node[1],) if kind(node) in ("repeat", "lexeme") else ()


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += children(node)


def rewrite(node: Node, leaf: Callable[[Node], Node]) -> Node:
    """`node` with each leaf replaced, and whatever can then match nothing left out."""
    parts = [rewrite(child, leaf) for child in children(node)]
    match kind(node):
        case "seq":
            return seq(*parts)
        case "alt":
            return alt(*parts)
        case "repeat":
            return repeat(parts[0], node[2], node[3])
        case "lexeme":
            return lexeme(parts[0])
    return leaf(node)


class Rules:
    """The nodes that have names, so that they can be shared and can recur."""

    def __init__(self) -> None:
        self.bodies: list[Node] = []
        self._shared: dict[Node, Node] = {}

    def declare(self) -> Node:
        if len(self.bodies) == MAX_RULES:
            raise Error(f"the schema or grammar needs more than the limit of {MAX_RULES:,} rules")
        self.bodies.append(NOTHING)
        return ("rule", len(self.bodies) - 1)

    def define(self, rule: Node, body: Node) -> None:
        self.bodies[rule[1]] = body

    def share(self, body: Node) -> Node:
        if body == NOTHING or kind(body) in ("text", "rule"):
            return body
        if body not in self._shared:
            self._shared[body] = self.declare()
            self.define(self._shared[body], body)
        return self._shared[body]

    def settle(self, holds: Callable[[Node, set[int]], bool]) -> Iterator[set[int]]:
        """Round by round, the rules of which `holds(body, the rules so far)` has become true."""
        users = defaultdict(set)
        for index, body in enumerate(self.bodies):
            for node in walk(body):
                if kind(node) == "rule":
                    users[node[1]].add(index)
        settled: set[int] = set()
        pending = set(range(len(self.bodies)))
        while found := {index for index in pending if holds(self.bodies[index], settled)}:
            yield found
            settled |= found
            pending = {user for index in found for user in users[index]} - settled

    def prune(self) -> None:
        """Takes out every path that cannot be finished, so that no answer is led into one."""
        live = set[int]().union(*self.settle(_can_finish))
        self.bodies = [
            rewrite(body, lambda node: NOTHING if kind(node) == "rule" and node[1] not in live else node)
            for body in self.bodies
        ]

    def check_chains(self) -> None:
        """Follows the rules from the first as llguidance does: depth first, and each of them once."""
        pending: list[tuple[Node, int]] = [(("rule", 0), 0)]
        seen = set()
        while pending:
            node, depth = pending.pop()
            if depth > MAX_CHAIN:
                raise Error(f"the schema or grammar has a chain of rules past the limit of {MAX_CHAIN}")
            if kind(node) == "rule" and node[1] not in seen:
                seen.add(node[1])
                pending.append((self.bodies[node[1]], depth + 1))
            for child in reversed(children(node)):
                pending.append((child, depth + (kind(child) in ("alt", "repeat", "lexeme"))))


def _can_finish(node: Node, live: set[int]) -> bool:
    if kind(node) == "rule":
        return node[1] in live
    finishing = (_can_finish(child, live) for child in children(node))
    return any(finishing) if kind(node) == "alt" else (kind(node) == "repeat" and not node[2]) or all(finishing)

"""A grammar as a tree of nodes, and the functions that build one in its simplest form.

Nodes are tuples, which hash quickly and survive JSON. Each ends with its kind, so no two kinds compare equal.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from webgguf.chores import give_way
from webgguf.errors import Error

Ranges = tuple[tuple[int, int], ...]  # of code points, with both ends included


class Chars(NamedTuple):
    """One character from these ranges."""

    ranges: Ranges
    kind: str = "chars"


class Seq(NamedTuple):
    parts: tuple["Node", ...]
    kind: str = "seq"


class Alt(NamedTuple):
    options: tuple["Node", ...]
    kind: str = "alt"


class Repetition(NamedTuple):
    body: "Node"
    least: int
    most: int | None
    kind: str = "repeat"


class Rule(NamedTuple):
    number: int
    kind: str = "rule"


class Lexeme(NamedTuple):
    """Has no recursion, and takes all the text that it can. This is llguidance's fast path."""

    body: "Node"
    kind: str = "lexeme"


class Spelled(NamedTuple):
    """Text in which the model's control tokens are parsed."""

    text: str
    kind: str = "spelled"


class FreeText(NamedTuple):
    """Any text that holds neither the marker nor `other`, and then the marker if `ends_in_marker`."""

    marker: str
    ends_in_marker: bool
    other: str = ""
    kind: str = "free"


class Unmarked(NamedTuple):
    """Those texts of `body` that do not hold the marker. It stands in a lexeme, and in XGrammar matches nothing."""

    body: "Node"
    marker: str
    kind: str = "unmarked"


class Token(NamedTuple):
    """A control token. These appear once the grammar has been fitted to a vocabulary."""

    id: int
    kind: str = "token"


class Loop(NamedTuple):
    """A rule any number of times, written out in place. Only XGrammar's notation makes these."""

    body: Rule
    kind: str = "loop"


# A str is literal text.
Node = str | Chars | Seq | Alt | Repetition | Rule | Lexeme | Spelled | FreeText | Unmarked | Token | Loop

MAX_DEPTH = 64
MAX_CHARACTERS = 500_000
MAX_RULES = 5_000
MAX_CHAIN = 500  # llguidance compiles by recursion, at up to 4 KB of stack a level
MAX_REPEATS = 100_000
LAST = 0x10FFFF
NOTHING = Alt(())  # matches no text at all


def from_json(data: Any) -> Node:
    """The node that `json.dumps` wrote."""
    give_way()
    match data:
        case str():
            return data
        case [ranges, "chars"]:
            return Chars(tuple(map(tuple, ranges)))
        case [parts, "seq"]:
            return Seq(tuple(map(from_json, parts)))
        case [options, "alt"]:
            return Alt(tuple(map(from_json, options)))
        case [body, least, most, "repeat"]:
            return Repetition(from_json(body), least, most)
        case [body, "lexeme"]:
            return Lexeme(from_json(body))
        case [number, "rule"]:
            return Rule(number)
        case [text, "spelled"]:
            return Spelled(text)
        case [marker, ends_in_marker, other, "free"]:
            return FreeText(marker, ends_in_marker, other)
        case [body, marker, "unmarked"]:
            return Unmarked(from_json(body), marker)
    raise ValueError(f"{data!r:.40} is not a node")


def seq(*nodes: Node) -> Node:
    give_way()
    if NOTHING in nodes:
        return NOTHING
    flat = [part for node in nodes for part in (node.parts if isinstance(node, Seq) else [node]) if part]
    runs = groupby(flat, lambda node: isinstance(node, str))
    parts = [part for is_text, run in runs for part in _joined(is_text, run)]
    return Seq(tuple(parts)) if len(parts) > 1 else parts[0] if parts else ""


def _joined(is_text: bool, run: Iterable[Node]) -> Iterable[Node]:
    return ["".join(map(str, run))] if is_text else run


def alt(*nodes: Node) -> Node:
    options = tuple(option for node in nodes for option in (node.options if isinstance(node, Alt) else [node]))
    return options[0] if len(options) == 1 else Alt(options)


def repeat(node: Node, least: int = 0, most: int | None = None) -> Node:
    if (most is not None and least > most) or (node == NOTHING and least):
        return NOTHING
    if least > MAX_REPEATS:
        raise Error(f"a least length or count of {least:,} is over the limit of {MAX_REPEATS:,}")
    if most == 0 or node in (NOTHING, ""):
        return ""
    return node if least == most == 1 else Repetition(node, least, most and min(most, MAX_REPEATS))


def optional(node: Node) -> Node:
    return repeat(node, 0, 1)


def lexeme(node: Node) -> Node:
    """It ends at any control token, which is not text."""
    parts = node.parts if isinstance(node, Seq) else (node,)
    for at, part in enumerate(parts):
        if isinstance(part, Token):
            return seq(lexeme(seq(*parts[:at])), *parts[at:])
    return node if node in (NOTHING, "") else Lexeme(node)


def unmarked(node: Node, marker: str) -> Node:
    return node if node in (NOTHING, "") else Unmarked(node, marker)


def chars(ranges: Iterable[tuple[int, int]], negated: bool = False) -> Node:
    """Never a surrogate, which has no UTF-8."""
    give_way()
    kept = complement([*(ranges if negated else complement(ranges)), (0xD800, 0xDFFF)])
    return Chars(kept) if kept else NOTHING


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


def children(node: Node) -> tuple[Node, ...]:
    give_way()  # every pass over a tree comes through here
    match node:
        case Seq(nodes) | Alt(nodes):
            return nodes
        case Repetition(body) | Lexeme(body) | Unmarked(body):
            return (body,)
    return ()


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += children(node)


def rewrite(node: Node, leaf: Callable[[Node], Node]) -> Node:
    """`node` with each leaf replaced, and whatever can then match nothing left out."""
    parts = [rewrite(child, leaf) for child in children(node)]
    match node:
        case Seq():
            return seq(*parts)
        case Alt():
            return alt(*parts)
        case Repetition():
            return repeat(parts[0], node.least, node.most)
        case Lexeme():
            return lexeme(parts[0])
        case Unmarked():
            return unmarked(parts[0], node.marker)
    return leaf(node)


class Rules:
    """The nodes that have names, so that they can be shared and can recur."""

    def __init__(self) -> None:
        self.bodies: list[Node] = []
        self._shared: dict[Node, Rule] = {}
        self.refusals: dict[int, Callable[[str], Error]] = {}  # of the keyword that made a rule, given the reason

    def declare(self) -> Rule:
        if len(self.bodies) == MAX_RULES:
            raise Error(f"the schema or grammar needs more than the limit of {MAX_RULES:,} rules")
        self.bodies.append(NOTHING)
        return Rule(len(self.bodies) - 1)

    def define(self, rule: Rule, body: Node) -> None:
        self.bodies[rule.number] = body

    def share(self, body: Node) -> Node:
        if body == NOTHING or isinstance(body, str | Rule):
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
                if isinstance(node, Rule):
                    users[node.number].add(index)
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
            rewrite(body, lambda node: NOTHING if isinstance(node, Rule) and node.number not in live else node)
            for body in self.bodies
        ]

    def check_chains(self, first: Rule) -> None:
        """Follows the rules from the first as llguidance does: depth first, and each of them once."""
        pending: list[tuple[Node, int, Callable[[str], Error] | None]] = [(first, 0, None)]
        seen = set()
        while pending:
            node, depth, refusal = pending.pop()
            if depth > MAX_CHAIN:
                reason = f"the schema or grammar has a chain of rules past the limit of {MAX_CHAIN}"
                raise refusal(reason) if refusal else Error(reason)
            if isinstance(node, Rule) and node.number not in seen:
                seen.add(node.number)
                pending.append((self.bodies[node.number], depth + 1, self.refusals.get(node.number, refusal)))
            for child in reversed(children(node)):
                nests = isinstance(child, Alt | Repetition | Lexeme | Unmarked)
                pending.append((child, depth + 1 if nests else depth, refusal))


def _can_finish(node: Node, live: set[int]) -> bool:
    match node:
        case Rule(number):
            return number in live
        case Alt(options):
            return any(_can_finish(option, live) for option in options)
        case Repetition(least=0):
            return True
    return all(_can_finish(child, live) for child in children(node))

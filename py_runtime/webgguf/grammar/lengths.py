"""Fits a pattern to bounds on its length."""

import math
from collections.abc import Callable, Iterator

from webgguf.grammar.rules import (
    NOTHING,
    Alt,
    Chars,
    Node,
    Repetition,
    Rules,
    Seq,
    alt,
    children,
    lexeme,
    repeat,
    seq,
    walk,
)


def sized(
    pattern: Node, least: int, most: float, rules: Rules, spell: Callable[[Node], Node], spend: Callable[[int], None]
) -> Node:
    """The texts of `pattern` whose length is within bounds, as `spell` writes them.

    Where no change of a count can say that, there is a rule for each remainder of the pattern at each length so far.
    """
    known: dict[tuple[Node, int], Node] = {}
    pending = []

    def remainder(node: Node, done: int) -> Node:
        spend(sum(1 for _ in walk(node)) // 4)
        if (node, done) not in known:
            fitted = _recounted(node, least - done, most - done)
            if fitted is None:
                known[node, done] = rule = rules.declare()
                pending.append((rule, node, done))
            else:
                known[node, done] = rules.share(spell(fitted))
        return known[node, done]

    whole = remainder(pattern, 0)
    while pending:
        rule, node, done = pending.pop()
        # A character is a rule of its own, or XGrammar would try the whole vocabulary ahead of time at every length.
        steps = dict.fromkeys(_steps(node))
        options = [seq(rules.share(lexeme(spell(char))), remainder(rest, done + 1)) for char, rest in steps]
        rules.define(rule, alt(*options, "" if done >= least and not _lengths(node)[0] else NOTHING))
    return whole


def _recounted(node: Node, least: float, most: float) -> Node | None:
    """None unless there is just one count to change."""
    shortest, longest = _lengths(node)
    if node == NOTHING or least > min(longest, most) or most < shortest:
        return NOTHING
    if least <= shortest and longest <= most:
        return node
    parts = children(node)
    varying = [index for index, part in enumerate(parts) if len(set(_lengths(part))) > 1]
    if isinstance(node, Seq) and len(varying) == 1:
        at = varying[0]
        fixed = shortest - _lengths(parts[at])[0]
        fitted = _recounted(parts[at], least - fixed, most - fixed)
        return None if fitted is None else seq(*parts[:at], fitted, *parts[at + 1 :])
    if isinstance(node, Repetition) and not varying:
        each, most = _lengths(parts[0])[0], min(most, longest)
        return repeat(parts[0], math.ceil(max(least, shortest) / each), None if most == math.inf else int(most // each))
    return None


def _steps(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each class that can come first, with what remains after it. A pattern's only text is the empty one."""
    parts = children(node)
    if isinstance(node, Chars):
        yield node, ""
    for index, part in enumerate(parts):
        after = parts[index + 1 :] if isinstance(node, Seq) else ()
        if isinstance(node, Repetition):
            after = (repeat(part, max(0, node.least - 1), node.most and node.most - 1),)
        yield from ((char, seq(rest, *after)) for char, rest in _steps(part))
        if isinstance(node, Seq) and _lengths(part)[0]:
            return


def _lengths(node: Node) -> tuple[float, float]:
    if not (parts := [_lengths(child) for child in children(node)]):
        return (len(node), len(node)) if isinstance(node, str) else (1, 1)
    shortest, longest = zip(*parts, strict=True)
    if isinstance(node, Repetition):
        return shortest[0] * node.least, longest[0] and longest[0] * float(node.most or math.inf)
    return (min(shortest), max(longest)) if isinstance(node, Alt) else (sum(shortest), sum(longest))

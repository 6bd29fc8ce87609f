"""Finds the parts of a GBNF grammar that can be lexemes without changing what it matches.

A lexeme takes all the text that it can and gives none back, so most parts cannot: one might take what the rest needs.
"""

from itertools import islice, pairwise

from webgguf.grammar.rules import (
    LAST,
    MAX_DEPTH,
    Alt,
    Chars,
    Lexeme,
    Node,
    Ranges,
    Repetition,
    Rule,
    Rules,
    Seq,
    Spelled,
    alt,
    children,
    complement,
    lexeme,
    points,
    repeat,
    seq,
    walk,
)


def with_lexemes(root: Rule, rules: Rules) -> Node:
    """With no recursion, the whole answer is one. Otherwise each quoted run of free text may be."""
    if root.number in set[int]().union(*islice(rules.settle(_is_regular), MAX_DEPTH)):
        return lexeme(root)
    marked, leaves = _Quoting(rules).mark_from(root)
    openings = [_characters(children(leaf.body)[0]) for leaf in leaves if isinstance(leaf, Lexeme)]
    # Where nothing else can read a run's opening character, no other reading is under way while the run lasts.
    others = _union([span for leaf in leaves if not isinstance(leaf, Lexeme) for span in _characters(leaf)])
    if _disjoint([others, *openings]):
        for index, body in marked.items():
            rules.bodies[index] = body
    return root


def _is_regular(body: Node, regular: set[int]) -> bool:
    return all(
        not isinstance(node, Spelled) and (not isinstance(node, Rule) or node.number in regular) for node in walk(body)
    )


class _Quoting:
    """Marks each run of free text, with the character on either side, where it can end in only one place."""

    def __init__(self, rules: Rules) -> None:
        self._bodies = rules.bodies
        self._starts: dict[int, Ranges] = {}
        for found in islice(rules.settle(lambda body, _: bool(self._start(body))), MAX_DEPTH):
            self._starts |= {index: self._start(rules.bodies[index]) for index in found}

    def mark_from(self, root: Rule) -> tuple[dict[int, Node], set[Node]]:
        """The marked bodies of the rules that `root` reaches outside a lexeme, and the leaves of them all."""
        pending: list[Node] = [root]
        marked, leaves = {}, set[Node]()
        while pending:
            node = pending.pop()
            if isinstance(node, Seq | Alt | Repetition):
                pending += children(node)
            elif not isinstance(node, Rule):
                leaves.add(node)
            elif node.number not in marked:
                marked[node.number] = self._mark(self._bodies[node.number])
                pending.append(marked[node.number])
        return marked, leaves

    def _mark(self, node: Node) -> Node:
        parts = [self._mark(child) for child in children(node)]
        match node:
            case Alt():
                return alt(*parts)
            case Repetition():
                return repeat(parts[0], node.least, node.most)
            case Seq():
                for at in range(1, len(parts) - 1):
                    before, run, after = parts[at - 1 : at + 2]
                    if before and isinstance(before, str) and isinstance(after, str) and self._ends_at(run, after[0]):
                        parts[at - 1 : at + 2] = before[:-1], lexeme(seq(before[-1], run, after[0])), after[1:]
                return seq(*parts)
        return node

    def _ends_at(self, run: Node, closing: str) -> bool:
        run = self._bodies[run.number] if isinstance(run, Rule) else run
        start = self._start(run.body) if isinstance(run, Repetition) else ()
        return any(last == LAST for _, last in start) and _disjoint([start, points(closing)])

    def _start(self, node: Node) -> Ranges:
        """The characters that `node` can begin with, or none unless its own text says where it ends."""
        starts = [self._start(child) for child in children(node)]
        match node:
            case str():
                return points(node[:1])
            case Chars():
                return _characters(node)
            case Rule():
                return self._starts.get(node.number, ())
            case Seq() if all(starts):
                return starts[0]
            case Repetition() if node.least == node.most:
                return starts[0]
            case Alt() if all(starts) and _disjoint(starts):
                return _union([span for start in starts for span in start])
        return ()


def _characters(leaf: Node) -> Ranges:
    match leaf:
        case Chars(ranges):
            return ranges
        case str(text) | Spelled(text):
            return points(text)
    raise TypeError(f"GBNF has no leaf such as {leaf!r:.40}")


def _union(spans: list[tuple[int, int]]) -> Ranges:
    return complement(complement(spans))


def _disjoint(classes: list[Ranges]) -> bool:
    spans = sorted(span for ranges in classes for span in ranges)
    return all(last < first for (_, last), (first, _) in pairwise(spans))

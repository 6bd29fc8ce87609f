"""Finds the parts of a GBNF grammar that can be lexemes without changing what it matches.

A lexeme takes all the text that it can and gives none back, so most parts cannot: one might take what the rest needs.
"""

from itertools import islice, pairwise

from webgguf.grammar.rules import (
    LAST,
    MAX_DEPTH,
    Node,
    Ranges,
    Rules,
    alt,
    children,
    complement,
    kind,
    lexeme,
    points,
    repeat,
    seq,
    walk,
)


def with_lexemes(root: Node, rules: Rules) -> Node:
    """With no recursion, the whole answer is one. Otherwise each quoted run of free text may be."""
    if root[1] in set[int]().union(*islice(rules.settle(_is_regular), MAX_DEPTH)):
        return lexeme(root)
    marked, leaves = _Quoting(rules).mark_from(root)
    quoted = [leaf[1] for leaf in leaves if kind(leaf) == "lexeme"]
    # Where nothing else can read a run's opening character, no other reading is under way while the run lasts.
    others = _union([span for leaf in leaves if kind(leaf) != "lexeme" for span in _characters(leaf)])
    if _disjoint([others, *(points(opening) for _, opening, _, _ in quoted)]):
        for index, body in marked.items():
            rules.bodies[index] = body
    return root


def _is_regular(body: Node, regular: set[int]) -> bool:
    return all(kind(node) != "spelled" and (kind(node) != "rule" or node[1] in regular) for node in walk(body))


class _Quoting:
    """Marks each run of free text, with the character on either side, where it can end in only one place."""

    def __init__(self, rules: Rules) -> None:
        self._bodies = rules.bodies
        self._starts: dict[int, Ranges] = {}
        for found in islice(rules.settle(lambda body, _: bool(self._start(body))), MAX_DEPTH):
            self._starts |= {index: self._start(rules.bodies[index]) for index in found}

    def mark_from(self, root: Node) -> tuple[dict[int, Node], set[Node]]:
        """The marked bodies of the rules that `root` reaches outside a lexeme, and the leaves of them all."""
        pending, marked, leaves = [root], {}, set()
        while pending:
            node = pending.pop()
            if kind(node) in ("seq", "alt", "repeat"):
                pending += children(node)
            elif kind(node) != "rule":
                leaves.add(node)
            elif node[1] not in marked:
                marked[node[1]] = self._mark(self._bodies[node[1]])
                pending.append(marked[node[1]])
        return marked, leaves

    def _mark(self, node: Node) -> Node:
        parts = [self._mark(child) for child in children(node)]
        match kind(node):
            case "alt":
                return alt(*parts)
            case "repeat":
                return repeat(parts[0], node[2], node[3])
            case "seq":
                for at in range(1, len(parts) - 1):
                    before, run, after = parts[at - 1 : at + 2]
                    if before and kind(before) == kind(after) == "text" and self._ends_at(run, after[0]):
                        parts[at - 1 : at + 2] = before[:-1], lexeme(seq(before[-1], run, after[0])), after[1:]
                return seq(*parts)
        return node

    def _ends_at(self, run: Node, closing: str) -> bool:
        run = self._bodies[run[1]] if kind(run) == "rule" else run
        start = self._start(run[1]) if kind(run) == "repeat" else ()
        return any(last == LAST for _, last in start) and _disjoint([start, points(closing)])

    def _start(self, node: Node) -> Ranges:
        """The characters that `node` can begin with, or none unless its own text says where it ends."""
        starts = [self._start(child) for child in children(node)]
        match kind(node):
            case "text":
                return points(node[:1])
            case "chars":
                return _characters(node)
            case "rule":
                return self._starts.get(node[1], ())
            case "seq" if all(starts):
                return starts[0]
            case "repeat" if node[2] == node[3]:
                return starts[0]
            case "alt" if all(starts) and _disjoint(starts):
                return _union([span for start in starts for span in start])
        return ()


def _characters(leaf: Node) -> Ranges:
    return tuple(leaf[1]) if kind(leaf) == "chars" else points(leaf if kind(leaf) == "text" else leaf[1])


def _union(spans: list[tuple[int, int]]) -> Ranges:
    return complement(complement(spans))


def _disjoint(classes: list[Ranges]) -> bool:
    spans = sorted(span for ranges in classes for span in ranges)
    return all(last < first for (_, last), (first, _) in pairwise(spans))

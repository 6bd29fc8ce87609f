"""Writes rules in each library's notation. By now a control token is a `Token`."""

import json
from collections.abc import Iterator

from webgguf.chores import give_way
from webgguf.grammar.rules import (
    NOTHING,
    Alt,
    Chars,
    Lexeme,
    Loop,
    Node,
    Ranges,
    Repetition,
    Rule,
    Seq,
    Token,
    Unmarked,
    children,
)

TOKEN_MARK = b"\xff"  # UTF-8 never holds this byte, so no text can spell a control token
_CHAIN = 64  # XGrammar's own count slows each mask past 128, so longer ones are made of these
_UTF8_ENDS = (0x7F, 0x7FF, 0xFFFF)


def token_spelling(token: int) -> bytes:
    return TOKEN_MARK + b"<%d>" % token


def lark(rules: list[Node]) -> str:
    """For llguidance, whose lexer never gives a character back. So outside a lexeme, each character is its own."""
    used = [(0, False)]
    seen = set(used)

    def write(node: Node, in_lexeme: bool) -> str:
        give_way()
        match node:
            case str():
                texts = [node] if in_lexeme or not node else node
                return " ".join(json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f") for text in texts)
            case Chars(ranges):
                return "/[" + "".join(f"\\x{{{first:x}}}-\\x{{{last:x}}}" for first, last in ranges) + "]/"
            case Token(token):
                return f"<[{token}]>"
            case Repetition(body, least, most):
                return f"{write(name(body), in_lexeme)}{{{least},{most or ''}}}"
            case Unmarked(body, marker):
                spelled = "".join(f"\\x{{{ord(char):x}}}" for char in marker)
                return f"({write(name(body), True)} & ~/(?s:.*){spelled}(?s:.*)/)"
            case Lexeme(body):
                return write(name(body), True)
            case Rule(index):
                if (index, in_lexeme) not in seen:
                    seen.add((index, in_lexeme))
                    used.append((index, in_lexeme))
                return f"{'R' if in_lexeme else 'r'}{index}"
        if isinstance(node, Alt):
            return " | ".join(write(child, in_lexeme) for child in children(node))
        return " ".join(write(name(child) if isinstance(child, Alt) else child, in_lexeme) for child in children(node))

    name = _Names(rules := list(rules))
    # Forcing would have llguidance choose the tokens of literal text, which takes a tokenizer. The model chooses.
    lines = ['%llguidance {"no_forcing": true}', "start: r0"]
    for index, in_lexeme in used:  # which grows
        lines.append(f"{write(Rule(index), in_lexeme)}: {write(rules[index], in_lexeme)}")
    return "\n".join(lines)


def ebnf(rules: list[Node]) -> str:
    """For XGrammar, whose classes hold bytes and not characters."""

    def write(node: Node) -> str:
        match node:
            case str():
                return '"' + "".join(char if char.isalnum() else f"\\U{ord(char):08x}" for char in node) + '"'
            case Chars(ranges):
                return f"({' | '.join(_utf8(ranges))})"
            case Token(token):
                return f"{_bytes([(TOKEN_MARK[0], TOKEN_MARK[0])])} {write(token_spelling(token)[1:].decode())}"
            case Unmarked():  # XGrammar cannot take one set of texts from another
                return write(Token(-1))
            case Rule(index):
                return f"r{index}"
            case Repetition(body, least, most) if least:
                return f"{write(name(body))}{{{least}}} {write(Repetition(name(body), 0, most and most - least))}"
            case Repetition(body, 0, None):
                return write(name(Loop(name(body))))
            case Repetition(body, 0, int(most)) if most > _CHAIN:
                block = name(Repetition(name(body), _CHAIN, _CHAIN))
                longer = Seq((block, name(Repetition(name(body), 0, most - _CHAIN))))
                return write(Alt((name(Repetition(name(body), 0, _CHAIN - 1)), longer)))
            case Repetition(body, 0, most):
                return f"{write(name(body))}{{0,{most}}}" if most else '""'
            case Loop(rule):
                # XGrammar works out ahead of time which tokens fit within one rule. So the body is written in place.
                return " | ".join(['""', *(f"{option} {write(name(node))}" for option in options(rules[rule.number]))])
        return f"({(' | ' if isinstance(node, Alt) else ' ').join(map(write, children(node)))})"

    def options(node: Node) -> list[str]:
        if isinstance(node, Alt):
            return [option for child in children(node) for option in options(child)]
        return _utf8(node.ranges) if isinstance(node, Chars) else [write(node)]

    name = _Names(rules := list(rules))
    bodies = [write(body) if body != NOTHING else '""' for body in rules]  # `rules` grows; an empty one is never used
    return "\n".join(["root ::= r0", *(f"r{index} ::= {body}" for index, body in enumerate(bodies))])


class _Names:
    """Makes a rule of a node, once."""

    def __init__(self, rules: list[Node]) -> None:
        self._rules = rules
        self._named: dict[Node, Rule] = {}

    def __call__(self, node: Node) -> Rule:
        if isinstance(node, Rule):
            return node
        if node not in self._named:
            self._named[node] = Rule(len(self._rules))
            self._rules.append(node)
        return self._named[node]


def _utf8(ranges: Ranges) -> list[str]:
    """Options of a class for each byte. The first holds all that are one byte long."""
    spans = [span for first, last in ranges for span in _utf8_spans(first, last)]
    short = [span[0] for span in spans if len(span) == 1]
    longer = [" ".join(_bytes([byte]) for byte in span) for span in spans if len(span) > 1]
    return [_bytes(short), *longer] if short else longer


def _bytes(ranges: list[tuple[int, int]]) -> str:
    """A class of one member would be taken for a character after all, so that member is written twice."""
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        ranges = ranges * 2
    return "[" + "".join(f"\\u{low:04x}-\\u{high:04x}" for low, high in ranges) + "]"


def _utf8_spans(first: int, last: int) -> Iterator[list[tuple[int, int]]]:
    """Cuts a range of code points until each byte of each piece has a range of its own."""
    cuts = [end for end in _UTF8_ENDS if first <= end < last]
    for trailing in (0x3F, 0xFFF, 0x3FFFF) if first > 0x7F else ():
        if first | trailing != last | trailing:
            if first & trailing:
                cuts.append(first | trailing)
            if ~last & trailing:
                cuts.append((last & ~trailing) - 1)
    if cuts:
        yield from _utf8_spans(first, cuts[0])
        yield from _utf8_spans(cuts[0] + 1, last)
    else:
        yield list(zip(chr(first).encode(), chr(last).encode(), strict=True))

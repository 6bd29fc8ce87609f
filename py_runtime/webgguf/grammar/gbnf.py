"""Reads GBNF, llama.cpp's notation for grammars."""

import re

from webgguf.errors import Error
from webgguf.grammar.lexemes import with_lexemes
from webgguf.grammar.rules import (
    ANY,
    LAST,
    MAX_CHARACTERS,
    MAX_DEPTH,
    Node,
    Repetition,
    Rule,
    Rules,
    Spelled,
    alt,
    chars,
    children,
    repeat,
    seq,
)

MAX_SEQUENCE = 2_000  # llguidance takes time by its square

_SPACE = re.compile(r"(?:\s|#[^\r\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEAD = re.compile(rf"({_NAME.pattern})\s*::=")
_COUNT = re.compile(r"[*+?]|\{\s*([0-9]{1,9})\s*(?:(,)\s*([0-9]{1,9})?\s*)?\}")
_TOKEN = re.compile(r"<(?!\[)[^>\s]+>")
_CHAR = re.compile(r'[^\\]|\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[tnr\\"\[\]^-])')
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}


def read_gbnf(text: str, rules: Rules) -> Node:
    if not isinstance(text, str):
        raise Error(f"grammar must be the text of a GBNF grammar, not {text!r:.40}")
    if len(text) > MAX_CHARACTERS:
        raise Error(f"the grammar is over the limit of {MAX_CHARACTERS:,} characters")
    return _Reader(text.removeprefix("\ufeff"), rules).grammar()


class _Reader:
    def __init__(self, text: str, rules: Rules) -> None:
        self._text, self._at = text, 0
        self._rules = rules
        self._named: dict[str, Rule] = {}

    def grammar(self) -> Node:
        defined = set()
        while self._peek():
            if not (head := self._take(_HEAD)):
                raise self._error("expected a rule, as in: name ::= ...")
            defined.add(head[1])
            self._rules.define(self._rule(head[1]), self._alternatives(0))
        if "root" not in defined:
            raise Error("the grammar has no rule named root")
        if missing := self._named.keys() - defined:
            raise Error(f"the grammar uses the rule {min(missing)!r:.60}, but does not define it")
        return with_lexemes(self._named["root"], self._rules)

    def _rule(self, name: str) -> Rule:
        if name not in self._named:
            self._named[name] = self._rules.declare()
        return self._named[name]

    def _alternatives(self, depth: int) -> Node:
        options = [self._sequence(depth)]
        while self._peek() == "|":
            self._at += 1
            options.append(self._sequence(depth))
        return alt(*options)

    def _sequence(self, depth: int) -> Node:
        parts = []
        while self._peek() not in ("", "|", ")") and not _HEAD.match(self._text, self._at):
            node = self._atom(depth)
            while self._peek() and (count := self._take(_COUNT)):
                least, most = _COUNTS.get(count[0]) or (int(count[1]), count[3] if count[2] else count[1])
                if most is not None and int(most) < least:
                    raise self._error(f"the count {count[0]} runs backwards")
                node = repeat(self._rules.share(node) if isinstance(node, Repetition) else node, least, _whole(most))
            parts.append(node)
        if len(children(sequence := seq(*parts))) > MAX_SEQUENCE:
            raise self._error(f"a sequence is over the limit of {MAX_SEQUENCE:,} parts")
        return sequence

    def _atom(self, depth: int) -> Node:
        if name := self._take(_NAME):
            return self._rule(name[0])
        if token := self._take(_TOKEN):
            return Spelled(token[0])
        if self._skip("."):
            return ANY
        if self._skip('"'):
            text = []
            while not self._skip('"'):
                text.append(chr(self._char()))
            return "".join(text)
        if self._skip("["):
            return self._class()
        if self._text.startswith(("!<", "<["), self._at):
            raise self._error("negated tokens and token ids cannot be enforced; name a token as in <think>")
        if not self._skip("("):
            raise self._error("expected a name, a quoted text, a [class] or a (group)")
        if depth == MAX_DEPTH:
            raise self._error(f"groups are nested past the limit of {MAX_DEPTH} levels")
        group = self._alternatives(depth + 1)
        if not self._skip(")"):
            raise self._error("expected a closing parenthesis")
        return group

    def _class(self) -> Node:
        negated, ranges = self._skip("^"), []
        while not self._skip("]"):
            first = last = self._char()
            if not self._text.startswith("-]", self._at) and self._skip("-") and (last := self._char()) < first:
                raise self._error("a range of characters runs backwards")
            ranges.append((first, last))
        return chars(ranges, negated)

    def _char(self) -> int:
        if not (char := self._take(_CHAR)):
            raise self._error("unknown escape" if self._at < len(self._text) else "a quote or a bracket is not closed")
        if len(char[0]) <= 2:
            return ord(_ESCAPES.get(char[0][1:], char[0][-1]))
        if int(char[0][2:], 16) > LAST:
            raise self._error(f"{char[0]} is not a character")
        return int(char[0][2:], 16)

    def _peek(self) -> str:
        self._take(_SPACE)
        return self._text[self._at : self._at + 1]

    def _skip(self, char: str) -> bool:
        found = self._text.startswith(char, self._at)
        self._at += found
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _error(self, problem: str) -> Error:
        line, rest = self._text.count("\n", 0, self._at) + 1, self._text[self._at : self._at + 20]
        return Error(
            f"the grammar is not valid GBNF at line {line}, {f'before {rest!r}' if rest else 'its end'}: {problem}"
        )


def _whole(count: int | str | None) -> int | None:
    return None if count is None else int(count)

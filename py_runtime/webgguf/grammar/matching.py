"""Fits a grammar to a model's vocabulary, and follows an answer through it."""

import json
import threading
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from webgguf.chores import aside
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.grammar.forcing import Matcher
from webgguf.grammar.llguidance import Llguidance, LlguidanceMatcher
from webgguf.grammar.notation import TOKEN_MARK, token_spelling
from webgguf.grammar.rules import (
    Chars,
    FreeText,
    Node,
    Rule,
    Seq,
    Spelled,
    Token,
    alt,
    chars,
    children,
    from_json,
    lexeme,
    optional,
    points,
    repeat,
    rewrite,
    seq,
)
from webgguf.grammar.xgrammar import XGrammar
from webgguf.tokenizer.tokenizer import Tokenizer

KEPT_GRAMMARS = 4  # compiled, for a request's other answers and for the next turn of a chat


class Grammars:
    """Makes matchers for one model, and does no work until the first."""

    def __init__(
        self,
        header: Header,
        tokenizer: Tokenizer | None = None,
        start_xgrammar: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        """With no `tokenizer`, one is made from the header when it is needed. A browser gives `start_xgrammar`."""
        self._header = header
        self._given_tokenizer = tokenizer
        self._start_xgrammar = start_xgrammar
        self._compiled: dict[str, LlguidanceMatcher] = {}  # at their starts, with the latest used last
        self._lock = threading.Lock()

    async def matcher(self, grammar: str) -> Matcher:
        """`grammar` is from `compose`."""
        if self._start_xgrammar:
            return Matcher(await self._xgrammar.matcher(self._rules(grammar)), self._tokenizer)
        return await aside(lambda: self._native_matcher(grammar))

    def _native_matcher(self, grammar: str) -> Matcher:
        with self._lock:
            llguidance, compiled = self._llguidance, self._compiled.get(grammar)
        compiled = compiled or llguidance.matcher(self._rules(grammar))
        with self._lock:
            others = [(text, kept) for text, kept in self._compiled.items() if text != grammar]
            self._compiled = dict([*others, (grammar, compiled)][-KEPT_GRAMMARS:])
            return Matcher(compiled.copy(), self._tokenizer)

    def _rules(self, grammar: str) -> list[Node]:
        composed = json.loads(grammar)
        rules = [rewrite(from_json(body), self._spell) for body in composed["rules"]]
        if composed["begins_text"] and self._tokenizer._prefix:
            # The answer will lose a leading space. So the model may write one, and must if the grammar's text may.
            rules.append(rules[0])
            rules[0] = Rule(len(rules) - 1)
            rules[0] = seq(" " if _may_begin_with_space(rules) else optional(" "), rules[0])
        return rules

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self._given_tokenizer or Tokenizer.from_header(self._header)

    @cached_property
    def _llguidance(self) -> Llguidance:
        return Llguidance(self._tokens(), self._end_ids())

    @cached_property
    def _xgrammar(self) -> XGrammar:
        assert self._start_xgrammar
        return XGrammar(self._start_xgrammar, self._tokens(), self._end_ids())

    def _end_ids(self) -> list[int]:
        if not (end_ids := sorted(self._tokenizer.end_ids)):
            raise UnsupportedError(f"{self._header.name} has no end token, which a schema or a grammar needs")
        return end_ids

    def _tokens(self) -> list[bytes]:
        """One with no bytes is never allowed."""
        tokenizer = self._tokenizer
        tokens = [b"" if TOKEN_MARK in text else text for text in map(tokenizer.token_bytes, range(len(tokenizer)))]
        for token in tokenizer._vocabulary.control_ids | tokenizer.end_ids:
            tokens[token] = token_spelling(token)
        return tokens

    def _spell(self, leaf: Node) -> Node:
        match leaf:
            case Spelled(text):
                return seq(*self._split(text))
            case FreeText(marker, ends_in_marker, other):
                # No text can be taken for a control token.
                free = _text_without([each for each in (marker, other) if each and len(self._split(each)) == 1])
                return lexeme(seq(free, *(self._split(marker) if ends_in_marker else ())))
        return leaf

    def _split(self, spelled: str) -> list[Node]:
        """Text and control tokens by turns, beginning and ending with text."""
        vocabulary = self._tokenizer._vocabulary
        parts: list[Node] = []
        for index, text in enumerate(vocabulary.control.pattern.split(spelled)):
            if index % 2 and vocabulary._special_ids[text] in vocabulary.end_ids:
                raise Error(f"a grammar cannot hold the end token {text}; an answer ends where its grammar does")
            parts.append(Token(vocabulary._special_ids[text]) if index % 2 else text)
        return parts


def _text_without(markers: list[str]) -> Node:
    """After each beginning of a marker, the text goes on with something other than the rest."""
    openings = {marker[0] for marker in markers}
    following: dict[str, set[str]] = {}
    for marker in markers:
        if not openings.isdisjoint(marker[1:]):
            raise ValueError(f"the marker {marker!r} holds the first character of one")
        for length in range(1, len(marker)):
            following.setdefault(marker[:length], set()).add(marker[length])
    run = repeat(chars(points(openings), negated=True))
    misses = [
        seq(start, optional(seq(chars(points(openings | after), negated=True), run)))
        for start, after in following.items()
    ]
    return seq(run, repeat(alt(*misses)))


def _may_begin_with_space(rules: list[Node]) -> bool:
    """It may say yes wrongly, which only takes from the model the choice of a first token with no space."""
    pending, seen = [rules[0]], set()
    while pending:
        match node := pending.pop():
            case str() if node.startswith(" "):
                return True
            case Chars(ranges) if any(first <= ord(" ") <= last for first, last in ranges):
                return True
            case Rule(index) if index not in seen:
                seen.add(index)
                pending.append(rules[index])
            case Seq(parts):
                solid = (at for at, part in enumerate(parts) if isinstance(part, str | Chars))
                pending += parts[: next(solid, len(parts)) + 1]
            case _:
                pending += children(node)
    return False

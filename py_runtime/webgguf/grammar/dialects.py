"""The near-JSON in which models write a tool's arguments."""

import json
import re
from dataclasses import dataclass
from typing import Any

from webgguf.grammar.rules import Node, Spelled, alt, chars, lexeme, points, repeat, seq

_BARE_KEY = re.compile(r"[\w$@-][\w$@ ./-]*")
NOT_IN_BARE_KEY = points(' \t\n\r:,"{}[]<')


@dataclass(frozen=True)
class Dialect:
    """What it allows beside JSON."""

    any_order: bool = False  # of an object's members
    python_words: bool = False  # True, False and None
    python_strings: bool = False
    quote: str = ""  # a marker on each side of a string with no escapes. Keys are then bare, and sorted

    def scalars(self, values: list[Any]) -> Node:
        spellings = lexeme(alt(*dict.fromkeys(text for value in values for text in self._spellings(value))))
        if not self.quote:
            return spellings
        texts = alt(*(value for value in values if isinstance(value, str) and self.quote not in value))
        return alt(spellings, seq(Spelled(self.quote), closed(texts, self.quote)))

    def keys(self, names: list[str]) -> Node:
        bare = [name for name in names if self.quote and _BARE_KEY.fullmatch(name)]
        return lexeme(alt(*bare, *dict.fromkeys(text for name in names for text in self._spellings(name))))

    def ordered(self, names: list[str]) -> list[str]:
        return sorted(names, key=str.lower) if self.quote else names

    def _spellings(self, value: Any) -> list[str]:
        in_python = self.python_strings if isinstance(value, str) else self.python_words
        return [json.dumps(value, ensure_ascii=False), *([repr(value)] if in_python else [])]


JSON = Dialect()


def closed(text: Node, closer: str) -> Node:
    """One lexeme, so that no other reading of the text is given up before the closer settles it."""
    return lexeme(seq(text, Spelled(closer)))


def _carelessly_quoted(quote: str) -> Node:
    """A quote inside is told from the last by what follows it."""
    inner = repeat(seq(quote, repeat(chars(points(" \t\n")))), 1)
    other = alt(chars(points(f"{quote}\\"), negated=True), seq(inner, chars(points(f"{quote}\\,) \t\n"), negated=True)))
    return lexeme(seq(quote, repeat(other), repeat(inner, 0, 1), quote))


# LFM2's templates put quotes round an argument, and escape nothing in it.
CARELESSLY_QUOTED = alt(_carelessly_quoted("'"), _carelessly_quoted('"'))

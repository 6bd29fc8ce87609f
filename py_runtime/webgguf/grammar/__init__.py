"""Structured output. Schemas and GBNF become one kind of rules, which a library turns into masks of tokens.

That library is llguidance natively and XGrammar in a browser, since the makers of neither publish it for both.
Their own readers of schemas differ in what they enforce, so neither is used.
"""

from webgguf.grammar.dialects import Dialect
from webgguf.grammar.matching import Grammars
from webgguf.grammar.parts import (
    AnyOrder,
    Argument,
    Either,
    Gbnf,
    Json,
    Named,
    Part,
    Repeat,
    Unquoted,
    Until,
    Without,
    compose,
)

__all__ = [
    "AnyOrder",
    "Argument",
    "Dialect",
    "Either",
    "Gbnf",
    "Grammars",
    "Json",
    "Named",
    "Part",
    "Repeat",
    "Unquoted",
    "Until",
    "Without",
    "compose",
]

"""Structured output. Schemas and GBNF become one kind of rules, which a library turns into masks of tokens.

That library is llguidance natively and XGrammar in a browser, since the makers of neither publish it for both.
Their own readers of schemas differ in what they enforce, so neither is used.
"""

from webgguf.grammar.matching import Grammars
from webgguf.grammar.parts import Either, Gbnf, Json, Part, Repeat, Until, Without, compose

__all__ = ["Either", "Gbnf", "Grammars", "Json", "Part", "Repeat", "Until", "Without", "compose"]

"""Builds an answer's grammar from parts, as the string that `Steering` carries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from webgguf.errors import Error
from webgguf.grammar.gbnf import read_gbnf
from webgguf.grammar.rules import (
    NOTHING,
    FreeText,
    Node,
    Rules,
    Spelled,
    alt,
    repeat,
    seq,
    walk,
)
from webgguf.grammar.schema import read_schema

MAX_COMPILED_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Json:
    """One JSON value, with no whitespace around it."""

    schema: Any


@dataclass(frozen=True)
class Gbnf:
    text: str


@dataclass(frozen=True)
class Until:
    """Any text, and then `marker`. That is a control token, or text whose first character is not in it again."""

    marker: str


@dataclass(frozen=True)
class Without:
    """Any text that has no `marker`, which is as in `Until`."""

    marker: str


@dataclass(frozen=True)
class Either:
    options: Sequence["Part"]


@dataclass(frozen=True)
class Repeat:
    part: "Part"
    least: int = 0
    most: int | None = None


Part = str | Json | Gbnf | Until | Without | Either | Repeat | Sequence["Part"]


def compose(part: Part, begins_text: bool = False) -> str:
    """The grammar of a whole answer. `begins_text` is as in `TextStream`.

    A string is literal text, in which the model's control tokens are parsed as in a template. A list is its parts in
    turn. So a thought and then one or more calls are:

        call = ["<tool_call>\\n", Either([Json(first), Json(second)]), "\\n</tool_call>"]
        [Repeat(["<think>", Until("</think>"), "\\n\\n"], 0, 1), call, Repeat(["\\n", call])]

    Where two options can begin with the same text, write that text once, before them.
    """
    rules = Rules()
    root = rules.declare()
    rules.define(root, _node(part, rules))
    rules.prune()
    if rules.bodies[0] == NOTHING:
        raise Error("no answer can satisfy this schema or grammar")
    rules.check_chains()
    grammar = json.dumps({"rules": rules.bodies, "begins_text": begins_text}, separators=(",", ":"))
    if len(grammar) > MAX_COMPILED_CHARACTERS:
        raise Error(f"the schema or grammar compiles to more than the limit of {MAX_COMPILED_CHARACTERS:,} characters")
    texts = (node for body in rules.bodies for node in walk(body) if isinstance(node, str))
    if any("\ud800" <= char <= "\udfff" for text in texts if not text.isascii() for char in text):
        raise Error("the schema or grammar holds a lone surrogate, which is not text")
    return grammar


def _node(part: Part, rules: Rules) -> Node:
    match part:
        case str():
            return Spelled(part) if part else ""
        case Json(schema):
            return read_schema(schema, rules)
        case Gbnf(text):
            return read_gbnf(text, rules)
        case Until(marker):
            return FreeText(marker, ends_in_marker=True)
        case Without(marker):
            return FreeText(marker, ends_in_marker=False)
        case Either(options):
            return alt(*(_node(option, rules) for option in options))
        case Repeat(inner, least, most):
            return repeat(_node(inner, rules), least, most)
    return seq(*(_node(each, rules) for each in part))

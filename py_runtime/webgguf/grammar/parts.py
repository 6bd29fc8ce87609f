"""Builds an answer's grammar from parts, as the string that `Steering` carries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from webgguf.errors import Error
from webgguf.grammar.dialects import JSON, Dialect
from webgguf.grammar.gbnf import read_gbnf
from webgguf.grammar.orders import in_any_order
from webgguf.grammar.rules import (
    NOTHING,
    FreeText,
    Node,
    Rule,
    Rules,
    Spelled,
    alt,
    optional,
    repeat,
    seq,
    walk,
)
from webgguf.grammar.schema import SchemaReader

MAX_COMPILED_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Json:
    """One JSON value, with no whitespace around it."""

    schema: Any
    dialect: Dialect = JSON


@dataclass(frozen=True)
class Argument:
    """The value of one property of an object's schema."""

    schema: Any
    key: str
    dialect: Dialect


@dataclass(frozen=True)
class Unquoted:
    """An argument and then `closer`, where a string has no quotes and no escapes."""

    argument: Argument
    closer: str
    strings_only: bool


@dataclass(frozen=True)
class Gbnf:
    text: str


@dataclass(frozen=True)
class Until:
    """Any text, and then `marker`. That is a control token, or text whose first character is not in it again."""

    marker: str
    unless: str = ""  # another marker, which may not come first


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


@dataclass(frozen=True)
class AnyOrder:
    """These parts, as `in_any_order` allows them."""

    required: Sequence["Part"]
    optional: Sequence["Part"]
    separator: str


@dataclass(frozen=True)
class Named:
    """An error in the part says that it is in this."""

    name: str
    part: "Part"


Part = str | Json | Argument | Unquoted | Gbnf | Until | Without | Either | Repeat | AnyOrder | Named | Sequence["Part"]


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
    rules.define(root, _Composer(rules).node(part))
    rules.prune()
    if rules.bodies[0] == NOTHING:
        raise Error("no answer can satisfy this schema or grammar")
    rules.check_chains(root)
    grammar = json.dumps({"rules": rules.bodies, "begins_text": begins_text}, separators=(",", ":"))
    if len(grammar) > MAX_COMPILED_CHARACTERS:
        raise Error(f"the schema or grammar compiles to more than the limit of {MAX_COMPILED_CHARACTERS:,} characters")
    texts = (node for body in rules.bodies for node in walk(body) if isinstance(node, str))
    if any("\ud800" <= char <= "\udfff" for text in texts if not text.isascii() for char in text):
        raise Error("the schema or grammar holds a lone surrogate, which is not text")
    return grammar


class _Composer:
    """A part that stands in several places is read once, and so is a schema."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._nodes: dict[int, Node] = {}
        self._readers: dict[tuple[int, Dialect], SchemaReader] = {}

    def node(self, part: Part) -> Node:
        if id(part) not in self._nodes:
            self._nodes[id(part)] = self._new_node(part)
        return self._nodes[id(part)]

    def _new_node(self, part: Part) -> Node:
        match part:
            case str():
                return Spelled(part) if part else ""
            case Json():
                return self._reader(part).whole()
            case Argument():
                return self._reader(part).argument(part.key)
            case Unquoted(argument, closer, strings_only):
                return self._reader(argument).unquoted(argument.key, closer, strings_only)
            case Gbnf(text):
                return read_gbnf(text, self._rules)
            case Until(marker, unless):
                return FreeText(marker, ends_in_marker=True, other=unless)
            case Without(marker):
                return FreeText(marker, ends_in_marker=False)
            case Either(options):
                return alt(*map(self.node, options))
            case Repeat(inner, least, most):
                return repeat(self.node(inner), least, most)
            case AnyOrder(required, spare, separator):
                needed, others = list(map(self.node, required)), list(map(self.node, spare))
                some = in_any_order(needed, others, NOTHING, self.node(separator), self._rules)
                return some if required else optional(some)
            case Named():
                return self._named(part)
        return seq(*map(self.node, part))

    def _named(self, named: Named) -> Node:
        try:
            node = self._rules.share(self.node(named.part))
            if isinstance(node, Rule):
                self._rules.check_chains(node)
        except Error as error:
            raise type(error)(f"in {named.name}, {error}") from error
        return node

    def _reader(self, part: Json | Argument) -> SchemaReader:
        if (key := (id(part.schema), part.dialect)) not in self._readers:
            self._readers[key] = SchemaReader(part.schema, part.dialect, self._rules)
        return self._readers[key]

"""Turns a JSON Schema into rules whose every text is valid by it.

`$ref`, `allOf` and a branch of `anyOf` each add to the schemas that one value must satisfy. So every step here takes a
list of schemas, and the strictest of each keyword.
"""

import json
import math
from collections import deque
from collections.abc import Iterable
from functools import cache, partial
from itertools import combinations
from typing import Any

from webgguf.errors import Error, UnsupportedError
from webgguf.grammar.document import TYPES, Document, Schema, is_number
from webgguf.grammar.lengths import sized
from webgguf.grammar.numbers import Bounds, number
from webgguf.grammar.regex import read_pattern
from webgguf.grammar.rules import (
    ANY,
    MAX_DEPTH,
    NOTHING,
    Node,
    Rule,
    Rules,
    alt,
    chars,
    children,
    lexeme,
    optional,
    points,
    repeat,
    seq,
    walk,
)
from webgguf.grammar.strings import FORMATS, escaped, other_than

MAX_INDENT = 32
_RUN = 16  # members to a rule: one would make a long chain of rules, and all would make each of them long
_KEYWORDS_OF = {
    "object": {"properties", "required", "additionalProperties", "propertyNames"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"},
}
_CLASSES = ((dict, "object"), (list, "array"), (str, "string"), (bool, "boolean"))
_FORMATS_OF_NUMBERS = {"int32": 2**31 - 1, "int64": 2**63 - 1, "float": 3e38, "double": 1e308}
# Zod's two patterns for an email address. Our own format is within both, has no lookahead, and has a longest length.
_ZOD_EMAILS = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
    r"^(?:[A-Za-z0-9_'+\-]+\.)*[A-Za-z0-9_'+\-]*[A-Za-z0-9_+-]@(?:[A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
)


def read_schema(schema: Any, rules: Rules) -> Node:
    return _Reader(Document(schema), rules).read()


class _Reader:
    def __init__(self, document: Document, rules: Rules) -> None:
        self._document = document
        self._rules = rules
        self._known: dict[frozenset[int], Rule] = {}
        self._pending: deque[tuple[Rule, list[Schema]]] = deque()
        self._number = cache(self._new_number)
        indented = seq("\n", repeat(chars(points(" \t")), 0, MAX_INDENT))
        self._space = optional(rules.share(lexeme(alt(" ", indented))))

    def read(self) -> Node:
        root = self._value([self._document.root])
        while self._pending:
            rule, schemas = self._pending.popleft()
            self._rules.define(rule, self._options(schemas, 0))
        return root

    def _value(self, schemas: Iterable[Schema | bool]) -> Node:
        """A rule, which is defined later so that it can recur."""
        if (gathered := self._document.gather(schemas)) is None:
            return NOTHING
        if (key := frozenset(map(id, gathered))) not in self._known:
            self._known[key] = self._rules.declare()
            self._pending.append((self._known[key], gathered))
        return self._known[key]

    def _options(self, schemas: list[Schema] | None, depth: int) -> Node:
        if schemas is None:
            return NOTHING
        if depth > MAX_DEPTH:
            raise Error(f"the JSON schema's anyOf and oneOf are nested past the limit of {MAX_DEPTH} levels")
        choices = [(schema, keyword) for schema in schemas for keyword in ("anyOf", "oneOf") if keyword in schema]
        if not choices:
            return self._rules.share(self._plain(schemas))
        chooser, keyword = choices[0]
        rest = [self._document.without(each, "$ref", "allOf", keyword if each is chooser else "") for each in schemas]
        branches = [self._document.gather([*rest, branch]) for branch in chooser[keyword]]
        if keyword == "oneOf" and not all(self._apart(*pair) for pair in combinations(branches, 2)):
            raise self._document.refusal(chooser, keyword, ": its options may overlap; use anyOf")
        return alt(*(self._options(branch, depth + 1) for branch in branches))

    def _apart(self, one: list[Schema] | None, other: list[Schema] | None, look_inside: bool = True) -> bool:
        """Whether no value satisfies both: by its type, its constants, or those of a required property."""
        if one is None or other is None:
            return True
        self._document.spend(1)
        shared = _types(both := one + other)
        if not shared or self._constants(both) == []:
            return True
        if not (look_inside and shared == ["object"]):
            return False
        gather = self._document.gather
        names = (name for names in _all(both, "required") for name in names)
        return any(self._apart(gather(_property(one, name)), gather(_property(other, name)), False) for name in names)

    def _plain(self, schemas: list[Schema]) -> Node:
        types = _types(schemas)
        if (constants := self._constants(schemas)) is not None:
            self._document.spend(len(constants) * len(schemas))
            kept = [value for value in constants if _type_of(value) in types and self._allows(schemas, value)]
            nested = [self._constant(value) for value in kept if isinstance(value, dict | list)]
            return alt(_scalars(value for value in kept if not isinstance(value, dict | list)), *nested)
        if not _all(schemas, "type"):  # then the keywords say which type is meant
            types = [name for name, own in _KEYWORDS_OF.items() if any(own & each.keys() for each in schemas)] or types
        return alt(*(self._typed(name, schemas) for name in types if name != "integer" or "number" not in types))

    def _typed(self, name: str, schemas: list[Schema]) -> Node:
        match name:
            case "object":
                return self._object(schemas)
            case "array":
                return self._array(schemas)
            case "string":
                return self._string(schemas)
            case "number" | "integer":
                return self._number(*self._bounds(schemas), name == "integer")
        return _scalars([True, False] if name == "boolean" else [None])

    def _new_number(self, lows: Bounds, highs: Bounds, whole: bool) -> Node:
        node = number(lows, highs, whole)
        self._document.spend(sum(1 for _ in walk(node)) // 2)
        return self._rules.share(lexeme(node))

    def _object(self, schemas: list[Schema]) -> Node:
        required = dict.fromkeys(name for names in _all(schemas, "required") for name in names)
        names = dict.fromkeys(name for properties in _all(schemas, "properties") for name in properties) | required
        self._document.spend(len(names) * len(schemas))
        others, keys = _all(schemas, "additionalProperties"), self._key_schemas(schemas)
        comma = seq(",", self._space)
        # Members keep the schema's order. These are the members from some point on: as the first, and after others.
        first: Node = NOTHING
        later: Node = ""
        if (others or not _all(schemas, "properties")) and keys is not None and self._value(others) != NOTHING:
            other = self._rules.share(self._member(self._other_key(keys, names), others))
            later = repeat(seq(comma, other))
            first = seq(other, later)
        for name in reversed(names):
            allowed = keys is not None and self._constants([*keys, {"const": name}]) and self._allows(keys, name)
            member = self._member(_scalars([name]) if allowed else NOTHING, _property(schemas, name))
            first = alt(seq(member, later), NOTHING if name in required else first)
            later = seq(self._rules.share(repeat(seq(comma, member), int(name in required), 1)), later)
            later = self._rules.share(later) if len(children(later)) > _RUN else later
        return seq("{", alt(seq(self._space, first, self._space), NOTHING if required else ""), "}")

    def _member(self, key: Node, schemas: list[Any]) -> Node:
        return seq(key, ":", self._space, self._value(schemas))

    def _key_schemas(self, schemas: list[Schema]) -> list[Schema] | None:
        keys = self._document.gather(_all(schemas, "propertyNames"))
        for key in keys or ():
            if choice := key.keys() & {"anyOf", "oneOf"}:
                raise self._document.refusal(key, min(choice), " in propertyNames")
        return keys if keys is not None and "string" in _types(keys) else None

    def _other_key(self, keys: list[Schema], names: dict[str, None]) -> Node:
        if (constants := self._constants(keys)) is not None:
            unnamed = (key for key in constants if isinstance(key, str) and key not in names)
            return _scalars(key for key in unnamed if self._allows(keys, key))
        if not names:
            return self._string(keys)
        if self._string(keys) != self._string([]):
            raise self._document.refusal(keys[0], "propertyNames", " beside both named and additional properties")
        self._document.spend(sum(len(name) * (1 + len(name) // 100) for name in names))
        return self._quoted(escaped(other_than(names), self._rules))

    def _array(self, schemas: list[Schema]) -> Node:
        least, most = _limits(schemas, "minItems", "maxItems")
        shapes = [_items(schema) for schema in schemas]
        fixed = int(min(most, max([1, *(len(prefix) for prefix, _ in shapes)])))
        comma, rest = seq(",", self._space), self._value(rest for _, rest in shapes)
        items = repeat(seq(comma, rest), max(0, least - fixed), None if most == math.inf else int(most - fixed))
        for index in reversed(range(fixed)):
            item = self._value(prefix[index] if index < len(prefix) else rest for prefix, rest in shapes)
            items = seq(comma, item, items) if index else seq(self._space, item, items, self._space)
            items = self._rules.share(items if index < least else optional(items))
        return seq("[", items, "]")

    def _string(self, schemas: list[Schema]) -> Node:
        least, most = _limits(schemas, "minLength", "maxLength")
        spell = partial(escaped, rules=self._rules)
        return self._quoted(sized(self._pattern(schemas), least, most, self._rules, spell, self._document.spend))

    def _quoted(self, inside: Node) -> Node:
        return self._rules.share(lexeme(seq('"', inside, '"')))

    def _pattern(self, schemas: list[Schema]) -> Node:
        """Beside a pattern, a format is taken as its name, which is how zod writes them."""
        found = {}
        for schema in schemas:
            if "pattern" in schema:
                pattern = f"^{FORMATS['email']}$" if schema["pattern"] in _ZOD_EMAILS else schema["pattern"]
                found[pattern] = schema, "pattern"
            elif schema.get("format", "password") not in ("password", *_FORMATS_OF_NUMBERS):
                if schema["format"] not in FORMATS:
                    known = f": {schema['format']!r:.40} is not among {', '.join(FORMATS)}"
                    raise self._document.refusal(schema, "format", known)
                found[f"^{FORMATS[schema['format']]}$"] = schema, "format"
        if not found:
            return repeat(ANY)
        pattern, (owner, keyword) = found.popitem()
        if found:
            raise self._document.refusal(owner, keyword, " together with another pattern or format")
        self._document.spend(len(pattern) // 4)
        try:
            return read_pattern(pattern)
        except UnsupportedError as error:
            raise self._document.refusal(owner, keyword, f": it {error}") from error

    def _bounds(self, schemas: list[Schema]) -> tuple[Bounds, Bounds]:
        sizes = [_FORMATS_OF_NUMBERS[name] for name in _all(schemas, "format") if name in _FORMATS_OF_NUMBERS]
        lows = [(value, False) for value in [*_all(schemas, "minimum"), *(-size for size in sizes)]]
        highs = [(value, False) for value in [*_all(schemas, "maximum"), *sizes]]
        lows += [(value, True) for value in _all(schemas, "exclusiveMinimum")]
        highs += [(value, True) for value in _all(schemas, "exclusiveMaximum")]
        return tuple(lows), tuple(highs)

    def _constants(self, schemas: list[Schema]) -> list[Any] | None:
        """The values that every `enum` and `const` allows, or None if there is neither."""
        if not (lists := _all(schemas, "enum") + [[value] for value in _all(schemas, "const")]):
            return None
        self._document.spend(len(repr(lists)) // 20)
        allowed = [set(map(_identity, values)) for values in lists[1:]]
        return [value for value in lists[0] if all(_identity(value) in values for values in allowed)]

    def _allows(self, schemas: list[Schema], value: Any) -> bool:
        """Whether a constant meets the keywords beside it."""
        if is_number(value):
            lows, highs = self._bounds(schemas)
            above = all(value > low if exclusive else value >= low for low, exclusive in lows)
            return above and all(value < high if exclusive else value <= high for high, exclusive in highs)
        for schema in schemas:
            unchecked = _KEYWORDS_OF.get(_type_of(value), set()) - {"minLength", "maxLength"}
            if beside := schema.keys() & unchecked:
                raise self._document.refusal(schema, min(beside), " on an enum, a const or a named property's key")
        least, most = _limits(schemas, "minLength", "maxLength")
        return not isinstance(value, str) or least <= len(value) <= most

    def _constant(self, value: Any) -> Node:
        if not isinstance(value, dict | list):
            return _scalars([value])
        if isinstance(value, dict):
            parts = [seq(_scalars([key]), ":", self._space, self._constant(item)) for key, item in value.items()]
        else:
            parts = [self._constant(item) for item in value]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        inside = [node for part in parts for node in (",", self._space, part)][1:]
        return seq(opening, *inside, self._space if parts else "", closing)


def _all(schemas: list[Schema], keyword: str) -> list[Any]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def _limits(schemas: list[Schema], least: str, most: str) -> tuple[int, float]:
    return int(max(_all(schemas, least), default=0)), min(_all(schemas, most), default=math.inf)


def _property(schemas: list[Schema], name: str) -> list[Any]:
    return [schema.get("properties", {}).get(name, schema.get("additionalProperties", True)) for schema in schemas]


def _items(schema: Schema) -> tuple[list[Any], Any]:
    """The schemas of the first items, and of the rest."""
    if isinstance(items := schema.get("items", True), list):  # as drafts before 2020 have it
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


def _types(schemas: list[Schema]) -> list[str]:
    types = list(TYPES)
    for schema in schemas:
        if (named := schema.get("type")) is not None:
            allowed = {named} if isinstance(named, str) else set(named)
            if schema.get("nullable"):
                allowed.add("null")
            types = [name for name in types if name in allowed or (name == "integer" and "number" in allowed)]
    return types


def _type_of(value: Any) -> str:
    if is_number(value):
        return "integer" if value == int(value) else "number"
    return next((name for cls, name in _CLASSES if isinstance(value, cls)), "null")


def _identity(value: Any) -> Any:
    """To JSON, 1 is 1.0 but is not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else (isinstance(value, bool), value)


def _scalars(values: Iterable[Any]) -> Node:
    return lexeme(alt(*(json.dumps(value, ensure_ascii=False) for value in values)))

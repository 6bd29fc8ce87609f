"""Turns a JSON Schema into rules whose every text is valid by it.

`$ref`, `allOf` and a branch of `anyOf` each add to the schemas that one value must satisfy. So every step here takes a
list of schemas, and the strictest of each keyword.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import combinations
from typing import Any

from webgguf.errors import Error, UnsupportedError
from webgguf.grammar.dialects import CARELESSLY_QUOTED, NOT_IN_BARE_KEY, Dialect, closed
from webgguf.grammar.document import TYPES, Document, Refused, Schema, is_number
from webgguf.grammar.lengths import sized
from webgguf.grammar.numbers import Bounds, number
from webgguf.grammar.orders import in_any_order
from webgguf.grammar.regex import read_pattern
from webgguf.grammar.rules import (
    ANY,
    MAX_DEPTH,
    NOTHING,
    FreeText,
    Node,
    Rule,
    Rules,
    Spelled,
    alt,
    chars,
    children,
    lexeme,
    optional,
    points,
    repeat,
    seq,
    unmarked,
    walk,
)
from webgguf.grammar.strings import FORMATS, escaped, other_than, python_escaped, without

MAX_INDENT = 32
_RUN = 16  # members to a rule: one would make a long chain of rules, and all would make each of them long
_KEYWORDS_OF = {
    "object": {"properties", "required", "additionalProperties", "propertyNames"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"},
}
_LENGTHS = ("minLength", "maxLength")
_CLASSES = ((dict, "object"), (list, "array"), (str, "string"), (bool, "boolean"))
_FORMATS_OF_NUMBERS = {"int32": 2**31 - 1, "int64": 2**63 - 1, "float": 3e38, "double": 1e308}
# Zod's two patterns for an email address. Our own format is within both, has no lookahead, and has a longest length.
_ZOD_EMAILS = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
    r"^(?:[A-Za-z0-9_'+\-]+\.)*[A-Za-z0-9_'+\-]*[A-Za-z0-9_+-]@(?:[A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
)


class SchemaReader:
    def __init__(self, schema: Any, dialect: Dialect, rules: Rules) -> None:
        self._document = Document(schema)
        self._dialect = dialect
        self._rules = rules
        self._known: dict[frozenset[int], Rule] = {}
        self._pending: deque[tuple[Rule, list[Schema]]] = deque()
        self._number = cache(self._new_number)
        indented = seq("\n", repeat(chars(points(" \t")), 0, MAX_INDENT))
        self._space = optional(rules.share(lexeme(alt(" ", indented))))

    @property
    def refused(self) -> Refused | None:
        return self._document.refused

    def whole(self) -> Node:
        return self._defined(self._value([self._document.root]))

    def argument(self, key: str) -> Node:
        """The value of one of the root's properties."""
        node = self._value(_property([self._document.root], key))
        if self._dialect.python_strings and any(map(self._takes_any_text, self._argument_branches(key))):
            node = alt(node, self._rules.share(CARELESSLY_QUOTED))
        return self._defined(node)

    def unquoted(self, key: str, closer: str, strings_only: bool) -> Node:
        """That value and then `closer`, with a string as it is."""
        branches = self._argument_branches(key)
        if any(map(self._takes_any_text, branches)):
            return FreeText(closer, ends_in_marker=True)  # which is every other value's text too
        scalars: list[Node] = []
        nested: list[Node] = []
        for schemas in () if strings_only else branches:
            constants, types = self._kinds(schemas)
            for value in constants:
                if not isinstance(value, str):
                    (nested if isinstance(value, dict | list) else scalars).append(self._constant(value))
            for name in types:
                if name != "string":
                    (nested if name in ("object", "array") else scalars).append(self._typed(name, schemas))
        for schemas in branches:
            constants, types = self._kinds(schemas)
            scalars += [value for value in constants if isinstance(value, str) and closer not in value]
            if "string" in types:  # a lexeme that could begin as a nested value does would take its place
                scalars.append(self._unescaped(schemas, closer, "[{" if nested else ""))
        return self._defined(alt(closed(alt(*scalars), closer), seq(alt(*nested), Spelled(closer))))

    def _argument_branches(self, key: str) -> list[list[Schema]]:
        return list(self._branches(self._document.gather(_property([self._document.root], key)), 0))

    def _defined(self, node: Node) -> Node:
        while self._pending:
            rule, schemas = self._pending.popleft()
            self._rules.define(
                rule, alt(*(self._rules.share(self._plain(each)) for each in self._branches(schemas, 0)))
            )
        return node

    def _value(self, schemas: Iterable[Schema | bool]) -> Node:
        """A rule, which is defined later so that it can recur."""
        if (gathered := self._document.gather(schemas)) is None:
            return NOTHING
        if (key := frozenset(map(id, gathered))) not in self._known:
            self._known[key] = self._rules.declare()
            self._pending.append((self._known[key], gathered))
        return self._known[key]

    def _branches(self, schemas: list[Schema] | None, depth: int) -> Iterator[list[Schema]]:
        """The ways to satisfy them, each with no choice left in it."""
        if schemas is None:
            return
        if depth > MAX_DEPTH:
            raise Error(f"the JSON schema's anyOf and oneOf are nested past the limit of {MAX_DEPTH} levels")
        choices = [(schema, keyword) for schema in schemas for keyword in ("anyOf", "oneOf") if keyword in schema]
        if not choices:
            yield schemas
            return
        chooser, keyword = choices[0]
        rest = [self._document.without(each, "$ref", "allOf", keyword if each is chooser else "") for each in schemas]
        branches = [self._document.gather([*rest, branch]) for branch in chooser[keyword]]
        if keyword == "oneOf" and not all(self._apart(*pair) for pair in combinations(branches, 2)):
            raise self._document.refusal(chooser, keyword, ": its options may overlap; use anyOf")
        for branch in branches:
            yield from self._branches(branch, depth + 1)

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
        constants, types = self._kinds(schemas)
        nested = [self._constant(value) for value in constants if isinstance(value, dict | list)]
        scalars = self._dialect.scalars([value for value in constants if not isinstance(value, dict | list)])
        return alt(scalars, *nested, *(self._typed(name, schemas) for name in types))

    def _kinds(self, schemas: list[Schema]) -> tuple[list[Any], list[str]]:
        """The constants that they allow, or else the types."""
        types = _types(schemas)
        if (constants := self._constants(schemas)) is not None:
            self._document.spend(len(constants) * len(schemas))
            return [value for value in constants if _type_of(value) in types and self._allows(schemas, value)], []
        if not _all(schemas, "type"):  # then the keywords say which type is meant
            types = [name for name, own in _KEYWORDS_OF.items() if any(own & each.keys() for each in schemas)] or types
        return [], [name for name in types if name != "integer" or "number" not in types]

    def _takes_any_text(self, schemas: list[Schema]) -> bool:
        unbounded = _limits(schemas, *_LENGTHS) == (0, math.inf)
        return unbounded and "string" in self._kinds(schemas)[1] and self._pattern(schemas) == repeat(ANY)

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
        return self._dialect.scalars([True, False] if name == "boolean" else [None])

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
        other: Node = NOTHING
        if (others or not _all(schemas, "properties")) and keys is not None and self._value(others) != NOTHING:
            other = self._rules.share(self._member(self._other_key(keys, names), others))
        members = {}
        for name in self._dialect.ordered(list(names)):
            allowed = keys is not None and self._constants([*keys, {"const": name}]) and self._allows(keys, name)
            members[name] = self._member(self._dialect.keys([name] if allowed else []), _property(schemas, name))
        if self._dialect.any_order:
            spare = [member for name, member in members.items() if name not in required]
            needed = [member for name, member in members.items() if name in required]
            inside = in_any_order(needed, spare, other, comma, self._rules)
        else:
            inside = self._in_order(members, required, other, comma)
        return seq("{", alt(seq(self._space, inside, self._space), NOTHING if required else ""), "}")

    def _in_order(self, members: dict[str, Node], required: dict[str, None], other: Node, comma: Node) -> Node:
        # These are the members from some point on: as the first, and after others.
        later = repeat(seq(comma, other))
        first = seq(other, later)
        for name, member in reversed(members.items()):
            first = alt(seq(member, later), NOTHING if name in required else first)
            later = seq(self._rules.share(repeat(seq(comma, member), int(name in required), 1)), later)
            later = self._rules.share(later) if len(children(later)) > _RUN else later
        return first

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
            return self._dialect.keys([key for key in unnamed if self._allows(keys, key)])
        is_free = self._takes_any_text([*keys, {"type": "string"}])
        if names and not is_free:
            raise self._document.refusal(keys[0], "propertyNames", " beside both named and additional properties")
        self._document.spend(sum(len(name) * (1 + len(name) // 100) for name in names))
        quoted = self._quoted(lambda spell: spell(other_than(names))) if names else self._string(keys)
        if not self._dialect.quote:
            return quoted
        bare = without(other_than([*names, ""]) if is_free else self._pattern(keys), NOT_IN_BARE_KEY)
        least, most = _limits(keys, *_LENGTHS)
        return alt(quoted, lexeme(bare if is_free else self._sized(keys, bare, max(1, least), most)))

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
        quoted = self._quoted(partial(self._sized, schemas, self._pattern(schemas), *_limits(schemas, *_LENGTHS)))
        if not (marker := self._dialect.quote):
            return quoted
        if self._takes_any_text([*schemas, {"type": "string"}]):
            return alt(quoted, seq(Spelled(marker), FreeText(marker, ends_in_marker=True)))
        return alt(quoted, seq(Spelled(marker), closed(self._unescaped(schemas, marker), marker)))

    def _quoted(self, inside: Callable[[Callable[[Node], Node]], Node]) -> Node:
        """`inside` gives the texts, spelled by the function that it is given."""
        spells: dict[str, Callable[[Node], Node]] = {'"': partial(escaped, rules=self._rules)}
        if self._dialect.python_strings:
            spells = {quote: partial(python_escaped, rules=self._rules, quote=quote) for quote in "'\""}
        return alt(*(self._rules.share(lexeme(seq(quote, inside(spell), quote))) for quote, spell in spells.items()))

    def _unescaped(self, schemas: list[Schema], closer: str, banned: str = "") -> Node:
        """The strings that can stand as they are before `closer`. XGrammar has only those that cannot begin it."""
        pattern, lengths = without(self._pattern(schemas), points(banned)), _limits(schemas, *_LENGTHS)
        safe = without(pattern, points(closer.strip()[0]))
        exact = NOTHING if safe == pattern else unmarked(self._sized(schemas, pattern, *lengths), closer)
        return alt(exact, self._sized(schemas, safe, *lengths))

    def _sized(
        self,
        schemas: list[Schema],
        pattern: Node,
        least: int,
        most: float,
        spell: Callable[[Node], Node] = lambda text: text,
    ) -> Node:
        """A pattern with a length can take many rules, and a limit that those pass is the length's fault."""
        if pattern == NOTHING:
            return NOTHING
        bounds = [(schema, keyword) for keyword in reversed(_LENGTHS) for schema in schemas if keyword in schema]
        first = len(self._rules.bodies)
        if not bounds or pattern == repeat(ANY):
            return sized(pattern, least, most, self._rules, spell, self._document.spend)

        def refusal(reason: str) -> Error:
            return self._document.refusal(*bounds[0], f" beside its pattern or format: {reason}")

        try:
            node = sized(pattern, least, most, self._rules, spell, self._document.spend)
        except Error as error:
            raise refusal(str(error)) from error
        self._rules.refusals |= dict.fromkeys(range(first, len(self._rules.bodies)), refusal)
        return node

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
        least, most = _limits(schemas, *_LENGTHS)
        return not isinstance(value, str) or least <= len(value) <= most

    def _constant(self, value: Any) -> Node:
        if not isinstance(value, dict | list):
            return self._dialect.scalars([value])
        if isinstance(value, dict):
            keys = self._dialect.ordered(list(value))
            parts = [seq(self._dialect.keys([key]), ":", self._space, self._constant(value[key])) for key in keys]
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

"""A JSON Schema as a document: its limits, its keywords and its references."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from webgguf.chores import give_way
from webgguf.errors import Error, UnsupportedError
from webgguf.grammar.rules import MAX_CHARACTERS, MAX_DEPTH

Schema = dict[str, Any]

MAX_VALUES = 20_000
MAX_STEPS = 100_000  # anyOf inside allOf multiplies
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$comment", "$defs", "definitions", "title", "description", "default"),
    *("examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _list_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))


_SHAPES: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("type", f"among {', '.join(TYPES)}", lambda value: value in TYPES or _list_of(TYPES.__contains__)(value)),
    ("const", "a value", lambda value: True),
    ("enum", "a list", lambda value: isinstance(value, list)),
    ("$ref pattern format", "a string", lambda value: isinstance(value, str)),
    ("nullable uniqueItems", "true or false", lambda value: isinstance(value, bool)),
    ("required", "a list of names", _list_of(lambda name: isinstance(name, str))),
    ("allOf anyOf oneOf prefixItems", "a list of schemas", _list_of(_is_schema)),
    ("items", "a schema", lambda value: _is_schema(value) or _list_of(_is_schema)(value)),
    ("additionalItems additionalProperties propertyNames not", "a schema", _is_schema),
    ("properties", "a map of schemas", lambda value: isinstance(value, dict) and all(map(_is_schema, value.values()))),
    ("minimum maximum exclusiveMinimum exclusiveMaximum", "a number", is_number),
    ("minLength maxLength minItems maxItems", "a count", lambda value: is_number(value) and value == abs(int(value))),
]
_KEYWORDS = {keyword: (shape, fits) for keywords, shape, fits in _SHAPES for keyword in keywords.split()}


class Refused(NamedTuple):
    schema: Schema  # the caller's own, and not the document's copy
    keyword: str
    place: str


class Document:
    def __init__(self, root: Any) -> None:
        if not _is_schema(root):
            raise Error(f"a JSON schema must be an object, not {root!r:.40}")
        self._places: dict[int, str] = {}
        self._originals: dict[int, Schema] = {}
        self.refused: Refused | None = None  # the latest
        self._values = self._characters = self._steps = 0
        self.root = self._copy(root, "#", 1)

    def gather(self, schemas: Iterable[Schema | bool]) -> list[Schema] | None:
        """The schemas, with all that their `$ref` and `allOf` bring in. None if one of them allows no value."""
        found: dict[int, Schema] = {}
        pending = list(schemas)[::-1]
        while pending:
            self.spend(1)
            if (schema := pending.pop()) is False:
                return None
            if schema is not True and id(schema) not in found:
                self._check(schema)
                if "not" in schema:
                    return None
                found[id(schema)] = schema
                pending += schema.get("allOf", [])[::-1] + ([self._target(schema)] if "$ref" in schema else [])
        return [schema for schema in found.values() if (schema.keys() & _KEYWORDS.keys()) - {"$ref", "allOf"}]

    def spend(self, steps: int) -> None:
        give_way()
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Error(f"the JSON schema expands past the limit of {MAX_STEPS:,} parts")

    def without(self, schema: Schema, *keywords: str) -> Schema:
        rest = {keyword: value for keyword, value in schema.items() if keyword not in keywords}
        self._places[id(rest)], self._originals[id(rest)] = self._places[id(schema)], self._originals[id(schema)]
        return rest

    def refusal(self, schema: Schema, keyword: str, reason: str = "") -> UnsupportedError:
        place = self._places[id(schema)]
        self.refused = Refused(self._originals[id(schema)], keyword, place)
        return UnsupportedError(f"the JSON schema's {keyword!r:.60} at {place:.200} cannot be enforced{reason}")

    def _check(self, schema: Schema) -> None:
        self.spend(len(schema) // 10)
        for keyword, value in schema.items():
            if keyword in ANNOTATIONS or keyword.startswith("x-"):
                continue
            self.spend(len(value) // 20 if isinstance(value, dict | list) else 0)
            if keyword not in _KEYWORDS or (keyword == "uniqueItems" and value):
                raise self.refusal(schema, keyword)
            shape, fits = _KEYWORDS[keyword]
            if not fits(value):
                place = self._places[id(schema)]
                raise Error(f"the JSON schema's {keyword!r} at {place:.200} must be {shape}, not {value!r:.40}")
            if keyword == "not" and value not in ({}, True):  # zod's way to say "never"
                raise self.refusal(schema, keyword)

    def _target(self, schema: Schema) -> Schema | bool:
        reference, target = schema["$ref"], self.root
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise self.refusal(schema, "$ref", f": {reference!r:.80} is not a pointer into it, and nothing is fetched")
        for step in steps:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict | bool):
            raise Error(f"the JSON schema's '$ref' {reference!r:.80} points to no schema")
        return target

    def _copy(self, value: Any, place: str, depth: int) -> Any:
        """Checks the limits as it goes, so the work is bounded too."""
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise Error(f"the JSON schema is over the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters")
        if isinstance(value, dict | list | tuple) and depth > MAX_DEPTH:
            raise Error(f"the JSON schema is nested past the limit of {MAX_DEPTH} levels")
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            self._characters += sum(map(len, value))
            copy = {key: self._copy(item, f"{place}/{key:.40}", depth + 1) for key, item in value.items()}
            self._places[id(copy)], self._originals[id(copy)] = place, value
            return copy
        if isinstance(value, list | tuple):
            return [self._copy(item, f"{place}/{index}", depth + 1) for index, item in enumerate(value)]
        if not (value is None or isinstance(value, str | bool) or (is_number(value) and _is_double(value))):
            raise Error(f"the JSON schema holds a {type(value).__name__} at {place:.200} that JSON cannot")
        return value


def _is_double(value: float) -> bool:
    return abs(value) <= math.nextafter(math.inf, 0)

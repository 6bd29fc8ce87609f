"""Tells what an argument's text stands for, in the styles where only its schema can."""

import ast
import json
import operator
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings
PYTHON_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
MAX_STEPS = 20_000  # of matching one value to its schema; references can multiply without end

_JSON_WORDS = {"true": True, "false": False, "null": None}
_AS_TEMPLATES_WRITE = re.compile(r"[\[{].*[\]}]|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|[Tt]rue|[Ff]alse|None|null", re.S)
_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_OF_NUMBERS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_BOUNDS: dict[type, dict[str, Any]] = {
    int: _OF_NUMBERS,
    float: _OF_NUMBERS,
    str: {"minLength": operator.ge, "maxLength": operator.le},
    list: {"minItems": operator.ge, "maxItems": operator.le},
}


def typed(text: str, key: str, parameters: object) -> Any:
    """The value of an argument whose text has no quotes. It is a string only if it can be nothing else."""
    try:
        value = literal(text)
    except ValueError:
        return text
    readings = [value, text] if _AS_TEMPLATES_WRITE.fullmatch(text) else [text, value]
    for by_type_alone in False, True:  # a call that is not held may break its schema
        for reading in readings:
            if _Judge(parameters, by_type_alone).allows_member(key, reading):
                return reading
    return value


def literal(text: str) -> Any:
    """A value in JSON, in Python, or in the mixture that templates write. Nothing is run."""
    try:
        value = _literal(text)
        return json.loads(json.dumps(value, allow_nan=False))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError("not a literal") from error


def _literal(text: str) -> Any:
    with suppress(ValueError):
        return JSON.decode(text)
    with warnings.catch_warnings(action="ignore"):  # of an unknown escape
        source = PYTHON_STRING.sub(lambda string: _as_python(string[0]), text.strip())
        return ast.literal_eval(_JsonWords().visit(ast.parse(source, mode="eval")))


def _as_python(string: str) -> str:
    """Python has no line breaks in a string, nor all of JSON's escapes."""
    with suppress(ValueError):
        return repr(JSON.decode(string))
    return string.replace("\n", "\\n").replace("\r", "\\r").replace("\0", "\\x00")


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


class _Judge:
    """Passes over what it cannot read in a schema. It runs no pattern, since one could take any time."""

    def __init__(self, root: object, by_type_alone: bool) -> None:
        self._root = root
        self._by_type_alone = by_type_alone
        self._steps = 0

    def allows_member(self, key: str, value: Any) -> bool:
        return self._allows(self._root, {key: value}, whole=False)

    def _allows(self, schema: Any, value: Any, whole: bool = True, followed: tuple[str, ...] = ()) -> bool:
        """`whole` is false for an object of which only some members are known."""
        self._steps += 1
        if not isinstance(schema, dict) or self._steps > MAX_STEPS:
            return schema is not False
        if value is None and schema.get("nullable") is True:
            return True
        reference = schema.get("$ref")
        is_new = isinstance(reference, str) and reference not in followed
        if is_new and not self._allows(self._target(str(reference)), value, whole, (*followed, str(reference))):
            return False
        for keyword, enough in ("allOf", all), ("anyOf", any), ("oneOf", any):
            others = _listed(schema.get(keyword))
            if others and not enough(self._allows(other, value, whole, followed) for other in others):
                return False
        if not _is_of_type(schema, value):
            return False
        if self._by_type_alone and whole:
            return True
        if whole and not _is_within(schema, value):
            return False
        return all(self._allows(inner, item) for inner, item in _insides(schema, value))

    def _target(self, reference: str) -> Any:
        target = self._root
        for step in reference.split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _is_of_type(schema: dict[str, Any], value: Any) -> bool:
    types, named = _TYPES[type(value)], schema.get("type")
    if named and types.isdisjoint(map(str, named if isinstance(named, list) else [named])):
        return False
    constants = _constants(schema)
    return not constants or any(types & _TYPES[type(constant)] for constant in constants)


def _is_within(schema: dict[str, Any], value: Any) -> bool:
    if (constants := _constants(schema)) and not any(
        value == constant and isinstance(value, bool) == isinstance(constant, bool) for constant in constants
    ):
        return False
    if isinstance(value, dict):
        return all(str(name) in value for name in _listed(schema.get("required")))
    size, bounds = value, _BOUNDS.get(type(value), {})
    if isinstance(value, str | list):
        size = len(value)
    return all(holds(size, schema[name]) for name, holds in bounds.items() if type(schema.get(name)) in (int, float))


def _insides(schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """Each member or item, after its schema."""
    if isinstance(value, dict):
        properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        yield from ((properties.get(key, schema.get("additionalProperties")), item) for key, item in value.items())
    elif isinstance(value, list):
        first, rest = _listed(schema.get("prefixItems")), schema.get("items")
        if isinstance(rest, list):  # as drafts before 2020 have it
            first, rest = rest, schema.get("additionalItems")
        yield from ((first[index] if index < len(first) else rest, item) for index, item in enumerate(value))


def _constants(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema.get("enum"))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []

"""Reads the tool calls that each family of models writes. A reader raises ValueError at anything else."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

Schemas = Mapping[str, Mapping[str, Any]]  # of each function's parameters, by its name

NAME = r"[\w.:/-]+"
GEMMA_QUOTE = '<|"|>'
_JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_JSON_WORDS = {"true": True, "false": False, "null": None}
_AFTER_PYTHON_VALUE = re.compile(rf"\s*(?:,\s*[\w-]+\s*=|,?\s*\)\s*(?:\]|,\s*{NAME}\())")


class FunctionCall(NamedTuple):
    name: str
    arguments: Any


class Cursor:
    """A place in a text. White space before anything is skipped."""

    def __init__(self, text: str, at: int) -> None:
        self.text = text
        self.at = at

    def accept(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(rf"\s*(?:{pattern})", re.DOTALL).match(self.text, self.at):
            self.at = match.end()
        return match

    def expect(self, pattern: str) -> re.Match[str]:
        if match := self.accept(pattern):
            return match
        raise ValueError(f"expected {pattern}")

    def json(self) -> Any:
        value, self.at = _JSON.raw_decode(self.text, self.expect("").end())
        return value

    def items(self, closer: str) -> Iterator[None]:
        """Yields before each item of a list with commas, up to `closer`."""
        while not self.accept(closer):
            yield
            self.expect(rf",|(?={closer})")


Reader = Callable[[Cursor, Schemas], list[FunctionCall]]


def read_json(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """{"name": "f", "arguments": {"a": 1}}, or a list of those."""
    found = cursor.json()
    calls: list[FunctionCall] = []
    for item in found if isinstance(found, list) else [found]:
        match item:
            case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
                calls.append(FunctionCall(name, _JSON.decode(arguments) if isinstance(arguments, str) else arguments))
            case {"name": str(name), **others} if not others:
                calls.append(FunctionCall(name, {}))
            case _:
                raise ValueError("not a call")
    return calls


def read_mistral(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """f[ARGS]{"a": 1}, in which a model may put an id of its own."""
    return [FunctionCall(cursor.expect(rf"({NAME})(?:\[CALL_ID\]\w*)?\[ARGS\]")[1], cursor.json())]


def read_xml(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """<function=f><parameter=a>1</parameter></function>, in which only the schema tells 1 from "1"."""
    name, arguments = cursor.expect(rf"<function=({NAME})>")[1], {}
    schema = schemas.get(name, {})
    while not cursor.accept("</function>"):
        parameter = r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))"
        key, text = cursor.expect(parameter).groups()
        arguments[key] = _typed(text, types_of(schema.get("properties", {}).get(key), schema))
    return [FunctionCall(name, arguments)]


def read_dsml(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """<｜DSML｜invoke name="f"><｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter></｜DSML｜invoke>"""  # noqa: RUF002
    calls: list[FunctionCall] = []
    while head := cursor.accept(rf'<｜DSML｜invoke name="({NAME})">'):
        arguments = {}
        while not cursor.accept("</｜DSML｜invoke>"):
            parameter = r'<｜DSML｜parameter name="([^"]+)" string="(true|false)">(.*?)</｜DSML｜parameter>'
            key, is_string, text = cursor.expect(parameter).groups()
            arguments[key] = text if is_string == "true" else _JSON.decode(text)
        calls.append(FunctionCall(head[1], arguments))
    return calls


def read_python(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """[f(a=1), g()]"""
    cursor.expect(r"\[")
    calls: list[FunctionCall] = []
    for _ in cursor.items(r"\]"):
        name = cursor.expect(rf"({NAME})\(")[1]
        arguments = {cursor.expect(r"([\w-]+)\s*=\s*")[1]: _python_value(cursor) for _ in cursor.items(r"\)")}
        calls.append(FunctionCall(name, arguments))
    return calls


def read_gemma(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """call:f{a:1,b:<|"|>text<|"|>}"""
    return [FunctionCall(cursor.expect(rf"call:({NAME})")[1], _gemma_value(cursor))]


def types_of(schema: object, root: Mapping[str, Any], depth: int = 8) -> set[str]:
    """The types that a schema names, through its references and alternatives."""
    if not isinstance(schema, dict) or not depth:
        return set()
    named = schema.get("type", [])
    types = set(map(str, named if isinstance(named, list) else [named]))
    values = [*_listed(schema.get("enum")), schema.get("const")]
    types |= {"string" for value in values if isinstance(value, str)}
    others = [other for key in ("anyOf", "oneOf", "allOf") for other in _listed(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        # A reference that leads to more is not followed twice, so a schema cannot make this take long.
        types |= types_of(target, {}, depth - 1)
    return types.union(*(types_of(other, root, depth - 1) for other in others))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _typed(text: str, types: set[str]) -> Any:
    if "string" in types:
        return None if "null" in types and text in ("None", "null") else text
    try:
        return _literal(text)
    except ValueError:
        return text


def _literal(text: str) -> Any:
    """A value in JSON, in Python, or in the mixture that templates write. Nothing is run."""
    with suppress(ValueError):
        return _JSON.decode(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape
            return ast.literal_eval(_JsonWords().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError("not a literal") from error


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _python_value(cursor: Cursor) -> Any:
    start = cursor.at
    texts = [cursor.text[start : after.start()] for after in _AFTER_PYTHON_VALUE.finditer(cursor.text, start)]
    for text in texts:
        with suppress(ValueError):
            value, cursor.at = _literal(text), start + len(text)
            return value
    for text in texts:  # LFM2's template puts quotes round a string and escapes nothing in it
        if len(text) > 1 and text[0] == text[-1] == "'":
            cursor.at = start + len(text)
            return text[1:-1]
    raise ValueError("not a value")


def _gemma_value(cursor: Cursor, bare: str = "") -> Any:
    """`bare` is the pattern of a string that needs no quotes."""
    quote = re.escape(GEMMA_QUOTE)
    if string := cursor.accept(f"{quote}(.*?){quote}") or (bare and cursor.accept(bare)):
        return string[1]
    if cursor.accept(r"\["):
        return [_gemma_value(cursor) for _ in cursor.items(r"\]")]
    if cursor.accept(r"\{"):
        fields = {}
        for _ in cursor.items(r"\}"):
            key = str(_gemma_value(cursor, bare=r'([^\s:"{}][^:{}]*)'))
            cursor.expect(":")
            fields[key] = _gemma_value(cursor)
        return fields
    return None if cursor.accept("None") else cursor.json()

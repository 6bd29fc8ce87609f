"""Reads the tool calls that each family of models writes. A reader raises ValueError at anything else."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from webgguf.chat.values import JSON, PYTHON_STRING, literal, typed

Schemas = Mapping[str, Mapping[str, Any]]  # of each function's parameters, by its name

NAME = r"[\w.:/-]+"
GEMMA_QUOTE = '<|"|>'
_GAP = r"[ \t\n]*"
_AFTER_PYTHON_VALUE = re.compile(rf"{_GAP}(?:,\s*[\w-]+\s*=|(?:,\s*)?\)\s*(?:\]|,\s*{NAME}\())")
_TRIPLE_QUOTED = re.compile(r"""('''|\"\"\").*\1""", re.DOTALL)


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
        value, self.at = JSON.raw_decode(self.text, self.expect("").end())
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
                calls.append(FunctionCall(name, JSON.decode(arguments) if isinstance(arguments, str) else arguments))
            case {"name": str(name), **others} if not others:
                calls.append(FunctionCall(name, {}))
            case _:
                raise ValueError("not a call")
    return calls


def read_mistral(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """f[ARGS]{"a": 1}, in which a model may put an id of its own."""
    return [FunctionCall(cursor.expect(rf"({NAME})(?:\[CALL_ID\]\w*)?\[ARGS\]")[1], cursor.json())]


def read_harmony(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """A header that has to=functions.f before or after its channel, and then <|message|>{"a": 1}"""
    return [FunctionCall(cursor.expect(rf".*?to=functions\.({NAME}).*?<\|message\|>")[1], cursor.json())]


def read_xml(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """<function=f><parameter=a>1</parameter></function>, in which only the schema tells 1 from "1"."""
    name, arguments = cursor.expect(rf"<function=({NAME})>")[1], {}
    schema = schemas.get(name, {})
    while not cursor.accept("</function>"):
        parameter = r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))"
        key, text = cursor.expect(parameter).groups()
        arguments[key] = typed(text, key, schema)
    return [FunctionCall(name, arguments)]


def read_dsml(cursor: Cursor, schemas: Schemas) -> list[FunctionCall]:
    """<｜DSML｜invoke name="f"><｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter></｜DSML｜invoke>"""  # noqa: RUF002
    calls: list[FunctionCall] = []
    while head := cursor.accept(rf'<｜DSML｜invoke name="({NAME})">'):
        arguments = {}
        while not cursor.accept("</｜DSML｜invoke>"):
            parameter = r'<｜DSML｜parameter name="([^"]+)" string="(true|false)">(.*?)</｜DSML｜parameter>'
            key, is_string, text = cursor.expect(parameter).groups()
            arguments[key] = text if is_string == "true" else JSON.decode(text)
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


def _python_value(cursor: Cursor) -> Any:
    start = cursor.at
    texts = [cursor.text[start : after.start()] for after in _AFTER_PYTHON_VALUE.finditer(cursor.text, start)]
    for text in texts:
        # Python would join strings that stand side by side, which are rather one with quotes inside.
        if not text.startswith(("'", '"')) or PYTHON_STRING.fullmatch(text) or _TRIPLE_QUOTED.fullmatch(text):
            with suppress(ValueError):
                value, cursor.at = literal(text), start + len(text)
                return value
    for text in texts:  # LFM2's templates put quotes round a string and escape nothing in it
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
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
    return literal(word[0]) if (word := cursor.accept("None|True|False")) else cursor.json()

"""The grammars that hold each family's tool calls to their schemas. Each begins after the family's first opener."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from webgguf.chat.call_readers import GEMMA_QUOTE, Schemas
from webgguf.errors import UnsupportedError
from webgguf.grammar import Either, Json, Part, Repeat, Until
from webgguf.grammar.document import ANNOTATIONS

Schema = Mapping[str, Any]
Form = Callable[[Schemas, bool], Part]  # of the functions, and whether there may be several calls

MAX_PARAMETERS = 100
_ARGUMENTS = {"type": "object", "$ref": "#/$defs/parameters"}
_OF_PARAMETERS = {"type", "properties", "required", "additionalProperties", *ANNOTATIONS}


def hermes(schemas: Schemas, several: bool) -> Part:
    return _joined(["\n", _json_call(schemas, "arguments"), "\n</tool_call>"], "\n<tool_call>", several)


def llama(schemas: Schemas, several: bool) -> Part:
    return _json_call(schemas, "parameters")


def json_list(schemas: Schemas, several: bool) -> Part:
    return ["[", _joined(_json_call(schemas, "arguments"), ", ", several), "]"]


def phi(schemas: Schemas, several: bool) -> Part:
    return [json_list(schemas, several), "<|/tool_call|>"]


def mistral(schemas: Schemas, several: bool) -> Part:
    calls: list[Part] = [[f"{name}[ARGS]", Json(_within(schema, _ARGUMENTS))] for name, schema in schemas.items()]
    return _joined(Either(calls), "[TOOL_CALLS]", several)


def xml(schemas: Schemas, several: bool) -> Part:
    def parameter(key: str, value: Any, root: Schema) -> Part:
        if value_is_text(value):
            return [f"<parameter={key}>\n", _text(value, "\n</parameter>"), "\n"]
        return [f"<parameter={key}>\n", _json(value, root), "\n</parameter>\n"]

    calls = [[f"{name}>\n", _parameters(name, schema, parameter)] for name, schema in schemas.items()]
    return _joined(["\n<function=", Either(calls), "</function>\n</tool_call>"], "\n<tool_call>", several)


def dsml(schemas: Schemas, several: bool) -> Part:
    def parameter(key: str, value: Any, root: Schema) -> Part:
        opener, closer = f'<｜DSML｜parameter name="{key}" string=', "</｜DSML｜parameter>"
        if value_is_text(value):
            return [f'{opener}"true">', _text(value, closer), "\n"]
        return [f'{opener}"false">', _json(value, root), f"{closer}\n"]

    calls = [[f'{name}">\n', _parameters(name, schema, parameter)] for name, schema in schemas.items()]
    invoke: Part = ['<｜DSML｜invoke name="', Either(calls), "</｜DSML｜invoke>\n"]
    return ["\n", _joined(invoke, "", several), "</｜DSML｜tool_calls>"]


def python(schemas: Schemas, several: bool) -> Part:
    def parameter(key: str, value: Any, root: Schema) -> Part:
        return [f"{key}=", _json(value, root)]

    calls = [[f"{name}(", _parameters(name, schema, parameter, ", "), ")"] for name, schema in schemas.items()]
    return ["[", _joined(Either(calls), ", ", several), "]<|tool_call_end|>"]


def gemma(schemas: Schemas, several: bool) -> Part:
    def parameter(key: str, value: Any, root: Schema) -> Part:
        return [f"{key}:", [GEMMA_QUOTE, _text(value, GEMMA_QUOTE)] if value_is_text(value) else _json(value, root)]

    calls = [[f"{name}{{", _parameters(name, schema, parameter, ",", sorted)] for name, schema in schemas.items()]
    return _joined(["call:", Either(calls), "}<tool_call|>"], "<|tool_call>", several)


def value_is_text(schema: Any) -> bool:
    """Whether the value may be written with no escapes. Any other is held to JSON, in which all can be enforced."""
    if not isinstance(schema, dict) or schema.keys() - {"type", "enum", *ANNOTATIONS}:
        return False
    choices = schema.get("enum", [])
    return schema.get("type") == "string" and isinstance(choices, list) and all(isinstance(c, str) for c in choices)


def _text(schema: Schema, closer: str) -> Part:
    return Either([choice + closer for choice in schema["enum"]]) if "enum" in schema else Until(closer)


def _joined(call: Part, separator: str, several: bool) -> Part:
    return [call, Repeat([separator, call])] if several else call


def _parameters(
    name: str,
    schema: Schema,
    parameter: Callable[[str, Any, Schema], Part],
    separator: str = "",
    order: Callable[[Iterable[str]], list[str]] = list,
) -> Part:
    required = schema.get("required", [])
    if others := schema.keys() - _OF_PARAMETERS:
        raise UnsupportedError(f"{min(others)!r:.60} in the parameters of {name!r} cannot be enforced for this model")
    values = {**schema.get("properties", {})}
    values |= {key: schema.get("additionalProperties", True) for key in required if key not in values}
    if len(values) > MAX_PARAMETERS:
        raise UnsupportedError(f"{name!r} is past the limit of {MAX_PARAMETERS} parameters that can be enforced")
    some: list[Part] = []  # the ways to have written at least one so far; the next then needs a separator
    none_needed = True
    for key in order(values):
        one = parameter(key, values[key], schema)
        after: list[Part] = [[Either(some), Repeat([separator, one], int(key in required), 1)]] if some else []
        some = [*after, one] if none_needed else [*after]
        none_needed &= key not in required
    return Repeat(Either(some), int(not none_needed), 1) if some else ""


def _json_call(schemas: Schemas, key: str) -> Part:
    def call(name: str) -> Schema:
        fields = {"name": {"const": name}, key: _ARGUMENTS}
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}

    return Either([Json(_within(schema, call(name))) for name, schema in schemas.items()])


def _json(value: Any, root: Schema) -> Part:
    moved = _moved(value)
    return Json(value if moved == value else _within(root, moved))


def _within(parameters: Schema, schema: Schema) -> Schema:
    """`schema`, with the function's parameters beside it for references to find."""
    return {**schema, "$defs": {"parameters": _moved(parameters)}}


def _moved(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _moved(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_moved(item) for item in value]
    is_reference = key == "$ref" and isinstance(value, str) and value.startswith("#")
    return f"#/$defs/parameters{value[1:]}" if is_reference else value

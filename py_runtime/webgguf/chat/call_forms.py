"""The grammars that hold each family's tool calls to their schemas. Each begins after the family's first opener."""

from collections.abc import Callable, Mapping
from typing import Any

from webgguf.chat.call_readers import GEMMA_QUOTE, Schemas
from webgguf.errors import UnsupportedError
from webgguf.grammar import AnyOrder, Argument, Dialect, Either, Gbnf, Json, Named, Part, Repeat, Unquoted
from webgguf.grammar.document import ANNOTATIONS

Schema = Mapping[str, Any]
Form = Callable[[Schemas, bool], Part]  # of the functions, and whether there may be several calls

MAX_PARAMETERS = 100
_OF_PARAMETERS = {"type", "properties", "required", "additionalProperties", *ANNOTATIONS}
_JSON = Dialect(any_order=True)
_XML = Dialect(any_order=True, python_words=True)
_PYTHON = Dialect(any_order=True, python_words=True, python_strings=True)
_GEMMA = Dialect(any_order=True, python_words=True, quote=GEMMA_QUOTE)
_ANY_KEY = Gbnf("root ::= [a-zA-Z0-9_-]+")
_ID = Gbnf("root ::= [a-zA-Z0-9]{9}")


def hermes(schemas: Schemas, several: bool) -> Part:
    return _joined(["\n", _json_call(schemas, "arguments"), "}\n</tool_call>"], "\n<tool_call>", several)


def llama(schemas: Schemas, several: bool) -> Part:
    return [_json_call(schemas, "parameters"), "}"]


def nemo(schemas: Schemas, several: bool) -> Part:
    call = [_json_call(schemas, "arguments"), Repeat([', "id": "', _ID, '"'], 0, 1), "}"]
    return ["[", _joined(call, ", ", several), "]"]


def phi(schemas: Schemas, several: bool) -> Part:
    return ["[", _joined([_json_call(schemas, "arguments"), "}"], ", ", several), "]<|/tool_call|>"]


def mistral(schemas: Schemas, several: bool) -> Part:
    before: Part = [Repeat(["[CALL_ID]", _ID], 0, 1), "[ARGS]"]
    call = _any_of(schemas, lambda name, schema: [name, before, Json(schema, _JSON)])
    return _joined(call, "[TOOL_CALLS]", several)


def granite(schemas: Schemas, several: bool) -> Part:
    return ["[", _joined([_json_call(schemas, "arguments"), "}"], ", ", several), "]"]


def harmony(schemas: Schemas, several: bool) -> Part:
    """Its template names the function before the channel, and the model mostly after."""
    body: Part = [Repeat("<|constrain|>", 0, 1), "json<|message|>"]

    def call(after_name: str) -> Part:
        return _any_of(schemas, lambda name, schema: [name + after_name, body, Json(schema, _JSON)])

    return Either(
        [[" to=functions.", call("<|channel|>commentary ")], ["<|channel|>commentary to=functions.", call(" ")]]
    )


def xml(schemas: Schemas, several: bool) -> Part:
    def parameter(key: Part, argument: Argument) -> Part:
        return ["<parameter=", key, ">\n", Unquoted(argument, "\n</parameter>", strings_only=False), "\n"]

    call = _any_of(schemas, lambda name, schema: [f"{name}>\n", _parameters(name, schema, _XML, parameter)])
    return _joined(["\n<function=", call, "</function>\n</tool_call>"], "\n<tool_call>", several)


def dsml(schemas: Schemas, several: bool) -> Part:
    def parameter(key: Part, argument: Argument) -> Part:
        closer = "</｜DSML｜parameter>"
        value = Either([['true">', Unquoted(argument, closer, strings_only=True)], ['false">', argument, closer]])
        return ['<｜DSML｜parameter name="', key, '" string="', value, "\n"]

    call = _any_of(schemas, lambda name, schema: [f'{name}">\n', _parameters(name, schema, _JSON, parameter)])
    invoke: Part = ['<｜DSML｜invoke name="', call, Repeat("\n", 0, 1), "</｜DSML｜invoke>\n"]
    return ["\n", _joined(invoke, "", several), "</｜DSML｜tool_calls>"]


def python(schemas: Schemas, several: bool) -> Part:
    def parameter(key: Part, argument: Argument) -> Part:
        return [key, "=", argument]

    call = _any_of(schemas, lambda name, schema: [f"{name}(", _parameters(name, schema, _PYTHON, parameter, ", "), ")"])
    return ["[", _joined(call, ", ", several), "]<|tool_call_end|>"]


def gemma(schemas: Schemas, several: bool) -> Part:
    call = _any_of(schemas, lambda name, schema: [name, Json(schema, _GEMMA)])
    return _joined(["call:", call, "<tool_call|>"], "<|tool_call>", several)


def _joined(call: Part, separator: str, several: bool) -> Part:
    return [call, Repeat([separator, call])] if several else call


def _any_of(schemas: Schemas, call: Callable[[str, Schema], Part]) -> Part:
    return Either(
        [Named(f"the tool {name!r}", call(name, {**schema, "type": "object"})) for name, schema in schemas.items()]
    )


def _parameters(
    name: str, schema: Schema, dialect: Dialect, parameter: Callable[[Part, Argument], Part], separator: str = ""
) -> Part:
    if others := {key for key in schema.keys() - _OF_PARAMETERS if not key.startswith("x-")}:
        raise UnsupportedError(f"{min(others)!r:.60} in the parameters of {name!r} cannot be enforced for this model")
    required = schema.get("required", [])
    members = {
        key: parameter(key, Argument(schema, key, dialect)) for key in [*schema.get("properties", {}), *required]
    }
    if len(members) > MAX_PARAMETERS:
        raise UnsupportedError(f"{name!r} is past the limit of {MAX_PARAMETERS} parameters that can be enforced")
    if not members and schema.get("additionalProperties", "properties" not in schema) is not False:
        return Repeat(_joined(parameter(_ANY_KEY, Argument(schema, "", dialect)), separator, several=True), 0, 1)
    optional = [member for key, member in members.items() if key not in required]
    return AnyOrder([member for key, member in members.items() if key in required], optional, separator)


def _json_call(schemas: Schemas, key: str) -> Part:
    """All but its last brace. The keys are JSON and not text, so that an answer's own schema may begin alike."""
    arguments = Json({"const": key})
    call = _any_of(schemas, lambda name, schema: [Json({"const": name}), ", ", arguments, ": ", Json(schema, _JSON)])
    return ["{", Json({"const": "name"}), ": ", call]

"""Schemas and grammars for the tests of structured output, with texts that each must allow."""

from typing import Any


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def string(**keywords: Any) -> dict[str, Any]:
    return {"type": "string", **keywords}


SAFE = 2**53 - 1
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
TREE = record(name=string(maxLength=3), kids={"type": "array", "items": {"$ref": "#/$defs/a~1tree"}, "maxItems": 2})

SCHEMAS: dict[str, tuple[Any, list[Any]]] = {
    "json mode": ({"type": "object"}, [{}, {"a": [1, -2.5e-07, None, True, {"": 'é"\\\n\x01😀'}], "b": {}}]),
    "types": ({"type": ["integer", "boolean", "null"]}, [0, -17, False, None]),
    "enum": (
        {"enum": ["a", "ab", 'q"\n', "日本", 1, 12, 1.5, None, [1, {"k": []}], "<|im_end|>"]},
        ["a", "ab", 'q"\n', "日本", 1, 12, None, [1, {"k": []}], "<|im_end|>"],
    ),
    "narrowed enum": ({"type": "integer", "enum": ["a", 1, True, 5, 9], "exclusiveMaximum": 9}, [1, 5]),
    "optional": (
        {"properties": {"a": {"const": 1}, "b": {"type": "null"}, "c": False, "d": {"const": 2}}, "required": ["b"]},
        [{"b": None}, {"a": 1, "b": None, "d": 2}],
    ),
    "additional": (
        {"properties": {"": {"const": 0}, "a": {"const": 1}, "ab": {"const": 2}}, "additionalProperties": {"const": 3}},
        [{}, {"ab": 2}, {"a": 1, "abc": 3, "b": 3}, {"é": 3}],
    ),
    "map": (
        {"propertyNames": {"pattern": "^[xy]{1,2}$"}, "additionalProperties": {"type": "boolean"}, "required": []},
        [{"x": True, "xy": False}],
    ),
    "recursive": (
        {"$ref": "#/$defs/a~1tree", "$defs": {"a/tree": TREE}},
        [{"name": "a", "kids": [{"name": "", "kids": [{"name": "abc", "kids": []}]}]}],
    ),
    "anyOf": (
        {"anyOf": [record(a={"type": "null"}), record(a={"$ref": "#"}), record(ab=string(maxLength=1))]},
        [{"a": None}, {"a": {"a": {"ab": "x"}}}],
    ),
    "allOf": (
        {
            "allOf": [{"$ref": "#/definitions/n"}, {"maximum": 30}],
            "definitions": {"n": {"minimum": 7}},
            "type": "integer",
        },
        [7, 30],
    ),
    "tagged oneOf": (
        {"oneOf": [record(k={"const": "a"}), record(k={"enum": ["b", "c"]}, v={"type": "null"}), {"type": "boolean"}]},
        [{"k": "a"}, {"k": "c", "v": None}, True],
    ),
    "arrays": (
        record(
            some={"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 4},
            pair={"prefixItems": [{"type": "null"}, {"const": 1}], "items": False, "minItems": 1},
            old={"items": [{"const": 0}], "additionalItems": {"const": 1}, "maxItems": 3},
            none={"type": "array", "maxItems": 0},
        ),
        [{"some": [True, False], "pair": [None], "old": [], "none": []}],
    ),
    "lengths": (
        record(a=string(minLength=2, maxLength=4), b=string(minLength=70, maxLength=140), c=string(maxLength=2**31)),
        [{"a": "😀\n", "b": "x" * length, "c": ""} for length in (70, 133, 134, 140)],
    ),
    "patterns": (
        record(
            a=string(pattern=r"^[A-Z]{2}-\d{3}$|^none$"),
            b=string(pattern=r'^["\\\t].[^a-z]\S\W\s$'),
            c=string(pattern="^[ぁ-ゖ😀-😎]+$", minLength=2, maxLength=3),
            d=string(pattern="^x", maxLength=4),
            e=string(pattern="ab"),
            slug=string(pattern="^[a-z]+(-[a-z]+)*$", minLength=4, maxLength=7),
        ),
        [{"a": "AB-123", "b": '"\\\né- ', "c": "あ😎", "d": "xyz", "e": "slabs", "slug": "a-bc-de"}],
    ),
    "numbers": (
        record(
            share={"type": "number", "minimum": 0, "maximum": 1},
            open={"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.1},
            zod={"type": "integer", "exclusiveMinimum": 0, "maximum": SAFE},
            below={"type": "integer", "maximum": -3},
        ),
        [
            {"share": 1.0, "open": -0.249, "zod": SAFE, "below": -1000},
            {"share": 0.05, "open": 0, "zod": 1, "below": -3},
        ],
    ),
    "formats": (
        record(
            **{name: string(format=name) for name in ("date-time", "duration", "uuid", "ipv4", "ipv6", "uri")},
            zod=string(format="email", pattern=ZOD_EMAIL, maxLength=255),
        ),
        [
            {
                "date-time": "2024-02-29T23:59:00.5+01:00",
                "duration": "P1DT2H",
                "uuid": "123e4567-e89b-12d3-a456-426614174000",
                "ipv4": "10.0.255.1",
                "ipv6": "1:2:3:4:5:6:7:ff",
                "uri": "https://example.com/a?b=c#d",
                "zod": "first.last@example.co.uk",
            }
        ],
    ),
}

# Each with a regular expression for the same texts, or for those that are short enough to try.
GRAMMARS = {
    'root ::= "yes" | "no" | " maybe"': "yes|no| maybe",
    '# a list\r\nroot ::= item+\r\nitem ::= (\r\n  "- " [^\\n\\x2d]{1,3} # text\r\n) "\\n"\r\n': r"(- [^\n-]{1,3}\n)+",
    'root ::= [a-c]+ tail\ntail ::= "a" | "b" tail': "[a-c]+a",  # the run must leave the last letter alone
    'root ::= root "+" [0-9] | [0-9]': r"[0-9](\+[0-9])*",
    'root ::= . [\\u4e00-\\u9fff\\]-]{2,} | "\\"é\\U0001F600"{2} |': r'(?s).[\u4e00-\u9fff\]-]{2,}|("é😀){2}|',
    'root ::= "\\"" ([^"\\\\] | "\\\\" .)* "\\":" root?': r'(?s)("([^"\\]|\\.)*":)+',
}

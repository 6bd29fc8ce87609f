"""Reads the parts of a request, and refuses by name what is not known."""

from typing import Any

from webgguf.errors import Error, UnsupportedError

Fields = dict[str, Any]


def fields_of(value: object, *known: str, within: str = "") -> Fields:
    """Those that are not null. `within` is the object's own place in the request."""
    if not isinstance(value, dict):
        raise Error(f"{within or 'a request'} must be a JSON object, not {type(value).__name__}")
    fields = {name: item for name, item in value.items() if item is not None}
    if unknown := fields.keys() - {*known}:
        name = f"{within}.{min(unknown)}".removeprefix(".")
        raise UnsupportedError(f"the parameter {name!r:.60} is not supported")
    return fields


def flag(fields: Fields, name: str, default: bool = False) -> bool:
    if not isinstance(value := fields.get(name, default), bool):
        raise Error(f"{name} must be true or false, not {value!r:.40}")
    return value


def items_of(value: object, name: str) -> list[tuple[str, Any]]:
    """Each item of a list, after its place."""
    if not isinstance(value, list):
        raise Error(f"{name} must be a list, not {value!r:.40}")
    return [(f"{name}[{index}]", item) for index, item in enumerate(value)]


def unsupported(place: str, value: object, supported: str) -> UnsupportedError:
    kind = f"of the type {value['type']!r:.60}" if isinstance(value, dict) and "type" in value else f"{value!r:.60}"
    return UnsupportedError(f"{place}, {kind}, is malformed or not supported; it must be {supported}")

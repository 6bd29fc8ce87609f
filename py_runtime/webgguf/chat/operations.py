"""The filters and methods that a chat template may use.

Most make a result about the size of their input, and can be charged afterwards. The others have a forecast here, which
takes the same arguments and is charged first. A filter or a method that is not listed is refused.
"""

import re
from collections.abc import Callable
from string import Formatter
from typing import Any

from webgguf.chat.budget import ITEM_SIZE, MAX_INTEGER_BITS, printed_size
from webgguf.errors import Error

Forecast = Callable[..., int]

_WIDEST_FIELD = 999
_NARROW_PERCENT_FIELD = re.compile(r"%(\(\w*\))?[-+ #0]*\d{0,3}(\.\d{1,3})?[a-zA-Z%]")


def _names(names: str, forecast: Forecast | None = None) -> dict[str, Forecast | None]:
    return dict.fromkeys(names.split(), forecast)


def _replace(text: Any, old: Any, new: Any, count: Any = None) -> int:
    return str(text).count(str(old)) * len(str(new))


def _join(items: Any, d: Any = "", attribute: Any = None) -> int:
    return len(items) * len(str(d))


def _indent(text: str, width: int | str = 4, first: Any = False, blank: Any = False) -> int:
    return (len(text.splitlines()) + 1) * (len(width) if isinstance(width, str) else max(width, 0))


def _sort(items: Any, reverse: Any = False, case_sensitive: Any = False, attribute: Any = None) -> int:
    return printed_size(items) * str(attribute).count(",")


def _scan(text: Any, chars: Any = None, *args: Any, **kwargs: Any) -> int:
    """These compare all of `chars` at each position, at worst. That costs far less than making as many characters."""
    return len(str(text)) * len(chars or "") // 256


def _percent(text: Any, *args: Any, **kwargs: Any) -> int:
    rest, fields = _NARROW_PERCENT_FIELD.subn("", str(text))
    if "%" in rest:
        raise Error("the chat template has a % field that is malformed or too wide")
    repeats = 1 + str(text).count("%(")  # a named value may be printed many times
    return fields * _WIDEST_FIELD + repeats * printed_size([args, kwargs])


def format_forecast(text: str, *args: Any, **kwargs: Any) -> int:
    specs = [spec for _, _, spec, _ in Formatter().parse(text) if spec is not None]
    if any(re.search(r"\{|\d{4}", spec) for spec in specs):
        raise Error("the chat template has a format field that is nested or too wide")
    return len(specs) * (_WIDEST_FIELD + printed_size([args, kwargs]))


def _times(left: Any, right: Any) -> int:
    items, count = (right, left) if isinstance(left, int) else (left, right)
    return printed_size(items) * max(count, 0) if isinstance(count, int) else 0


def _power(base: Any, exponent: Any) -> int:
    if abs(base) > 1 and exponent > MAX_INTEGER_BITS:
        raise Error("the chat template makes too large a number")
    return 0


def _split(text: str, sep: str | None = None, maxsplit: int = -1) -> int:
    return ITEM_SIZE * text.count(sep or " ") + _scan(text, sep)


def _pad(text: Any, width: int = 80, *args: Any) -> int:
    return max(width, 0)


def _round(value: Any, precision: int = 0, method: str = "common") -> int:
    if abs(precision) > _WIDEST_FIELD:
        raise Error("the chat template makes too large a number")
    return 0


def _sum(items: Any, attribute: Any = None, start: Any = 0) -> int:
    """Each addition of a list copies all that came before it."""
    return len(items) * printed_size([items, start]) // 1024 if isinstance(start, list | tuple) else 0


# These hand back what they were given, or a part of it, so they are free.
FREE_FILTERS = ("count", "d", "default", "first", "last", "length", "random")
FILTERS: dict[str, Forecast | None] = {
    **_names("abs capitalize dictsort e escape float from_json int items list lower map max min reject rejectattr"),
    **_names("reverse safe select selectattr string title tojson truncate unique upper wordcount"),
    **_names("attr filesizeformat forceescape groupby urlencode xmlattr"),
    "center": _pad,
    "format": _percent,
    "indent": _indent,
    "join": _join,
    "replace": _replace,
    "round": _round,
    "sort": _sort,
    "sum": _sum,
    "trim": _scan,
}
METHODS: dict[str, Forecast | None] = {
    **_names("capitalize copy count endswith find get index isalnum isalpha isdigit islower isspace isupper items"),
    **_names("keys lower partition removeprefix removesuffix splitlines startswith title upper values"),
    **_names("casefold isascii isdecimal isidentifier isnumeric isprintable istitle swapcase"),
    **_names("as_integer_ratio bit_count bit_length denominator fromkeys hex imag is_integer numerator real"),
    **_names("grouper list start step stop"),  # of a group, and of a range
    **_names("center ljust rjust zfill", _pad),
    **_names("lstrip rfind rindex rpartition rstrip strip", _scan),
    **_names("rsplit split", _split),
    "join": lambda glue, items: _join(items, glue),
    "replace": _replace,
}
OPERATORS: dict[str, Forecast] = {
    "+": lambda left, right: 0,
    "*": _times,
    "**": _power,
    "%": lambda left, right: _percent(left, right) if isinstance(left, str) else 0,
}

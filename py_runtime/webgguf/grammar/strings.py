"""JSON's strings: their escapes, their formats, and keys that must differ from others."""

import json
from collections import defaultdict
from collections.abc import Iterable

from webgguf.grammar.rules import (
    ANY,
    NOTHING,
    Chars,
    Node,
    Ranges,
    Rules,
    alt,
    chars,
    complement,
    points,
    repeat,
    rewrite,
    seq,
)

_DAY = "(0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])|(0[469]|11)-(0[1-9]|[12][0-9]|30)|02-(0[1-9]|1[0-9]|2[0-8])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"([1-9][0-9]{{3}}-({_DAY})|([1-9][0-9]{_FOURTH}|([2468][048]|[13579][26])00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,6}})?(Z|[+-]{_CLOCK})"
_HOST = r"([a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?\.){1,4}[a-z]{2,12}"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IN_URL = "([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})"
_SPAN = "T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)"
# The usual ways to write each format, which are not always all of them.
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({{0}}W|({{0}}Y({{0}}M({{0}}D)?)?|{{0}}M({{0}}D)?|{{0}}D)({_SPAN})?|{_SPAN})".format("[0-9]{1,4}"),
    "email": rf"[A-Za-z0-9_+-]{{1,20}}(\.[A-Za-z0-9_+-]{{1,20}}){{0,2}}@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}",
    "uri": f"https?://{_HOST}(:[1-9][0-9]{{0,3}})?(/{_IN_URL}{{0,500}}(#{_IN_URL}{{0,100}})?)?",
    "uuid": "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "uuid4": "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
}

_SHORT_ESCAPES = '"\\\b\f\n\r\t'
_NEED_ESCAPE = ((0, 0x1F), *points('"\\'))
_HEX = chars([(0x30, 0x39), (0x41, 0x46), (0x61, 0x66)])
_NO_SURROGATE = alt(
    seq(chars(points("0123456789abcefABCEF")), _HEX, _HEX, _HEX),
    seq(chars(points("dD")), chars(points("01234567")), _HEX, _HEX),
)


def escaped(text: Node, rules: Rules) -> Node:
    """`text` as it is written between a JSON string's quotes."""
    return rewrite(text, lambda leaf: rules.share(_escaped(leaf)))


def _escaped(leaf: Node) -> Node:
    if isinstance(leaf, str):
        return json.dumps(leaf, ensure_ascii=False)[1:-1]
    assert isinstance(leaf, Chars)
    ranges = leaf.ranges
    plain = chars([*complement(ranges), *_NEED_ESCAPE], negated=True)
    letters = [json.dumps(char)[2] for char in _SHORT_ESCAPES if any(low <= ord(char) <= high for low, high in ranges)]
    if leaf == ANY:
        return alt(plain, seq("\\", chars(points([*letters, "/"]))), seq("\\u", _NO_SURROGATE))
    common = alt(plain, seq("\\", chars(points(letters))))
    if common != NOTHING:
        return common
    return alt(*(_escaped(chr(code)) for low, high in ranges for code in range(low, high + 1)))


def python_escaped(text: Node, rules: Rules, quote: str) -> Node:
    """`text` as it is written between Python's quotes, though a line break may stand as it is."""

    def spell(leaf: Node) -> Node:
        if isinstance(leaf, str):
            return seq(*(repr(char)[1:-1] if char != quote else f"\\{quote}" for char in leaf))
        assert isinstance(leaf, Chars)
        plain = without(leaf, ((0, 8), (11, 0x1F), *points(f"\\{quote}")))
        held = [char for char in "\\\n\r\t'\"" if any(low <= ord(char) <= high for low, high in leaf.ranges)]
        short = seq("\\", chars(points(repr(char)[-2] for char in held)))
        if leaf == ANY:
            wide = seq("\\U000", chars([(0x31, 0x39), (0x61, 0x66)]), repeat(_HEX, 4, 4))
            return alt(plain, short, "\\b", "\\f", seq("\\x", _HEX, _HEX), seq("\\u", _NO_SURROGATE), wide)
        return _escaped(leaf) if alt(plain, short) == NOTHING else alt(plain, short)

    return rewrite(text, lambda leaf: rules.share(spell(leaf)))


def without(text: Node, banned: Ranges) -> Node:
    """Those of its texts that have none of these characters."""

    def keep(leaf: Node) -> Node:
        if isinstance(leaf, Chars):
            return chars([*complement(leaf.ranges), *banned], negated=True)
        return NOTHING if any(low <= ord(char) <= high for char in str(leaf) for low, high in banned) else leaf

    return rewrite(text, keep)


def other_than(names: Iterable[str]) -> Node:
    """Any text but these. It leaves them at a character with no \\u escape, so no spelling of it is one of them."""
    following: dict[str, set[str]] = defaultdict(set)
    for name in (taken := dict.fromkeys(names)):
        for length in range(len(name) + 1):
            following[name[:length]].update(name[length : length + 1])
    leaving = (seq(start, chars(points(["\0", *after]), negated=True)) for start, after in following.items())
    return alt(*(start for start in following if start not in taken), seq(alt(*leaving), repeat(ANY)))

"""Reads runs of GGUF's strings, each a length of 8 bytes and then UTF-8. A vocabulary is nearly all of a header.

Most tokens are under 32 bytes and hold no control character. In a run of those, the only control characters are the
lengths, so the run can be decoded and split whole, with no step in Python for each string.
"""

import re
import struct

_LENGTH = struct.Struct("<Q")
_CONTROLS = 32
_PLAIN = b"|".join(rb"\x%02x\0\0\0\0\0\0\0[^\0-\x1f]{%d}" % (size, size) for size in range(1, _CONTROLS))
_PLAIN_RUN = re.compile(rb"(?:%s){1,256}" % _PLAIN)  # `re` keeps some state for each repeat
_AS_SEPARATORS = bytes.maketrans(bytes(range(_CONTROLS)), b"\n" * _CONTROLS)


def read_strings(data: bytes, at: int, most: int) -> tuple[list[str], int]:
    """Up to `most` strings that lie whole in `data` from `at` on, and where they end."""
    strings: list[str] = []
    while (left := most - len(strings)) and (start := at + _LENGTH.size) <= len(data):
        # No more than `left` strings fit before this end.
        if run := _PLAIN_RUN.match(data, at, at + left * (_LENGTH.size + 1)):
            at = run.end()
            strings += data[start:at].translate(_AS_SEPARATORS, delete=b"\0").decode("utf-8", "replace").split("\n")
        elif (end := start + _LENGTH.unpack_from(data, at)[0]) <= len(data):
            strings.append(data[start:end].decode("utf-8", "replace"))
            at = end
        else:
            break
    return strings, at

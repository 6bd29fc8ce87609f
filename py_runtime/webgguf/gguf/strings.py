"""Reads runs of GGUF's strings, each a length of 8 bytes and then UTF-8. A vocabulary is nearly all of a header."""

import struct
from operator import itemgetter

# On a vocabulary of 151,936, a larger one is no faster. One long string slows only the window that holds it.
_WINDOW_BYTES = 64 << 10
_LENGTH = struct.Struct("<Q")
_HIGH_BYTES = bytes(7)  # of a length under 256
_LAST, _ALL_BUT_LAST = itemgetter(-1), itemgetter(slice(-1))


def read_strings(data: bytes, at: int, most: int) -> tuple[list[str], int]:
    """Up to `most` strings that lie whole in `data` from `at` on, and where they end."""
    strings: list[str] = []
    while left := most - len(strings):
        window = data[at : at + min(_WINDOW_BYTES, left * _LENGTH.size)]  # so that it cannot pass the array's end
        more, size = _all_short(window) or _one_by_one(window)
        if not more:
            break
        strings += more
        at += size
    return strings, at


def _all_short(window: bytes) -> tuple[list[str], int] | None:
    """If every length is under 256, each piece between runs of zeros is a text and then the next one's length."""
    pieces = window.split(_HIGH_BYTES)[:-1]
    if len(pieces) < 2 or len(pieces[0]) != 1 or not all(pieces):
        return None
    texts = list(map(_ALL_BUT_LAST, pieces[1:]))
    if list(map(len, texts)) != list(map(_LAST, pieces[:-1])):
        return None
    joined = b"\0".join(texts)
    strings = joined.decode("utf-8", "replace").split("\0")
    return (strings, len(joined) + 1 + len(_HIGH_BYTES) * len(texts)) if len(strings) == len(texts) else None


def _one_by_one(window: bytes) -> tuple[list[str], int]:
    strings, at, size = [], 0, len(window)
    while (start := at + _LENGTH.size) <= size and (end := start + _LENGTH.unpack_from(window, at)[0]) <= size:
        strings.append(window[start:end].decode("utf-8", "replace"))
        at = end
    return strings, at

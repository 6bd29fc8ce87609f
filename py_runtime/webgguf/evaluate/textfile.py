"""Reads a user's text file a block at a time, however an editor or a spreadsheet saved it."""

import json
import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

from webgguf.errors import Error, FormatError

BLOCK_CHARACTERS = 1 << 13
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Office's and OpenDocument's files, new and old
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a byte that does not decode becomes one of these surrogates


def read_blocks(path: Path) -> Iterator[str]:
    """Every line ending becomes a newline."""
    if not path.is_file():
        raise Error(f"{path} is not a regular file" if path.exists() else f"{path} does not exist")
    with path.open("rb") as file:
        start = file.read(4)
    if start in WORKBOOKS:
        raise FormatError(f"{path.name} is a workbook, a document or an archive; save it as CSV or plain text")
    line = 1
    with path.open(encoding=json.detect_encoding(start), errors="surrogateescape") as text:
        try:
            while block := text.read(BLOCK_CHARACTERS):
                if bad := NOT_TEXT.search(block):
                    line += block.count("\n", 0, bad.start())
                    raise FormatError(f"{path.name}, line {line}: this is not UTF-8 or UTF-16 text; save it as UTF-8")
                line += block.count("\n")
                yield block
        except UnicodeDecodeError as error:
            raise FormatError(f"{path.name} is damaged {text.encoding} text ({error.reason})") from error


def read_lines(path: Path) -> Iterator[str]:
    """Without their endings, and without the blank ones that close a file."""
    parts: list[str] = []
    blanks = 0
    for block in chain(read_blocks(path), ["\n"]):
        *ended, rest = block.split("\n")
        for part in ended:
            if (line := "".join([*parts, part])).strip():
                yield from repeat("", blanks)
                yield line
            blanks, parts = 0 if line.strip() else blanks + 1, []
        parts.append(rest)

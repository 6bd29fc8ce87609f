"""Reads a file of tasks, as JSON Lines or as a spreadsheet's CSV. A bad row is named by its line."""

import csv
import io
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from webgguf.errors import Error, FormatError
from webgguf.evaluate.matching import MATCHES, check_answer
from webgguf.evaluate.textfile import read_blocks
from webgguf.grammar import Json, compose

DELIMITERS = ",;\t|"
ANSWER_FIELDS = ("answer", *MATCHES)
FIELDS = ("prompt", "system", "match", "json_schema", *ANSWER_FIELDS)

Row = tuple[int, list[tuple[str, Any]]]  # its first line, and each field's name and value


@dataclass(frozen=True)
class Task:
    line: int
    prompt: str
    match: str
    answer: str  # a schema is kept as JSON
    system: str = ""
    json_schema: str = ""  # which the reply is held to


class _RowError(Exception):
    """A line, and what is wrong there."""


def read_tasks(path: Path) -> list[Task]:
    text = "".join(read_blocks(path))
    is_json = path.suffix.lower() in (".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))
    tasks, unknown = [], set()
    try:
        for line, fields in _json_rows(text) if is_json else _table_rows(text):
            named = [(name.strip().lower(), value) for name, value in fields]
            unknown |= {name for name, _ in named if name and name not in FIELDS}
            try:
                tasks.append(_task(line, named))
            except ValueError as error:
                raise _RowError(line, error) from error
    except _RowError as error:
        raise FormatError("{}, line {}: {}".format(path.name, *error.args)) from error
    if not tasks:
        raise FormatError(f"{path.name} has no tasks")
    if unknown:
        warnings.warn(f"{path.name}: these fields are not used: {', '.join(map(repr, sorted(unknown)))}", stacklevel=1)
    return tasks


def _task(line: int, fields: list[tuple[str, Any]]) -> Task:
    given: dict[str, str] = {}
    for name, value in fields:
        text = value.strip() if isinstance(value, str) else "" if value is None else _as_json(name, value)
        if name in FIELDS and text:
            if name in given:
                raise ValueError(f"{name!r} is given twice")
            given[name] = normalize("NFC", text)  # an accent is the same however it was typed
    if "prompt" not in given:
        raise ValueError("there is no prompt")
    answers = [name for name in ANSWER_FIELDS if name in given]
    if len(answers) > 1 and "json" in answers:  # beside another answer, it is a column of the user's own
        answers.remove("json")
        del given["json"]
    if len(answers) != 1:
        found = " and ".join(answers) or "no answer"
        raise ValueError(f"a task needs one of {', '.join(ANSWER_FIELDS)}, and this has {found}")
    (field,) = answers
    is_structured = any(name == field and isinstance(value, list | dict) for name, value in fields)
    usual = "json" if is_structured and "json_schema" in given else "exact"
    match = given.get("match", usual if field == "answer" else field).lower()
    if match not in MATCHES:
        raise ValueError(f"match is {match!r:.40}, which is not one of {', '.join(MATCHES)}")
    if field not in ("answer", match):
        raise ValueError(f"match is {match!r}, but the answer is under {field!r}")
    for name, value in fields:
        takes_json = name == "json_schema" or (name == field and match in ("schema", "json"))
        if name in given and isinstance(value, list | dict) and not takes_json:
            raise ValueError(f"{name!r} must be text, not a list or an object")
    check_answer(match, given[field])
    if "json_schema" in given:
        _check_enforced(given["json_schema"])
    return Task(line, given["prompt"], match, given[field], given.get("system", ""), given.get("json_schema", ""))


def _as_json(name: str, value: Any) -> str:
    return json.dumps(value, ensure_ascii=name not in ("answer", "json"))  # so that its accents are normalised too


@lru_cache(16)  # tasks mostly share one
def _check_enforced(schema: str) -> None:
    try:
        compose(Json(json.loads(schema)))
    except (Error, ValueError, RecursionError) as error:
        raise ValueError(f"the json_schema cannot be used: {error}") from error


def _json_rows(text: str) -> Iterator[Row]:
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            row = json.loads(source)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise _RowError(line, f"this is not JSON ({cause}); each task is one object on one line") from error
        if not isinstance(row, dict):
            raise _RowError(line, "this is not a JSON object; each task is one object on one line")
        yield line, list(row.items())


def _table_rows(text: str) -> Iterator[Row]:
    if not text.strip():
        return
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    start, delimiter, names = _header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                hint = f"put quotes around a cell that holds {delimiter!r}"
                raise _RowError(line, f"there are {len(cells)} cells under {len(names)} columns; {hint}")
            if any(cell.strip() for cell in cells) and cells[: len(names)] != names:
                yield line, list(zip(names, cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _RowError(line, f"a quote is left open, or is not doubled inside a quoted cell ({error})") from error


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line, the delimiter and the names of the first row with a `prompt` column. A title may stand above it."""
    for line, source in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            names = next(csv.reader([source], delimiter=delimiter, skipinitialspace=True))
            if len(names) > 1 and "prompt" in (name.strip().lower() for name in names):
                while not names[-1].strip():
                    names.pop()
                return line, delimiter, names
    raise _RowError(1, "no header names a `prompt` and an `answer` column, apart by commas, semicolons or tabs")

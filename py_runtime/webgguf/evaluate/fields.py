"""Compares a reply's JSON with the answer, field by field."""

import json
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

from webgguf.evaluate.intervals import wilson

ABSENT = object()


class Field(NamedTuple):
    path: str  # such as items[].price, for each item alike
    wanted: object
    given: object

    @property
    def right(self) -> bool:
        """1 is 1.0, but is not true."""
        wanted, given = (each.strip() if isinstance(each, str) else each for each in (self.wanted, self.given))
        return wanted == given and isinstance(wanted, bool) == isinstance(given, bool)

    def __str__(self) -> str:
        wanted, given = ("nothing" if each is ABSENT else json.dumps(each, ensure_ascii=False) for each in self[1:])
        return f"{self.path} is {given}, not {wanted}"


def compared(wanted: object, given: object, path: str = "") -> Iterator[Field]:
    """A member that the answer does not have is passed over, and an item too many is a wrong field."""
    if isinstance(wanted, dict) and wanted:
        for key, item in wanted.items():
            member = given.get(key, ABSENT) if isinstance(given, dict) else ABSENT
            yield from compared(item, member, f"{path}.{key}" if path else key)
    elif isinstance(wanted, list) and wanted:
        items = given if isinstance(given, list) else []
        for index, item in enumerate(wanted):
            yield from compared(item, items[index] if index < len(items) else ABSENT, f"{path}[]")
        yield from (Field(f"{path}[]", ABSENT, extra) for extra in items[len(wanted) :])
    else:
        yield Field(path or "the value", wanted, given)


def field_scores(tasks: list[list[Field]]) -> dict[str, Any]:
    """From the fields of all the replies to each task. A task counts once, however many fields it has."""
    by_path: dict[str, list[bool]] = defaultdict(list)
    for field in (field for fields in tasks for field in fields):
        by_path[field.path].append(field.right)
    score = fmean(fmean(field.right for field in fields) for fields in tasks)
    return {
        "field_score": score,
        "field_score_interval": wilson(score, len(tasks)),
        "fields": {path: fmean(verdicts) for path, verdicts in by_path.items()},
    }

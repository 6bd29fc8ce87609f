"""Whether a model's reply is the answer that a task wants."""

import json
import multiprocessing
import re
import signal
from collections.abc import Iterable
from multiprocessing.pool import Pool
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from webgguf.evaluate.fields import ABSENT, Field, compared

MATCHES = ("exact", "contains", "regex", "schema", "label", "json")
PATTERN_SECONDS = 2.0
FENCED = re.compile(r"\A```\w*\n(.*)```\Z", re.DOTALL)


class UndecidedError(Exception):
    """A pattern or a schema cannot be applied to a reply."""


def check_answer(match: str, answer: str) -> None:
    """Raises ValueError for a pattern or a schema that could never be applied."""
    try:
        if match == "regex":
            re.compile(answer)
        elif match == "schema":
            _check_schema(json.loads(answer))
        elif match == "json":
            list(compared(json.loads(answer, parse_constant=int), None))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise ValueError(f"the {match} is not valid: {error}") from error


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators  # with some of its extras, this takes seconds

    return validators.validator_for(schema, Draft202012Validator)


def _check_schema(schema: Any) -> None:
    from jsonschema import SchemaError

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError("it must be a JSON object, with text for any $schema")
    try:
        _validator(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(error.message) from error
    root = Resource.from_contents(schema, DRAFT202012)
    _check_references(root, Registry().resolver_with_root(root))


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in "$ref", "$dynamicRef":
        if isinstance(resource.contents, dict) and isinstance(target := resource.contents.get(keyword), str):
            try:
                resolver.lookup(target)
            except Unresolvable as error:
                raise ValueError(f"{keyword} {target!r} is not inside the schema, and nothing is fetched") from error
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def json_in(reply: str) -> object:
    try:
        return json.loads(FENCED.sub(r"\1", reply), parse_constant=int)  # `int` refuses NaN, which is not JSON
    except (ValueError, RecursionError):
        return ABSENT


def fields_in(reply: str, answer: str) -> list[Field]:
    return list(compared(json.loads(answer), json_in(reply)))


def label_in(reply: str, labels: Iterable[str]) -> str | None:
    """The first that stands as a whole word, and of those the longest. Labels are in lower case."""
    choices = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    # Scripts without spaces have no word ends to look for.
    found = re.search(rf"(?<![a-z0-9À-ӿ])(?:{choices})(?![a-z0-9À-ӿ])", reply.lower())
    return found[0] if found else None


class Judge:
    """Applies patterns, a schema's too, in another process, since only a process can be stopped as it backtracks."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = labels
        self._pool: Pool | None = None

    def passes(self, match: str, answer: str, reply: str) -> bool:
        if match == "exact":
            return reply == answer
        if match == "contains":
            return answer in reply
        if match == "label":
            return label_in(reply, self._labels) == answer.lower()
        if match == "json":
            return all(field.right for field in fields_in(reply, answer))
        if self._pool is None:
            self._pool = multiprocessing.get_context("spawn").Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN))
        self._pool.apply(_fits, (match, "{}", "0"))  # the process's start and imports are not the pattern's time
        try:
            return self._pool.apply_async(_fits, (match, answer, reply)).get(PATTERN_SECONDS)
        except multiprocessing.TimeoutError:
            self.close()
            raise UndecidedError(f"the {match} took more than {PATTERN_SECONDS:g} seconds") from None

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
            self._pool = None


def _fits(match: str, answer: str, reply: str) -> bool:
    if match == "regex":
        return re.search(answer, reply) is not None
    if (value := json_in(reply)) is ABSENT:
        return False
    schema = json.loads(answer)
    try:
        # Without a registry of its own, jsonschema would fetch a $ref from the network.
        return bool(_validator(schema)(schema, registry=Registry()).is_valid(value))
    except (RecursionError, Unresolvable, OverflowError) as error:
        raise UndecidedError(f"the schema cannot be applied ({type(error).__name__})") from None

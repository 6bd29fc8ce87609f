"""Takes out of a JSON Schema the keywords that cannot be enforced."""

from typing import Any

from webgguf.errors import UnsupportedError
from webgguf.grammar.dialects import JSON
from webgguf.grammar.document import Document
from webgguf.grammar.rules import Rules
from webgguf.grammar.schema import SchemaReader

MOST_KEYWORDS = 100  # each costs a reading of the schema


def loosened(schema: Any) -> tuple[Any, list[str]]:
    """A schema that can be enforced, and each keyword that went, with its place."""
    schema, dropped = Document(schema).root, list[str]()
    while True:
        rules = Rules()
        reader, root = SchemaReader(schema, JSON, rules), rules.declare()
        try:
            rules.define(root, reader.whole())
            rules.prune()
            rules.check_chains(root)
            return schema, dropped
        except UnsupportedError:
            refused = reader.refused
            if not refused or refused.keyword not in refused.schema.keys() - {"$ref"} or len(dropped) == MOST_KEYWORDS:
                raise
        value = refused.schema.pop(refused.keyword)
        if refused.keyword == "oneOf":
            refused.schema.setdefault("anyOf", value)
        dropped.append(f"{refused.keyword!r:.60} at {refused.place:.200}")

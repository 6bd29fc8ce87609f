"""Short names for the models that we recommend. The chat page offers those that have a `gguf` repo."""

import json
from difflib import get_close_matches
from functools import cache
from importlib.resources import files


@cache
def table() -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = json.loads(files(__package__).joinpath("short_names.json").read_text("utf-8"))
    return {name: {"source": row.get("gguf", "")} | row for name, row in rows.items()}


def expanded(text: str) -> str:
    """The Hub name for a short one, which may have a type after it. Any other text is its own."""
    name, _, tag = text.rpartition(":")
    if row := table().get(text.lower()):
        return row["source"]
    if row := table().get(name.lower()):
        return f"{row['source'].partition(':')[0]}:{tag}" if tag != "latest" else row["source"]
    return text


def shortened(name: str) -> str:
    return next((short for short, row in table().items() if row["source"].lower() == name.lower()), name)


def advice(text: str) -> str:
    """For a name that is not known."""
    family = [name for name in table() if name.partition(":")[0] == text.lower().partition(":")[0]]
    if close := family or get_close_matches(text.lower()[:80], table()):
        return f"did you mean {' or '.join(close)}?"
    return f"the short names are {', '.join(table())}, and a Hub name is owner/repo"

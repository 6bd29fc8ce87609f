"""The names of a split model's files. web/sources/parts.ts has the same rule."""

import re
from pathlib import Path

_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf\Z")


def part_names(name: str) -> list[str]:
    """Every part's name, in order, from that of any one. A model that is not split has one part."""
    match = _PART.search(name)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        return [name]
    return [f"{name[: match.start()]}-{number:05}-of-{match[2]}.gguf" for number in range(1, int(match[2]) + 1)]


def part_paths(path: Path) -> list[Path]:
    return [path.parent / name for name in part_names(path.name)]


def unsplit_name(name: str) -> str:
    """The name that the model would have as one file."""
    return _PART.sub(".gguf", name)

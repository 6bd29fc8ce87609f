"""What the cache remembers: the names and last use of each model, and which files we put in the Hub's cache."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webgguf.sources import cache


class Use(NamedTuple):
    names: list[str]  # the latest first
    time: float


def plain_name(name: str) -> str:
    """A URL's password and query are secrets."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", name) if "://" in name else name


def note_use(path: Path, name: str) -> None:
    record, name = _use_record(path), plain_name(name)
    names = use.names if (use := use_of(path)) else []
    with suppress(OSError):  # a cache that cannot be written still works
        record.parent.mkdir(parents=True, exist_ok=True)
        if names[:1] != [name]:
            record.write_text(json.dumps({"path": str(path), "names": [*dict.fromkeys([name, *names])]}), "utf-8")
        record.touch()


def use_of(path: Path) -> Use | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = _use_record(path)
        return Use([*map(str, json.loads(record.read_bytes())["names"])], record.stat().st_mtime)
    return None


def used_paths() -> Iterator[Path]:
    """With those that a Hub name gave before uses were recorded."""
    for record in cache.section("used").glob("*/model.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield Path(json.loads(record.read_bytes())["path"])
    yield from _paths_in("names").values()


def note_fetched(path: Path) -> None:
    with suppress(OSError):
        (record := cache.entry("fetched", str(path), "path.txt")).parent.mkdir(parents=True, exist_ok=True)
        record.write_text(str(path), "utf-8")


def fetched_paths() -> list[Path]:
    return sorted(path for path in _paths_in("fetched").values() if path.is_file())


def forget(paths: set[Path]) -> None:
    notes = [note for section in ("names", "fetched") for note, path in _paths_in(section).items() if path in paths]
    for record in *notes, *map(_use_record, paths):
        record.unlink(missing_ok=True)
        with suppress(OSError):
            record.parent.rmdir()


def _use_record(path: Path) -> Path:
    return cache.entry("used", str(path), "model.json")


def _paths_in(section: str) -> dict[Path, Path]:
    paths = {}
    for note in cache.section(section).glob("*/path.txt"):
        with suppress(OSError, ValueError):
            paths[note] = Path(note.read_text("utf-8"))
    return paths

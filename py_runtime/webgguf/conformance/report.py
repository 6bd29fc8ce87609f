"""The report, a JSON document that users keep. docs/conformance.md describes its fields."""

import json
import shlex
from datetime import UTC, datetime
from typing import Any

from webgguf.errors import FormatError, UnsupportedError

FORMAT = "webgguf-conformance"
VERSION = 1

Report = dict[str, Any]
Entry = dict[str, Any]  # one adapter's part of a report


def new_report(build: dict[str, str], adapters: list[Entry]) -> Report:
    """`build` holds webgguf's version and commit."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format": FORMAT, "version": VERSION, "webgguf": build, "created": created, "adapters": adapters}


def new_entry(name: str, backend: str, flags: list[str]) -> Entry:
    """`flags` make `webgguf conform` pick this adapter again."""
    entry: Entry = {"name": name, "backend": backend, "f16": None, "driver": None, "browser": None, "flags": flags}
    entry |= {"status": "running", "problem": None, "features": [], "limits": {}}
    return entry | {"cases": [], "models": [], "primitives": []}


def apply(entry: Entry, event: dict[str, Any]) -> None:
    for key, value in event.items():
        entry[key] = entry[key] + value if key in ("cases", "models", "primitives") else value
    if entry["status"] == "complete":
        entry.pop("running", None)


def failures(entry: Entry) -> list[tuple[str, str]]:
    """What failed and why, each with the command that runs it alone."""
    found = [(case["name"], case["reason"]) for case in entry["cases"] if case["status"] == "fail"]
    for model in (model for model in entry["models"] if model["status"] == "fail"):
        kls = model["kl"], model["numpy_kl"], [cost["decode_kl"] for cost in model["costs"]]
        found.append(("model", "{} has mean KL {} in FP16, {} from NumPy and {} in decode".format(model["name"], *kls)))
    if entry["status"] not in ("complete", "unavailable"):
        found.append((entry.get("running", ""), f"{entry['status']}: {entry['problem']}"))
    command = ["webgguf", "conform", *entry["flags"]]
    return [
        (f"{name}: {why}".removeprefix(": "), shlex.join([*command, "--case", name] if name else command))
        for name, why in found
    ]


def title_of(entry: Entry) -> str:
    limits = ", default limits" if "--default-limits" in entry["flags"] else ""
    return f"{entry['name']} ({entry['browser'] or entry['backend']}{limits})"


def parse_report(data: bytes, name: str) -> Report:
    try:
        report = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name} is not JSON: {error}") from error
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise FormatError(f"{name} is not a report of `webgguf conform`")
    if report.get("version") != VERSION:
        raise UnsupportedError(f"{name} has report version {report.get('version')!r}; this webgguf reads {VERSION}")
    return report

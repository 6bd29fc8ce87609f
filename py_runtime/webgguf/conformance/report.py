"""The report, a JSON document that users keep. docs/conformance.md describes its fields."""

import json
import shlex
from datetime import UTC, datetime
from typing import Any

from webgguf.errors import FormatError, UnsupportedError

FORMAT = "webgguf-conformance"
VERSION = 1
TINY_MODEL = "tiny random qwen3"
MAX_MEAN_KL = 0.005
RESULTS = ("cases", "models", "primitives")

Report = dict[str, Any]
Entry = dict[str, Any]  # one adapter's part of a report


def new_report(build: dict[str, str], adapters: list[Entry]) -> Report:
    """`build` holds webgguf's version and commit."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format": FORMAT, "version": VERSION, "webgguf": build, "created": created, "adapters": adapters}


def new_entry(name: str, backend: str, flags: list[str], model: str | None = None) -> Entry:
    """`flags` make `webgguf conform` pick this adapter again, and `model` is the path of the user's own."""
    entry: Entry = {"name": name, "backend": backend, "f16": None, "driver": None, "browser": None, "flags": flags}
    entry |= {"status": "running", "problem": None, "model": model, "features": [], "limits": {}}
    return entry | {"cases": [], "models": [], "primitives": []}


def apply(entry: Entry, event: dict[str, Any]) -> None:
    for key, value in event.items():
        entry[key] = entry[key] + value if key in RESULTS else value
    if entry["status"] == "complete" or "cases" in event or "models" in event:
        entry.pop("running", None)  # so that what has its result is not blamed for a later fault


def is_users(model: dict[str, Any]) -> bool:
    return bool(model["name"] != TINY_MODEL)


def failures(entry: Entry) -> list[tuple[str, str]]:
    """What failed and why, each with the command that runs it alone."""

    def command(case: str | None = None, model: str | None = None) -> str:
        return shlex.join(["webgguf", "conform", *filter(None, [model, *entry["flags"], case and "--case", case])])

    cases = [case for case in entry["cases"] if case["status"] == "fail"]
    found = [(f"{case['name']}: {case['reason']}", command(case["name"])) for case in cases]
    for model in (model for model in entry["models"] if model["status"] == "fail"):
        path = (entry.get("model") or model["name"]) if is_users(model) else None
        found.append((f"{model['name']}: {_divergences(model)}", command("model", path)))
    if entry["status"] not in ("complete", "unavailable"):
        running = entry.get("running")
        what = ": ".join(filter(None, [running, entry["status"], entry["problem"]]))
        found.append((what, command(running, entry.get("model") if running in ("model", None) else None)))
    return found


def _divergences(model: dict[str, Any]) -> str:
    measured = {f"with its cache in {model['half']}": model["kl"]}
    measured |= {f"in decode with {cost['precision']}": cost["decode_kl"] for cost in model["costs"]}
    if not is_users(model):
        measured["from NumPy"] = model["numpy_kl"]
    over = [
        f"results that are not finite {where}" if kl is None else f"a mean KL of {kl:.2g} {where}"
        for where, kl in measured.items()
        if kl is None or kl >= MAX_MEAN_KL
    ]
    return f"{', and '.join(over)}; the limit is a mean KL of {MAX_MEAN_KL}"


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

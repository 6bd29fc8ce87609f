"""The document that `compare` fills in and saves, and the choice that it makes from it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webgguf.engine.options import LoadOptions
from webgguf.errors import Error, FormatError, UnsupportedError
from webgguf.evaluate.evaluation import Evaluation
from webgguf.evaluate.scoring import differences
from webgguf.evaluate.table import COLUMNS, figure

FORMAT = "webgguf-comparison"
VERSION = 1

Document = dict[str, Any]


def step_flags(
    options: LoadOptions, memory: str | None, prompt_tokens: int | None, steps: int | None, depth: int, runs: int
) -> dict[str, list[str]]:
    """The flags of `plan` and of `bench`. A saved comparison carries on only if they are the same, in this order."""
    common = _flags(backend=options.backend, device=options.device, threads=options.threads, context=options.context)
    common += _flags(precision=options.precision, kv_type=options.kv_type)
    if options.parallel > 1:
        common += _flags(parallel=options.parallel)
    room = (options.context or sys.maxsize) - depth  # the default sizes give way to a short context
    sizes = ["-p", str(prompt_tokens or max(1, min(512, room - 1))), "-n", str(steps or max(1, min(128, room - 2)))]
    return {
        "plan_flags": common + _flags(memory=memory),
        "bench_flags": common + sizes + _flags(depth=depth, runs=runs, gpu_layers=options.gpu_layers),
    }


def _flags(**values: object) -> list[str]:
    given = {name.replace("_", "-"): value for name, value in values.items() if value is not None}
    return [word for name, value in given.items() for word in (f"--{name}", str(value))]


def start(
    models: dict[str, Path], refused: dict[str, str], settings: dict[str, Any], earlier: Document | None
) -> Document:
    """Takes over what an earlier comparison measured of files that have not changed since.

    `refused` has the reason for each model whose file cannot run.
    """
    if earlier and (changed := [key for key in settings if settings[key] != earlier["settings"].get(key)]):
        raise Error(f"the saved comparison was made with other settings: {', '.join(changed)}")
    known = {(model["path"], model["stamp"]): model for model in earlier["models"]} if earlier else {}
    entries = []
    for name, path in models.items():
        stamp = f"{path.stat().st_size}-{path.stat().st_mtime_ns}"
        fresh = {"path": name, "stamp": stamp, "plan": None, "bench": None, "eval": None}
        entries.append(known.get((name, stamp), fresh) | {"error": None})
    for name, reason in refused.items():
        entries.append({"path": name, "stamp": None, "plan": None, "bench": None, "eval": None, "error": reason})
    return {"format": FORMAT, "version": VERSION, "settings": settings, "models": entries}


def fill(document: Document, models: dict[str, Path], evaluation: Evaluation) -> Iterator[None]:
    """Measures what is missing, and yields after each step. A model that fails leaves the others to go on."""

    def measure(step: str, path: Path, model: dict[str, Any]) -> Any:
        if step == "eval":
            return evaluation.score(path)
        planned = ["--context", str(model["plan"]["context"])] if step == "bench" else []
        return _run(step, path, document["settings"][f"{step}_flags"] + planned)

    for model in document["models"]:
        if not (path := models.get(model["path"])):
            continue
        try:
            for step in "plan", "bench", "eval":
                if model[step] is None:
                    print(f"{path.name}: {step}", file=sys.stderr)
                    model[step] = measure(step, path, model)
                    yield
        except Error as error:
            model["error"] = str(error)
            yield


def _run(command: str, path: Path, flags: list[str]) -> Any:
    """In a process of its own, so that no model's peak memory holds what another left behind."""
    arguments = [sys.executable, "-P", "-m", "webgguf", command, str(path.absolute()), "--json", *flags]
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    lines = done.stderr.splitlines()
    if done.returncode:
        cause = lines[-1].removeprefix("error: ") if done.returncode == 1 and lines else f"status {done.returncode}"
        raise Error(f"{command} failed: {cause}")
    sys.stderr.writelines(f"{line}\n" for line in lines if line.startswith("warning: "))
    return json.loads(done.stdout)


def conclude(document: Document, thresholds: dict[str, float]) -> Document:
    """Adds the verdicts. A threshold is a column's key behind `min_` or `max_`, and what is not measured misses it."""
    offloaded = "--gpu-layers" in document["settings"]["bench_flags"]  # the plan is for the whole model on the GPU
    models = []
    for model in document["models"]:
        misses = [] if model["eval"] else ["failed" if model["error"] else "not finished"]
        if model["plan"] and not model["plan"]["fits"] and not offloaded:
            misses.append("does not fit")
        for name, limit in thresholds.items() if model["eval"] else ():
            bound, _, key = name.partition("_")
            value = figure(model, key)
            if value is None or (value < limit if bound == "min" else value > limit):
                misses.append(f"misses {COLUMNS[key].title}")
        models.append(model | {"misses": misses})
    meeting = [model for model in models if thresholds and not model["misses"]]
    chosen = min(meeting, key=lambda model: model["plan"]["file_bytes"], default=None)
    return document | {
        "models": models,
        "complete": all(model["eval"] for model in models),
        "thresholds": thresholds,
        "chosen": chosen and chosen["path"],
        "differences": differences([{"path": model["path"]} | (model["eval"] or {}) for model in models]),
    }


def read_saved(path: Path) -> Document:
    try:
        document: Document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r:.40}")
        if document["version"] != VERSION:
            raise UnsupportedError(f"{path.name} has version {document['version']!r}; this webgguf reads {VERSION}")
        for model in conclude(document, document["thresholds"])["models"]:  # which reads all that a report will
            for key, column in COLUMNS.items():
                column.show(figure(model, key))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"{path.name} is not a saved comparison, or is damaged ({error!r:.80})") from error
    return document

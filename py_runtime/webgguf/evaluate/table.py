"""What a comparison says, in words and cells that every output shares."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

MIB = 1 << 20


@dataclass(frozen=True)
class Column:
    title: str
    step: str  # plan, bench or eval
    style: str
    unit: int = 1
    concurrent: bool = False  # it says nothing new of one request at a time

    def show(self, value: float | None) -> str:
        if value is None:
            return ""
        shown = format(value / self.unit, self.style)
        return f"{value / self.unit:.2g}" if value and not shown.strip("0.") else shown  # small is not zero

    def show_limit(self, limit: float) -> str:
        """With the digits that the user gave."""
        percent = self.style.endswith("%")
        given = Decimal(str(limit) if self.unit == 1 else f"{limit / self.unit:.6g}") * (100 if percent else 1)
        return f"{given.normalize():,f}{'%' if percent else ''}"


COLUMNS = {
    "file_bytes": Column("size MiB", "plan", ",.0f", MIB),
    "context": Column("context", "plan", ",.0f"),
    "max_context": Column("longest", "plan", ",.0f"),
    "peak_bytes": Column("peak MiB", "bench", ",.0f", MIB),
    "prefill_tps": Column("prefill tok/s", "bench", ",.0f"),
    "decode_tps": Column("decode tok/s", "bench", ",.1f"),
    "request_decode_tps": Column("each tok/s", "bench", ",.1f", concurrent=True),
    "first_token_ms": Column("first token ms", "bench", ",.0f"),
    "first_token_p95_ms": Column("p95 ms", "bench", ",.0f", concurrent=True),
    "perplexity": Column("perplexity", "eval", ",.3f"),
    "kl": Column("KL", "eval", ".4f"),
    "top1": Column("top-1", "eval", ".1%"),
    "task_score": Column("tasks", "eval", ".1%"),
    "field_score": Column("fields", "eval", ".1%"),
    "precision": Column("precision", "eval", ".3f"),
    "recall": Column("recall", "eval", ".3f"),
    "f1": Column("F1", "eval", ".3f"),
}
MEANINGS = {
    "max_context": "the longest context that fits in memory",
    "prefill_tps": "how fast a prompt is read",
    "decode_tps": "how fast an answer is written",
    "perplexity": "how surprised the model is by the text; lower is better",
    "kl": "how far the model's predictions are from the reference's, in nats; 0 is the same, and lower is better",
    "top1": "how often the model's likeliest token is the reference's",
    "task_score": "the share of your tasks that it passed",
    "field_score": "the share of the fields in your JSON answers that it got right",
    "f1": "precision and recall in one figure, as a mean over your labels; 1 is best",
}


def figure(model: dict[str, Any], key: str) -> float | None:
    measured = model[COLUMNS[key].step] or {}
    if COLUMNS[key].concurrent and measured.get("parallel", 1) == 1:
        return None
    if key == "peak_bytes" and measured:  # the C core's buffers are a part of the host's memory, and a card's are not
        return float(max(measured["peak_host_bytes"], measured["device_bytes"]))
    value: Any = measured.get(key)
    return value["median"] if isinstance(value, dict) else value  # type: ignore[no-any-return]


def extent(model: dict[str, Any], key: str) -> list[float] | None:
    """The slowest and fastest runs of a speed, or the confidence interval of a score."""
    measured = model[COLUMNS[key].step] or {}
    runs = measured.get("first_token_spread_ms" if key == "first_token_ms" else key)
    return [runs["min"], runs["max"]] if isinstance(runs, dict) else measured.get(f"{key}_interval")


def measured_keys(document: dict[str, Any]) -> list[str]:
    return [key for key in COLUMNS if any(figure(model, key) is not None for model in document["models"])]


def verdict(document: dict[str, Any], model: dict[str, Any]) -> str:
    if model["path"] == document["chosen"]:
        return "* smallest that meets"
    return ", ".join(model["misses"]) or ("meets" if document["thresholds"] else "")


def cells(document: dict[str, Any]) -> list[list[str]]:
    """The header, and a row for each model."""
    keys = measured_keys(document)
    return [["model", *(COLUMNS[key].title for key in keys), "verdict"]] + [
        [model["path"], *(COLUMNS[key].show(figure(model, key)) for key in keys), verdict(document, model)]
        for model in document["models"]
    ]


def choice(document: dict[str, Any]) -> str:
    limits = ", ".join(_limit(name, limit) for name, limit in document["thresholds"].items())
    among, chosen = "" if document["complete"] else " finished", document["chosen"]
    if not limits:
        return "No file is chosen, because no threshold was given."
    return f"{chosen} is the smallest{among} file with {limits}." if chosen else f"No{among} file has {limits}."


def notes(document: dict[str, Any]) -> list[str]:
    """The failures, and how the figures were made."""
    lines = [f"{model['path']}: {model['error']}" for model in document["models"] if model["error"]]
    if bench := next((model["bench"] for model in document["models"] if model["bench"]), None):
        lines.append(
            "Speed: {backend} on {adapter}, {precision} cache; {prompt_tokens:,} tokens of prefill and {steps:,} of "
            "decode at depth {depth:,}; medians of {runs} runs.".format(**bench)
        )
        if bench.get("parallel", 1) > 1:
            lines.append(f"{bench['parallel']} requests ran at once; prefill and decode are their totals.")
        lines.append("Versions: " + "; ".join(f"{name} {version}" for name, version in bench["versions"].items()) + ".")
    return lines + method(document["settings"])


def method(settings: dict[str, Any]) -> list[str]:
    lines = []
    if "text" in settings:
        most = f"up to {settings['windows']:,} " if settings["windows"] else ""
        against = f", against {settings['reference']}" if settings["reference"] else ""
        lines.append(f"Text: {settings['text']}, in {most}windows of {settings['window']:,} tokens{against}.")
    if "tasks" in settings:
        lines.append(
            "Tasks: {tasks}, at temperature {temperature:g}; repeats {repeats}, seed {seed}.".format(**settings)
        )
    return lines


def _limit(name: str, limit: float) -> str:
    bound, _, key = name.partition("_")
    return f"{COLUMNS[key].title} at {'least' if bound == 'min' else 'most'} {COLUMNS[key].show_limit(limit)}"

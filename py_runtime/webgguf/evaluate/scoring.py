"""Puts tasks to a model, and scores its replies."""

import json
import warnings
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from webgguf.api.model import Model
from webgguf.api.options import Options
from webgguf.errors import ContextError
from webgguf.evaluate.fields import field_scores
from webgguf.evaluate.intervals import wilson
from webgguf.evaluate.matching import Judge, UndecidedError, fields_in, label_in
from webgguf.evaluate.tasks import Task

RESAMPLES = 1000


@dataclass(frozen=True)
class Asking:
    temperature: float
    repeats: int
    seed: int
    max_tokens: int
    raw: bool


def score_tasks(model: Model, tasks: list[Task], asking: Asking) -> dict[str, Any]:
    """Repeats of a task are not independent, so an interval counts each task once."""
    labels = sorted({task.answer.lower() for task in tasks if task.match == "label"})
    cases: list[dict[str, Any]] = []
    with closing(Judge(labels)) as judge:
        for index, task in enumerate(tasks):
            seeds = [asking.seed + index * asking.repeats + repeat for repeat in range(asking.repeats)]
            replies = [_ask(model, task, asking, seed) for seed in seeds]
            passed = [_passes(judge, task, reply) for reply in replies]
            asked = {"line": task.line, "prompt": task.prompt, "match": task.match, "answer": task.answer}
            cases.append(asked | {"seeds": seeds, "replies": replies, "passed": passed, "score": fmean(passed)})
    score = fmean(case["score"] for case in cases)
    result = {"task_score": score, "task_score_interval": wilson(score, len(cases)), "cases": cases}
    if extracted := [case for case in cases if case["match"] == "json"]:
        result |= field_scores(
            [[field for reply in case["replies"] for field in fields_in(reply, case["answer"])] for case in extracted]
        )
    labelled = [
        (case["answer"].lower(), [label_in(reply, labels) for reply in case["replies"]])
        for case in cases
        if case["match"] == "label"
    ]
    return result | label_scores(labelled) if labelled else result


def _ask(model: Model, task: Task, asking: Asking, seed: int) -> str:
    options = Options(temperature=asking.temperature, max_tokens=asking.max_tokens, seed=seed)
    if task.json_schema:
        options["json_schema"] = json.loads(task.json_schema)
    turns = [(role, text) for role, text in (("system", task.system), ("user", task.prompt)) if text]
    try:
        if asking.raw:
            pieces = model.complete("\n\n".join(text for _, text in turns), **options)
        else:
            messages = [{"role": role, "content": text} for role, text in turns]
            pieces = model.chat(messages, split_thinking=bool(task.json_schema), **options)
    except ContextError as error:
        raise ContextError(f"the task on line {task.line}: {error}") from error
    reply = normalize("NFC", "".join(piece.text for piece in pieces))
    return reply if task.json_schema else reply.rpartition("</think>")[2].strip()


def _passes(judge: Judge, task: Task, reply: str) -> bool:
    try:
        return judge.passes(task.match, task.answer, reply)
    except UndecidedError as error:
        warnings.warn(f"the task on line {task.line} counts as failed: {error}", stacklevel=1)
        return False


def label_scores(tasks: list[tuple[str, list[str | None]]]) -> dict[str, Any]:
    """From each task's label and those in its replies: each label's figures, and their plain (macro) means."""
    labels = sorted({wanted for wanted, _ in tasks})
    counts = np.zeros((3, len(labels), len(tasks)))  # right, said and wanted
    for index, (wanted, said) in enumerate(tasks):
        counts[0, labels.index(wanted), index] = said.count(wanted)
        counts[1, :, index] = [said.count(label) for label in labels]
        counts[2, labels.index(wanted), index] = len(said)
    figures = _figures(counts.sum(axis=2))
    result: dict[str, Any] = {name: float(values.mean()) for name, values in figures.items()}

    # A bootstrap over tasks. A label that a resample neither wants nor says has no part in its mean.
    weights = np.random.default_rng(0).multinomial(len(tasks), [1 / len(tasks)] * len(tasks), RESAMPLES)
    resampled = counts @ weights.T
    for name, values in _figures(resampled).items():
        means = values.mean(axis=0, where=resampled.any(axis=0))
        result[f"{name}_interval"] = np.quantile(means, [0.025, 0.975]).tolist()
    result["labels"] = {
        label: {name: float(values[index]) for name, values in figures.items()} for index, label in enumerate(labels)
    }
    return result


def _figures(counts: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    right, said, wanted = counts
    return {
        "precision": right / np.maximum(said, 1),
        "recall": right / np.maximum(wanted, 1),
        "f1": 2 * right / np.maximum(said + wanted, 1),
    }


def differences(models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The tasks on which the models' scores are not all the same."""
    scored = [model for model in models if "cases" in model]
    return [
        {key: cases[0][key] for key in ("line", "prompt", "match", "answer")}
        | {
            "models": [
                {"path": model["path"], "score": case["score"], "replies": case["replies"]}
                for model, case in zip(scored, cases, strict=True)
            ]
        }
        for cases in zip(*(model["cases"] for model in scored), strict=True)
        if len({case["score"] for case in cases}) > 1
    ]

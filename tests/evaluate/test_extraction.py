"""Tasks that carry a schema, and JSON that is scored field by field."""

import json

import pytest
from typer.testing import CliRunner

from webgguf import FormatError
from webgguf.cli import app
from webgguf.evaluate.matching import fields_in
from webgguf.evaluate.tasks import read_tasks

INVOICE = {"vendor": "Café", "total": 12, "items": [{"paid": True}]}


@pytest.mark.parametrize(
    ("reply", "wrong"),
    [
        ('```json\n{"more": 1, "items": [{"paid": true}], "total": 12.0, "vendor": " Caf\\u00e9"}\n```', []),
        ('{"vendor": "café", "total": "12", "items": [{"paid": 1}]}', ["vendor", "total", "items[].paid"]),
        ('{"vendor": "Café", "items": [{"paid": true}, {}]}', ["total", "items[]"]),
        ("Sure! The vendor is Café.", ["vendor", "total", "items[].paid"]),
    ],
)
def test_each_field_is_judged(reply, wrong):
    assert [field.path for field in fields_in(reply, json.dumps(INVOICE)) if not field.right] == wrong


def test_a_schema_is_enforced_and_failures_are_shown(tiny_llama, tmp_path):
    def run(*more):
        words = ["eval", tiny_llama, "--tasks", file, "--backend", "cpu", "--threads", 1, "--max-tokens", 200, *more]
        return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout

    schema = {"const": {"vendor": "A", "total": 12}}
    tasks = [
        {"prompt": "a", "json_schema": schema, "answer": {"vendor": "A", "total": 12}},
        {"prompt": "b", "json_schema": schema, "json": {"vendor": "A", "total": 13}},
        {"prompt": "c", "json": {"vendor": "A", "total": 12}},
    ]
    (file := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    (result,) = json.loads(run("--json"))["models"]
    assert (result["task_score"], result["field_score"]) == pytest.approx((1 / 3, 1 / 2))
    assert result["fields"] == pytest.approx({"vendor": 2 / 3, "total": 1 / 3})
    shown = run()
    assert all(text in shown for text in ("failed line 2: b", "total is 12, not 13", "which is not JSON"))
    assert "failed line 1" not in shown

    file.write_text(json.dumps(tasks[0] | {"json_schema": {"multipleOf": 2}}))
    with pytest.raises(FormatError, match=r"line 1: the json_schema cannot be used.*multipleOf"):
        read_tasks(file)


def test_a_field_named_json_beside_an_answer_is_passed_over(tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"prompt": "Who?", "contains": "Café", "json": INVOICE}))
    assert [(task.match, task.answer) for task in read_tasks(tmp_path / "tasks.jsonl")] == [("contains", "Café")]

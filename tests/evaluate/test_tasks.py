"""Task files, and how replies are judged."""

import csv
import io
import json
from contextlib import closing
from dataclasses import astuple

import pytest

from webgguf import FormatError
from webgguf.evaluate import matching
from webgguf.evaluate.intervals import wilson
from webgguf.evaluate.matching import Judge, UndecidedError
from webgguf.evaluate.scoring import label_scores
from webgguf.evaluate.tasks import read_tasks
from webgguf.evaluate.textfile import read_blocks

TASKS = [
    ('Say "héllo",\nthen; stop', "contains", "héllo"),
    ("2 + 2?", "exact", "4"),
    ("JSON\u2028please", "schema", '{"type": "object"}'),
]


def sheet(delimiter=",", header=("prompt", "match", "answer"), rows=TASKS):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return out.getvalue()


JSON_LINES = "\n".join(
    json.dumps(row, ensure_ascii=False)
    for row in (
        {"Prompt": TASKS[0][0], "contains": "héllo"},
        {"prompt": "2 + 2?", "answer": 4, "system": None},
        {"prompt": TASKS[2][0], "schema": {"type": "object"}},
    )
)
FORMS = {
    "commas": sheet(),
    "semicolons": sheet(";") + ";;\n;;\n\n",
    "tabs": sheet("\t", ("PROMPT ", " Match", "Answer")),
    "title": "My tasks,,\n,,\n" + sheet(),
    "sep": "sep=;\n" + sheet(";"),
    "spare column": sheet(",", ("prompt", "match", "answer", ""), [(*row, "") for row in TASKS]),
    "json lines": JSON_LINES + "\n\n",
}


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_tasks(tmp_path, form, encoding, newline):
    (path := tmp_path / "tasks.txt").write_text(FORMS[form], encoding, newline=newline)
    assert [astuple(task)[1:4] for task in read_tasks(path)] == TASKS
    assert "".join(read_blocks(path)) == FORMS[form]


TWO_LINES = 'prompt,match,answer\n"a\nb",exact,c\n'
GOOD = '{"prompt": "a", "answer": "b"}\n\n\n'


@pytest.mark.parametrize(
    "text, cause",
    [
        (TWO_LINES + "a, b,exact,c", "4 cells under 3 columns"),
        (TWO_LINES + '"a,exact,c\nd,exact,e\n', "a quote is left open"),
        (TWO_LINES + "a,exact", "no answer"),
        (TWO_LINES + ",exact,c", "no prompt"),
        (TWO_LINES + "a,fuzzy,c", "'fuzzy'"),
        (TWO_LINES + "a,regex,(", "regex is not valid"),
        (TWO_LINES + "a,schema,{", "schema is not valid"),
        (TWO_LINES + "café,exact,c", "not UTF-8"),
        (GOOD + '{"prompt": "a",', "not JSON"),
        (GOOD + "[1]", "not a JSON object"),
        (GOOD + '{"prompt": "a", "answer": ["b"]}', "must be text"),
        (GOOD + '{"prompt": "a", "exact": "b", "regex": "c"}', "exact and regex"),
        (GOOD + '{"prompt": "a", "schema": {"type": "text"}}', "schema is not valid"),
        (GOOD + '{"prompt": "a", "schema": {"items": {"$ref": "other.json"}}}', "nothing is fetched"),
    ],
)
def test_a_malformed_row_is_named_by_its_line(tmp_path, text, cause):
    (path := tmp_path / "tasks.csv").write_text(text, "cp1252")
    with pytest.raises(FormatError, match=rf"tasks\.csv, line 4: .*{cause}"):
        read_tasks(path)


@pytest.mark.parametrize(
    "data, cause", [(b"", "no tasks"), (b"PK\x03\x04", "save it as CSV"), (b"question,answer\na,b", "no header")]
)
def test_a_file_that_is_not_tasks(tmp_path, data, cause):
    (path := tmp_path / "tasks.csv").write_bytes(data)
    with pytest.raises(FormatError, match=cause):
        read_tasks(path)


def test_an_accent_is_the_same_however_it_was_typed(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("prompt,answer\na,cafe\u0301", "utf-8")
    assert read_tasks(path)[0].answer == "caf\xe9"


def test_a_field_that_is_not_used_is_named(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("prompt,kind,answer\na,regex,b")
    with pytest.warns(UserWarning, match="'kind'"):
        read_tasks(path)


def test_each_kind_of_answer_and_patterns_that_never_end(monkeypatch):
    numbers = json.dumps({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}})
    with closing(Judge(["safe", "not safe", "是"])) as judge:
        for match, answer, right, wrong in [
            ("exact", "4", ["4"], ["44", "4."]),
            ("contains", "Paris", ["In Paris."], ["paris"]),
            ("regex", r"\b\d{4}$", ["in 1969"], ["in 19690"]),
            ("schema", numbers, ["[1]", "```json\n[2.5]\n```"], ['["1"]', "[1", "[NaN]"]),
            ("label", "Safe", ["It is SAFE."], ["unsafe", "not safe", ""]),
            ("label", "是", ["答案是的"], ["否"]),
        ]:
            assert [reply for reply in right + wrong if judge.passes(match, answer, reply)] == right
        with pytest.raises(UndecidedError, match="cannot be applied"):
            judge.passes("schema", '{"$ref": "#"}', "1")
        for match, answer in ("schema", '{"pattern": "(a+)+$"}'), ("regex", "(a+)+$"):
            with monkeypatch.context() as patch, pytest.raises(UndecidedError, match="took more than"):
                patch.setattr(matching, "PATTERN_SECONDS", 0.1)
                judge.passes(match, answer, f'"{"a" * 60}!"')


def test_precision_recall_and_f1():
    wanted, said = ["cat", "dog", "pig", "cat", "dog", "pig"], ["cat", "pig", "dog", "cat", "cat", "dog"]
    scores = label_scores([(label, [reply]) for label, reply in zip(wanted, said, strict=True)])
    assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx([2 / 9, 1 / 3, 4 / 15])
    assert scores["labels"]["cat"] == pytest.approx({"precision": 2 / 3, "recall": 1, "f1": 0.8})
    more = label_scores([(label, [reply]) for label, reply in zip(wanted * 50, said * 50, strict=True)])
    assert scores["f1_interval"][0] < more["f1_interval"][0] < 4 / 15 < more["f1_interval"][1]


def test_wilsons_interval_solves_the_score_test():
    for end in wilson(81 / 263, 263):
        assert abs(81 / 263 - end) / (end * (1 - end) / 263) ** 0.5 == pytest.approx(1.959964)

"""`bench` at several depths, and `compare` with its saved file and its exports."""

import csv
import io
import json
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import webgguf
from tests.support.variants import variant
from webgguf.api import runner
from webgguf.cli import app
from webgguf.convert.writer import convert
from webgguf.evaluate import comparison, table

SAVED = Path(__file__).with_name("comparison-v1.json")
QUICK = ["-p", "16", "-n", "4", "--runs", "2", "--threads", "1"]


def invoke(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def hear_interrupts():
    """A background job inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    full, folder = variant("llama").file, tmp_path_factory.mktemp("types")
    for name in "Q8_0", "Q4_0":
        convert(full.parent, folder / f"{name}.gguf", name)
    return [str(folder / "Q8_0.gguf"), str(folder / "Q4_0.gguf"), str(full)]


def test_bench_at_several_depths(files):
    done = invoke("bench", files[0], *QUICK, "--depth", 20, "--depth", 0, "--backend", "cpu", "--json")
    report = json.loads(done.stdout)
    assert [each["depth"] for each in report["depths"]] == [20, 0]
    assert report["depths"][0].items() <= report.items()
    spread = report["first_token_spread_ms"]
    assert spread["min"] <= spread["median"] == report["first_token_ms"] <= spread["max"]
    assert report["versions"]["python"] == sys.version.split()[0]


def test_compare_plans_and_times_several_requests(files):
    done = invoke("compare", files[0], *QUICK, "--parallel", 3, "--backend", "cpu", "--windows", 1, "--json")
    document = json.loads(done.stdout)
    plan, bench = (document["models"][0][step] for step in ("plan", "bench"))
    assert (plan["parallel"], bench["parallel"], plan["device_bytes"]) == (3, 3, bench["device_bytes"])
    assert bench["request_decode_tps"]["min"] > 0
    assert bench["first_token_ms"] <= bench["first_token_p95_ms"] <= bench["first_token_spread_ms"]["max"]
    assert {"each tok/s", "p95 ms"} <= set(table.cells(document)[0])


@pytest.mark.parametrize("name", ["llama", "lfm2", "gemma3"])
def test_a_timed_prefill_finds_its_depth_cached(name, monkeypatch):
    cached = []
    with webgguf.load(variant(name).file, "cpu", 1024, threads=1) as model:
        generate = model._engine.generate

        async def watched(prompt, limit, sampling):
            async for step in generate(prompt, limit, sampling):
                if len(prompt) == 900:
                    cached.append(step.cached)
                yield step

        monkeypatch.setattr(model._engine, "generate", watched)
        runner.wait(model._engine.measure(800, 2, 100, 2))
    assert cached == [100] * 3


@pytest.mark.heavy
def test_an_interrupted_comparison_keeps_its_results_and_carries_on(files, tmp_path):
    saved = tmp_path / "saved.json"
    flags = [*files[:2], "--reference", files[2], *QUICK, "--backend", "cpu", "--windows", "1", "--json", "-o", saved]
    command = [sys.executable, "-m", "webgguf", "compare", *flags, "--max-kl", "0.01"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts
    ) as process:
        assert "Q4_0.gguf: plan\n" in process.stderr
        assert json.loads(saved.read_text())["models"][0]["eval"]  # as a kill would leave it
        process.send_signal(signal.SIGINT)
        partial = json.loads(process.communicate()[0])
    assert process.returncode == 130
    assert partial == json.loads(saved.read_text())
    assert (partial["complete"], partial["models"][1]["misses"]) == (False, ["not finished"])

    whole = json.loads(invoke("compare", *flags, "--from", saved).stdout)
    assert whole["models"][0] == partial["models"][0]
    assert (whole["complete"], whole["chosen"], whole["models"][1]["misses"]) == (True, files[0], ["misses KL"])
    assert whole["models"][1]["bench"]["device_bytes"] == whole["models"][1]["plan"]["device_bytes"]
    assert json.loads(invoke("compare", "--from", saved, "--max-kl", 5, "--json").stdout)["chosen"] == files[1]
    with pytest.raises(webgguf.Error, match="other settings: window"):
        invoke("compare", *flags, "--from", saved, "--window", 64)


def test_a_model_that_fails_leaves_the_others(files, tmp_path, monkeypatch):
    def failing(command, path, flags):
        raise webgguf.Error(f"no room for {path.name}")

    monkeypatch.setattr(comparison, "_run", failing)
    with pytest.raises(webgguf.Error, match=r"no room for Q8_0.*no room for Q4_0"):
        invoke("compare", *files[:2], "-o", tmp_path / "out.md")
    assert (tmp_path / "out.md").read_text().count("| failed |") == 2


@pytest.mark.parametrize(
    "limits, chosen",
    [
        (["--min-top1", 0], "Q4_K_M.gguf"),
        (["--max-kl", 0.005, "--min-decode", 1, "--max-first-token", 1e6, "--max-memory", "1GiB"], "Q8_0.gguf"),
        (["--max-memory", "10MiB"], None),
    ],
)
def test_a_saved_comparison_of_version_1(limits, chosen):
    marked = [line for line in invoke("compare", "--from", SAVED, *limits).stdout.splitlines() if "* smallest" in line]
    assert [line.split()[0] for line in marked] == [chosen] * bool(chosen)


@pytest.mark.parametrize("change, cause", [({"version": 2}, "version 2"), ({"models": [{}]}, "damaged")])
def test_a_saved_comparison_that_cannot_be_read(tmp_path, change, cause):
    (path := tmp_path / "saved.json").write_text(json.dumps(json.loads(SAVED.read_text()) | change))
    with pytest.raises(webgguf.Error, match=cause):
        invoke("compare", "--from", path)


def test_bad_usage_is_found_before_any_work(files):
    for flags, cause in (["--max-kl", 1], "needs --reference"), (["-o", "out.pdf"], ".html"):
        done = invoke("compare", files[0], *flags)
        assert done.exit_code == 2 and cause in done.stderr
    with pytest.raises(webgguf.Error, match="would be overwritten"):
        invoke("compare", files[0], "--tasks", "tasks.csv", "-o", "tasks.csv")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    "limits, choice",
    [
        (["--max-kl", 0.00001, "--min-top1", 0.9995], "No file has KL at most 0.00001, top-1 at least 99.95%."),
        (["--min-decode", 0.25], "Q4_K_M.gguf is the smallest file with decode tok/s at least 0.25."),
        (["--max-memory", "2GiB"], "Q4_K_M.gguf is the smallest file with peak MiB at most 2,048."),
    ],
)
def test_the_page_opens_with_the_choice_and_the_thresholds_as_given(tmp_path, limits, choice):
    assert choice in invoke("compare", "--from", SAVED, *limits, "-o", tmp_path / "out.html").stdout
    texts = [text for text in map(str.strip, Page((tmp_path / "out.html").read_text()).texts) if text]
    assert texts[texts.index("Models compared") + 1 :][:3] == [choice, "model", "verdict"]
    assert any(text.startswith("how far the model's predictions are from") for text in texts)
    assert any("chosen file is green" in text for text in texts) == (not choice.startswith("No"))


def test_a_small_figure_is_not_shown_as_zero():
    assert list(map(table.COLUMNS["kl"].show, (0, 0.00002, 0.002))) == ["0.0000", "2e-05", "0.0020"]


def test_names_and_replies_stay_text_in_every_export(tmp_path):
    odd = "=1+1;@x | <script>x</script> ![a](b) *c* _d_ `e` &amp; \\"
    document = json.loads(SAVED.read_text())
    first = document["models"][0]
    first["path"] = odd
    first["eval"]["cases"][0] |= {"prompt": odd, "replies": [f"{odd}\n# f"], "score": 0.5}
    (saved := tmp_path / "saved.json").write_text(json.dumps(document))
    outputs = [tmp_path / f"out.{kind}" for kind in ("html", "md", "csv")]
    invoke("compare", "--from", saved, "--min-top1", 0, *(f"--output={path}" for path in outputs))
    html, markdown, sheet = (path.read_text("utf-8-sig") for path in outputs)

    page, rendered = Page(html), Page(MarkdownIt().enable("table").render(markdown))
    assert "rect" in page.tags and not page.tags & {"script", "img", "link", "a"}
    assert rendered.tags == {"table", "thead", "tbody", "tr", "th", "td", "p", "h2"}
    assert odd in page.texts and odd in rendered.texts and f"{odd} # f" in rendered.texts
    row = next(csv.DictReader(io.StringIO(sheet)))
    assert row["model"] == "'" + odd.replace(";@", ";'@")
    assert (float(row["kl"]), row["chosen"]) == (first["eval"]["kl"], "True")


def test_a_file_that_is_cut_short_leaves_the_others(files, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(Path(files[0]).read_bytes()[:-100])
    outputs = [word for suffix in ("json", "md", "csv", "html") for word in ("-o", tmp_path / f"out.{suffix}")]
    with pytest.raises(webgguf.Error, match=r"cut\.gguf is cut short"):
        invoke("compare", cut, files[0], *QUICK, "--backend", "cpu", "--windows", 1, *outputs)
    misses = {model["path"]: model["misses"] for model in comparison.read_saved(tmp_path / "out.json")["models"]}
    assert misses == {files[0]: [], str(cut): ["failed"]}

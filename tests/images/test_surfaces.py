"""Images through Python, the command and the server, and where their projector comes from."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

import webgguf
from tests.server.test_serve import ask, client_of, serving
from tests.sources.conftest import server  # noqa: F401
from tests.support.edit_gguf import edited
from tests.support.pictures import asking, saved, shapes
from tests.support.towers import tower_files
from webgguf.api.vision import READING
from webgguf.cli import app
from webgguf.engine.tower import Tower
from webgguf.progress import no_progress
from webgguf.sources.fetch import resolve
from webgguf.sources.listing import projector_among
from webgguf.sources.projector import find_projector

FOX, OWL = saved(shapes(90, 60)), saved(shapes(90, 60, seed=1))
GREEDY = {"temperature": 0, "max_tokens": 6}
FOLLOW_UP = [{"role": "assistant", "content": "A fox."}, {"role": "user", "content": "Why?"}]


@pytest.fixture(scope="module")
def files():
    return tower_files("idefics3")


@pytest.fixture(scope="module")
def expected(files):
    """test_towers.py holds this path to transformers."""
    with webgguf.load(files.model, "cpu", mmproj=files.mmproj) as model:
        fox, owl = (tokens(model, [asking("What?", picture)]) for picture in (FOX, OWL))
    assert fox != owl
    return {FOX: fox, OWL: owl}


@pytest.fixture
def encoded(monkeypatch):
    """The file of each picture that a tower is given."""
    pictures, encode = [], Tower.encode
    monkeypatch.setattr(Tower, "encode", lambda *args: pictures.append(args[1].data) or encode(*args))
    return pictures


def tokens(model, messages):
    return [token for piece in model.chat(messages, **GREEDY) for token in piece.tokens]


def usage(model, messages, **options):
    return list(model.chat(messages, **GREEDY, **options))[-1].usage


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words)])
    assert result.exit_code == 0, result.output or result.exception
    return result.stdout


def as_openai(url):
    return [
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}],
        }
    ]


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def test_a_picture_is_encoded_once_and_shares_no_prefix_with_another(files, expected, encoded):
    with webgguf.load(files.model, "cpu") as model:
        heard = []
        first = usage(model, [asking("What?", FOX)], on_progress=lambda *report: heard.append(report))
        assert usage(model, [asking("What?", FOX), *FOLLOW_UP]).cached_tokens >= first.prompt_tokens - 1
        assert usage(model, [asking("What?", OWL)]).cached_tokens < 10  # the text before its first row
        assert [tokens(model, [asking("What?", each)]) for each in (FOX, OWL)] == [*expected.values()]
    assert encoded == [FOX, OWL]
    done = [done / total for stage, done, total in heard if stage == READING]
    assert done == sorted(done)
    assert (done[0], len(done), done[-1]) == (0, 8, 1)  # six squares and the whole


def test_a_saved_prompt_needs_no_tower(files, expected, encoded, tmp_path):
    messages = [{"role": "system", "content": "Be brief. " * 40}, asking("What?", FOX)]
    answers = []
    for _ in range(2):
        with webgguf.load(files.model, "cpu", prompt_cache=tmp_path) as model:
            answers.append(tokens(model, messages))
    assert (answers[0], encoded) == (answers[1], [FOX])


def test_answers_at_once_and_after_one_that_was_dropped(files, expected):
    def interrupt(stage, done, total):
        if stage == READING and done:
            raise InterruptedError

    with webgguf.load(files.model, "cpu", parallel=2) as model, ThreadPoolExecutor() as pool:
        with pytest.raises(InterruptedError):
            usage(model, [asking("What?", FOX)], on_progress=interrupt)
        found = pool.map(lambda picture: tokens(model, [asking("What?", picture)]), expected)
        assert [*found] == [*expected.values()]


def test_max_image_tokens_trades_detail(files):
    lengths = []
    for most in None, 20, 4:
        with webgguf.load(files.model, "cpu", max_image_tokens=most) as model:
            image = webgguf.api.runner.wait(model._read_images([asking("", FOX)]))[0]["content"][0]
            lengths.append(sum(map(len, image.tiles.values())))
    assert lengths == [28, 20, 4]


def test_a_users_text_cannot_stand_for_an_image(files):
    with webgguf.load(files.model, "cpu") as model:
        plain, typed = (usage(model, [asking(text, FOX)]).prompt_tokens for text in ("", "<image>"))
        assert typed - plain == len(model.tokenizer.encode("<image>")) > 1


def test_run_and_plan(files, expected, tmp_path):
    (tmp_path / "fox.png").write_bytes(FOX)
    flags = "--backend", "cpu", "--json"
    answer = command("run", files.model, "What?", "--image", tmp_path / "fox.png", "--temperature", 0, "-n", 6, *flags)
    assert json.loads(answer)["tokens"] == expected[FOX]

    alone = shutil.copy(files.model, tmp_path)
    with_tower, without = (json.loads(command("plan", model, *flags)) for model in (files.model, alone))
    assert with_tower["tower_bytes"] > files.mmproj.stat().st_size > without["tower_bytes"] == 0
    assert with_tower["total_bytes"] == without["total_bytes"] + with_tower["tower_bytes"]


def test_the_server_takes_data_urls_and_nothing_else(files, server, tmp_path):  # noqa: F811
    server.files["/fox.png"] = FOX
    (tmp_path / "fox.png").write_bytes(FOX)
    with webgguf.load(files.model, "cpu") as model, serving(model) as origin:
        reply = client_of(origin).chat.completions.create(model="any", messages=as_openai(data_url(FOX)), **GREEDY)
        pieces = list(model.chat([asking("What?", FOX)], **GREEDY))
        assert reply.choices[0].message.content == "".join(piece.text for piece in pieces)
        for url in f"{server.url}/fox.png", str(tmp_path / "fox.png"), (tmp_path / "fox.png").as_uri():
            status, refusal = ask(origin, {"messages": as_openai(url)})
            assert (status, "must be a data: URL" in refusal["error"]["message"]) == (400, True)
        status, refusal = ask(origin, {"messages": as_openai(data_url(FOX[:-99]))})
        assert (status, "the image in messages[0] is damaged" in refusal["error"]["message"]) == (400, True)
    assert not server.gets


def test_the_other_apis_take_images_too(files):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(FOX).decode()}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "What?"}]
    parts = [{"type": "input_image", "image_url": data_url(OWL)}, {"type": "input_text", "text": "What?"}]
    with webgguf.load(files.model, "cpu") as model, serving(model) as origin:
        message = ask(origin, {"messages": [{"role": "user", "content": blocks}], **GREEDY}, "/v1/messages")[1]
        fox, owl = (model.ask([asking("What?", picture)], **GREEDY).text for picture in (FOX, OWL))
        assert message["content"][0]["text"] == fox != owl
        turns = [{"role": "user", "content": parts}]
        response = client_of(origin).responses.create(model="any", input=turns, temperature=0, max_output_tokens=6)
        assert response.output_text == owl


def test_a_text_only_model_says_so(tiny_llama, files, tmp_path):
    for file in tiny_llama, shutil.copy(files.model, tmp_path):
        with webgguf.load(file, "cpu") as model, serving(model) as origin:
            with pytest.raises(webgguf.Error, match="this model does not take images"):
                usage(model, [asking("What?", FOX)])
            status, refusal = ask(origin, {"messages": as_openai(data_url(FOX))})
            assert (status, "this model does not take images" in refusal["error"]["message"]) == (400, True)


def test_a_wrong_projector_is_refused_by_name(files, tmp_path):
    other = edited(files.mmproj, tmp_path / "other.gguf", {"clip.projector_type": "pixtral"})
    causes = {
        other: "has the projector 'pixtral'",
        tower_files("gemma3").mmproj: "mmproj-tiny-gemma3-F32.gguf is the projector of another model",
        files.model: "is a llama model, and no mmproj file",
        tmp_path / "missing.gguf": "no such file",
    }
    for mmproj, cause in causes.items():
        with pytest.raises(webgguf.Error, match=cause):
            webgguf.load(files.model, "cpu", mmproj=mmproj)


@pytest.mark.parametrize("source", ["owner/seeing", "owner/seeing:F32", "{url}/owner/seeing/blob/main/seeing-F32.gguf"])
def test_a_repos_projector_is_fetched_at_the_first_image(files, expected, server, source):  # noqa: F811
    published = {"seeing-F32.gguf": files.model.read_bytes(), "mmproj-F16.gguf": files.mmproj.read_bytes()}
    server.publish("owner/seeing", published)
    with webgguf.load(source.format(url=server.url), "cpu") as model:
        tokens(model, FOLLOW_UP[1:])
        assert not any("mmproj" in path for path, _ in server.gets)
        assert tokens(model, [asking("What?", FOX)]) == expected[FOX]
    server.stop()
    with webgguf.load(source.format(url=server.url), "cpu") as model:
        assert tokens(model, [asking("What?", FOX)]) == expected[FOX]


def test_a_checkpoint_is_converted_with_its_tower(files, expected, server, tmp_path):  # noqa: F811
    folder = shutil.copytree(files.model.parent, tmp_path / "seeing", ignore=shutil.ignore_patterns("*.gguf"))
    server.publish("owner/checkpoint", {file.name: file.read_bytes() for file in folder.iterdir()})
    command("convert", folder, "-o", "m.gguf", "--mmproj", "mmproj-m.gguf", "--type", "F32")
    for source in "m.gguf", f"{folder}:F32", "owner/checkpoint:F32":
        with webgguf.load(source, "cpu") as model:
            assert tokens(model, [asking("What?", FOX)]) == expected[FOX]


@pytest.mark.parametrize(
    ("model", "others", "one_family", "found"),
    [
        ("gemma-3-4b-it-Q4_K_M", "mmproj-BF16 mmproj-F16 mmproj-F32", True, "mmproj-F16"),
        ("gemma-3-4b-it-Q4_K_M", "mmproj-model-f16", False, "mmproj-model-f16"),
        ("google_gemma-3-4b-it-Q8_0", "mmproj-google_gemma-3-4b-it-bf16", False, "mmproj-google_gemma-3-4b-it-bf16"),
        ("SmolVLM-256M-Q8_0", "mmproj-SmolVLM-256M-f16 mmproj-SmolVLM-256M-Q8_0", True, "mmproj-SmolVLM-256M-Q8_0"),
        ("LFM2-VL-450M.Q8_0", "LFM2-VL-450M.mmproj-f16 LFM2-VL-3B.mmproj-f16", False, "LFM2-VL-450M.mmproj-f16"),
        ("gemma-3-12b-it-Q8_0", "mmproj-gemma-3-4b-it-f16", False, None),
        ("Qwen3.5-4B-Q8_0", "", True, None),
    ],
)
def test_the_projector_that_goes_with_a_model(model, others, one_family, found):
    listing = [f"{name}.gguf" for name in (model, *others.split())]
    assert projector_among(listing, listing[0], one_family) == (found and f"{found}.gguf")


def test_each_type_that_a_checkpoint_is_converted_to_gets_a_projector_of_that_type(files, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path))
    for kind in "Q8_0", "F16":
        named = f"{files.model.parent}:{kind}"
        assert find_projector(named, resolve(named), None, no_progress).name.endswith(f"-{kind}.gguf")

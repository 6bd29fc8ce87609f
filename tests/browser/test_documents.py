"""Files that are attached to a chat: how they are read, kept and searched."""

import base64
import json
import random
import re
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import webgguf
from tests.browser.driving import (
    NO_WORKER,
    RECORD_CHATS,
    REFUSE_WRITES,
    WAIT_UNTIL_KEPT,
    answers,
    attach,
    box,
    button,
    contents,
    converse,
    delete,
    exported,
    hand_over,
    import_chats,
    last_request,
    linear_export,
    questions,
    send,
    stored,
    titles,
    wait_until_idle,
)
from tests.browser.loopback import serving
from tests.browser.nginx import debian_nginx
from tests.support.encoders import encoder_variant
from tests.support.pdfs import SCAN, draw_pdf
from tests.support.scripted import scripted_gguf
from webgguf.browser.export import export_site
from webgguf.cli import sites
from webgguf.errors import UnsupportedError

FIXTURES = Path(__file__).with_name("fixtures")
DEFAULT_ENCODER = "ggml-org/bge-small-en-v1.5-Q8_0-GGUF/resolve/main/bge-small-en-v1.5-q8_0.gguf"
NOTE = "# Café 🦙\n\nThe key is <b>under</b> the mat.\nSecond line."
WORDS = "heron river bank fish waits stands rises under over slowly stone reed water morning the a"
JAPANESE = "鍵は玄関の下にあります。"
# Records the passages that go to the encoder. Past `sessionStorage.allowed` calls, it never gets them.
RECORD_EMBEDDING = """
window.embedded = [];
const postToWorker = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (request, ...more) {
  const { kind, texts } = request.method === "embed" ? JSON.parse(request.json) : {};
  if (kind === "document" && embedded.push(texts) > Number(sessionStorage.allowed ?? Infinity)) return;
  postToWorker.call(this, request, ...more);
};
"""


def prose(seed, sentences):
    chance = random.Random(seed)
    words = WORDS.split()
    return " ".join(
        " ".join(chance.choices(words, k=chance.randint(4, 9))).capitalize() + "." for _ in range(sentences)
    )


BOOK = [textwrap.fill(prose(page, 4), 80) for page in range(40)]  # a passage a page


def chips(page):
    return page.locator("#attachments span")


def given(page):
    """The last answer's passages, each with its place."""
    wait_until_idle(page)
    figures = page.locator(".assistant").last.locator("figure")
    return figures.evaluate_all("(all) => all.map((figure) => [...figure.children].map((part) => part.textContent))")


def pages_by_name(page):
    return {file["name"]: file["pages"] for file in stored(page, "attachments")}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_gguf(tmp_path_factory.mktemp("model") / "hello.gguf", ["Hello", " there"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return Path(shutil.copy(encoder_variant("bert-dense").file, tmp_path_factory.mktemp("encoder") / "finder #1.gguf"))


@pytest.fixture
def recorded(page):
    page.context.add_init_script(RECORD_CHATS + RECORD_EMBEDDING)
    return page


@pytest.fixture
def waiting(page, model, tmp_path):
    """The page, with a model that is for ever loading."""
    page.context.add_init_script(NO_WORKER)
    with serving(model, tmp_path) as site:
        page.goto(site.origin)
        yield page


def test_text_reads_the_same_however_it_was_saved(waiting):
    saved = {
        "clean.md": NOTE.encode(),
        "bom.txt": NOTE.encode("utf-8-sig"),
        "crlf.txt": f"{NOTE}\n".replace("\n", "\r\n").encode(),
        "cr": NOTE.replace("\n", "\r").encode(),
    }
    attach(waiting, saved)
    expect(chips(waiting)).to_have_text(list(saved))
    assert pages_by_name(waiting) == {name: [NOTE] for name in saved}

    attach(waiting, {"clean.md": NOTE.encode()} | {f"{number}.txt": b"x" for number in range(17)})
    expect(waiting.get_by_role("alert")).to_have_text("16.txt was not attached: a chat's limit is 20 files.")
    expect(chips(waiting)).to_have_count(20)


def test_each_bad_file_is_named_and_the_good_ones_are_read(page, tmp_path):
    page.set_content("<h1>Café office</h1><p style='break-before: page'>Second page")
    good = {
        "printed.pdf": (page.pdf(), ["Café office", "Second page"]),
        "japanese.pdf": (draw_pdf([JAPANESE]), [JAPANESE]),
        "no printing.pdf": (draw_pdf(["Open to all"], password=""), ["Open to all"]),
        "download": (draw_pdf(["One\nTwo", SCAN, "Three"]), ["One\nTwo", "", "Three"]),
    }
    not_utf_8 = "it is neither a PDF nor UTF-8 text. If it is text, save it as UTF-8"
    bad = {
        "scan.pdf": (draw_pdf([SCAN, SCAN]), "its pages have no text, as when they are scanned"),
        "locked.pdf": (draw_pdf(["Secret"], password="sesame"), "it is locked with a password"),
        "cut.pdf": (page.pdf()[:-2000], "it is damaged"),
        "rotten.pdf": (
            re.sub(rb"(?s)(?<= stream\n).*?(?=\nendstream)", lambda data: bytes(len(data[0])), page.pdf()),
            "it is damaged",
        ),
        "page.pdf": (b"<html>Please sign in</html>", "it is damaged, or is not a PDF"),
        "long.pdf": (draw_pdf(["a"] * 2001), "it has 2,001 pages, over the limit of 2,000"),
        "empty.pdf": (b"", "it is empty"),
        "blank.txt": ("\r\n \n".encode("utf-8-sig"), "it is empty"),
        "photo.docx": (page.screenshot(), not_utf_8),
        "zeros.txt": (bytes(100), not_utf_8),
        **{f"{coding}.txt": ("Café".encode(coding), not_utf_8) for coding in ("cp1252", "utf-16", "utf-16-le")},
        "long.txt": (b"a" * 2_000_001, "its text is longer than the limit of 2,000,000 characters"),
    }
    with (huge := tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(60_000_000)
    with serving(None, tmp_path) as site:
        page.goto(site.origin)
        button(page, "Close").click()
        attach(page, {"first.txt": b"x"})
        expect(chips(page)).to_have_count(1)
        assert not page.evaluate("performance.getEntriesByType('resource').some(({ name }) => /pdf/.test(name))")
        attach(page, {name: data for name, (data, _) in (bad | good).items()})
        expect(page.get_by_role("alert")).to_be_visible()
        said = page.get_by_role("alert").inner_text().split("\n\n")
        for line, (name, (_, cause)) in zip(said, bad.items(), strict=True):
            assert line.startswith(f"{name} was not attached: {cause}")
        assert pages_by_name(page) == {"first.txt": ["x"]} | {name: pages for name, (_, pages) in good.items()}
        expect(page.locator("#note")).to_contain_text("download has no text on 1 of its 3 pages")
        page.set_input_files("#attach-file", huge)
        expect(page.get_by_role("alert")).to_contain_text("it is 60 MB, over the limit of 50 MB")


def test_what_fits_goes_in_whole_and_outlasts_old_turns(recorded, model, tmp_path):
    page = recorded
    with serving(model, tmp_path, context=400) as site:
        page.goto(site.origin)
        attach(page, {"<i>note.md": NOTE.encode(), "a.pdf": draw_pdf(["One", "Two"])})
        converse(page, "Where?", "Why?")  # sent while the PDF is being read
        first, *rest = contents(last_request(page))
        assert f"[<i>note.md]\n{NOTE}\n\n[a.pdf, page 1]\nOne\n\n[a.pdf, page 2]\nTwo\n" in first
        assert (first.split()[-1], rest) == ("Where?", ["Hello there", "Why?"])
        expect(page.locator(".sources").last).to_have_text("Given the whole of <i>note.md, a.pdf")
        expect(titles(page)).to_have_text(["Where?"])

        converse(page, "And then? " * 5)
        expect(page.locator(".notice").last).to_contain_text("left out")
        assert NOTE in contents(last_request(page))[-1]
        for name in "<i>note.md", "a.pdf":
            button(page, f"Remove {name}").click()
        expect(chips(page)).to_have_count(0)
        converse(page, "Bare")
        assert "files" not in str(contents(last_request(page)))


def test_a_drop_or_a_paste_goes_where_its_kind_belongs(chat, tmp_path):
    assert hand_over(chat, "paste", {"pasted.txt": b"GGUF is a format"}, text="pasted.txt")
    assert not hand_over(chat, "paste", {"image.png": b"\x89PNG"}, text="A cell", kind="image/png")
    other = scripted_gguf(tmp_path / "other.gguf", ["Other"]).read_bytes()
    export = json.dumps(linear_export({"id": ["Imported", "Yes"]}), indent=2).encode()
    assert hand_over(chat, "drop", {"dropped.json": b'{"version": 2}', "sha256-abc": other, "chats.json": export})
    expect(chips(chat)).to_have_text(["pasted.txt", "dropped.json"])
    expect(titles(chat)).to_have_text(["Untitled", "Imported"])
    expect(button(chat, "sha256-abc")).to_be_visible()
    converse(chat, "Hi")
    expect(answers(chat)).to_have_text("Other")


def test_files_follow_their_chat_through_tabs_undo_and_exports(waiting):
    box(waiting).fill("A draft")
    attach(waiting, {"note.md": NOTE.encode()})
    expect(chips(waiting)).to_have_text(["note.md"])
    second = waiting.context.new_page()
    second.goto(waiting.url)
    expect(box(second)).to_be_enabled()
    expect(box(second)).to_have_value("")
    button(second, "Untitled").click()
    attach(second, {"more.txt": b"More"})
    expect(chips(waiting)).to_have_text(["note.md", "more.txt"])
    waiting.reload()
    expect(box(waiting)).to_have_value("A draft")
    button(waiting, "Remove note.md").click()
    expect(chips(second)).to_have_text(["more.txt"])
    button(waiting, "Undo").click()
    expect(chips(second)).to_have_text(["note.md", "more.txt"])
    delete(waiting, "Untitled")
    expect(chips(second)).to_have_count(0)
    assert stored(waiting, "attachments") == []

    export = json.loads((FIXTURES / "chats-v2-files.json").read_text())
    for _ in range(2):
        import_chats(waiting, export)
        expect(waiting.locator("#note")).to_contain_text("Imported")
        button(waiting, "OK").click()
    delete(waiting, "With a file")
    expect(titles(waiting)).to_have_count(0)
    assert stored(waiting, "attachments") == stored(waiting, "passages") == []
    button(waiting, "Undo").click()
    button(second, "With a file").click()
    expect(chips(second)).to_have_text(["keys.pdf"])
    assert given(second) == [["keys.pdf, page 2", "<img src=x> **under** the mat"]]
    assert exported(second) == export

    export["chats"][0]["attachments"][0]["pages"] = "text"
    import_chats(waiting, export)
    expect(waiting.get_by_role("alert")).to_contain_text("is not an export")
    second.evaluate(f"() => {{ {REFUSE_WRITES}; sessionStorage.full = true; }}")
    attach(second, {"late.txt": b"Late"})
    expect(second.get_by_role("alert")).to_have_text("late.txt was not attached: the browser's storage is full.")


def test_the_encoder_waits_for_consent_and_a_refusal_or_a_failure_loses_nothing(recorded, model, encoder, tmp_path):
    page, requested = recorded, []
    page.context.on("request", lambda request: requested.append(request.url))
    with serving(model, tmp_path, hub="/files", context=1024) as site:
        page.goto(site.origin)
        attach(page, {"book.pdf": draw_pdf(BOOK[:8])})
        send(page, BOOK[5])
        expect(page.locator("#searching")).to_contain_text("bge-small-en-v1.5-q8_0 (37 MB), from 127.0.0.1")
        button(page, "Not now").click()
        expect(page.locator(".notice")).to_contain_text("Not answered")
        button(page, "Regenerate").click()
        expect(button(page, "Download")).to_be_visible()
        button(page, "Stop").click()
        expect(page.locator("#searching")).to_be_hidden()
        assert not [url for url in requested if "bge" in url]

        button(page, "Regenerate").click()
        button(page, "Download").click()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("the encoder bge-small.* HTTP 404"))
        (tmp_path / DEFAULT_ENCODER).parent.mkdir(parents=True)
        shutil.copy(encoder, tmp_path / DEFAULT_ENCODER)
        button(page, "Regenerate").click()
        button(page, "Download").click()
        expect(answers(page)).to_have_text("Hello there")
        expect(questions(page)).to_have_text([BOOK[5]])
        passages = given(page)
        assert passages[0] == ["book.pdf, page 6", BOOK[5]]
        assert 1 < len(passages) < 5, "the context has no room for all five"
        assert re.findall(r"\[(book.*)]\n([^[]*)\n\n", contents(last_request(page))[0]) == list(map(tuple, passages))

        # An encoder is no chat model.
        button(page, "hello").click()
        page.get_by_label("URL or Hub name").fill(f"{site.origin}/files/{DEFAULT_ENCODER}")
        button(page, "Look up").click()
        expect(page.locator("#verdict")).to_contain_text("is an encoder, a model for searching text, so it cannot")
        expect(page.locator("#download")).to_be_hidden()
        page.set_input_files("#model-file", encoder)
        expect(page.get_by_role("alert")).to_contain_text("finder #1.gguf is an encoder")
        converse(page, "Still there?")

        button(page, "Settings").click()
        page.get_by_label("Context", exact=True).fill("128")
        button(page, "Apply").click()
        send(page, "No room?")
        expect(page.get_by_role("alert")).to_contain_text("the context has no room for a passage")


@pytest.mark.heavy
def test_embedding_resumes_and_vectors_belong_to_their_encoder(recorded, model, encoder, tmp_path):
    page, served = recorded, Path(shutil.copy(encoder, tmp_path / "served.gguf"))
    with serving(model, tmp_path, encoder=served, context=2048) as site:
        page.goto(site.origin)
        attach(page, {"book.pdf": draw_pdf(BOOK)})
        page.evaluate("sessionStorage.allowed = 1")
        send(page, BOOK[33])
        button(page, "Download").click()
        expect(page.locator("#searching")).to_contain_text("Embedding book.pdf: 16 of 40 passages")
        button(page, "Stop").click()
        expect(page.locator(".notice")).to_have_text("Stopped.")
        page.evaluate("sessionStorage.allowed = 3")
        button(page, "Regenerate").click()
        expect(page.locator("#searching")).to_contain_text("32 of 40")
        page.evaluate("delete sessionStorage.allowed")
        page.reload()
        button(page, "Regenerate").click()
        expect(answers(page)).to_have_count(1)
        assert given(page)[0] == ["book.pdf, page 34", BOOK[33]]
        assert page.evaluate("embedded") == [BOOK[32:]]
        export = exported(page)

        shutil.copy(encoder_variant("xlm-roberta-cls").file, served)
        page.reload()
        converse(page, BOOK[7])
        assert given(page)[0] == ["book.pdf, page 8", BOOK[7]]
        assert page.evaluate("embedded.flat()") == BOOK

    # Another site has the first encoder, under another name.
    with serving(model, tmp_path, encoder=encoder, context=2048) as site:
        page.goto(site.origin)
        expect(box(page)).to_be_enabled()
        import_chats(page, export)
        titles(page).click()
        send(page, BOOK[2])
        button(page, "Download").click()
        expect(answers(page)).to_have_count(2)
        assert given(page)[0] == ["book.pdf, page 3", BOOK[2]]
        assert page.evaluate("embedded") == []


@pytest.mark.heavy
def test_passages_cover_any_text_and_none_is_cut_short(recorded, model, encoder, tmp_path):
    page, chance = recorded, random.Random(0)
    pieces = [prose(1, 30), JAPANESE * 40, "🦙" * 400, "x" * 1500, " " * 900, "\n\n", "1.5, 27; " * 150, "é\n" * 300]
    text = "".join(piece[: chance.randint(1, len(piece))] for piece in chance.choices(pieces, k=40)).strip()
    with serving(model, tmp_path, encoder=encoder) as site:
        page.goto(site.origin)
        attach(page, {"mixed.txt": text.encode()})
        send(page, "What?")
        button(page, "Download").click()
        expect(answers(page)).to_have_count(1)
        passages = exported(page)["chats"][0]["attachments"][0]["passages"]
    units = text.encode("utf-16-le")
    texts = [units[2 * each["start"] : 2 * each["end"]].decode("utf-16-le") for each in passages]
    unread = np.frombuffer(units, np.uint16).copy()
    for each in passages:
        unread[each["start"] : each["end"]] = ord(" ")
    assert unread.tobytes().decode("utf-16-le").isspace()
    assert max(len(each.encode()) for each in texts) <= 720
    assert len(text) < sum(map(len, texts)) < 1.6 * len(text)
    vectors = [np.frombuffer(base64.b64decode(each["vector"]), "<f4") for each in passages]
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
        expected = pool.submit(lambda: webgguf.load(encoder, "numpy").embed(texts)).result()
    np.testing.assert_allclose(vectors, expected, atol=1e-3)


@pytest.mark.heavy
def test_a_site_on_debians_nginx_reads_and_searches_offline(recorded, model, encoder, tmp_path):
    page, folder = recorded, tmp_path / "host"
    sites.export(folder / "some/path", str(model), context=1024, encoder=str(encoder))
    with debian_nginx(folder, tmp_path) as origin:
        page.goto(f"{origin}/some/path/", wait_until="commit")
        expect(box(page)).to_be_enabled()
        attach(page, {"book.txt": "\n\n".join(BOOK[:6]).encode()})
        send(page, "Herons?")
        expect(page.locator("#searching")).to_contain_text(f"finder #1 ({round(encoder.stat().st_size / 1e3)} kB)")
        button(page, "Download").click()
        expect(answers(page)).to_have_count(1)
        page.evaluate(WAIT_UNTIL_KEPT)
    page.reload()
    expect(answers(page)).to_have_count(1)
    attach(page, {"late.pdf": draw_pdf([JAPANESE, BOOK[9]])})
    converse(page, BOOK[9])
    assert given(page)[0] == ["late.pdf, page 2", BOOK[9]]
    assert pages_by_name(page)["late.pdf"][0] == JAPANESE


def test_the_commands_refuse_the_wrong_kind_of_model_and_an_export_drops_its_old_encoder(model, encoder, tmp_path):
    for wrong in model, encoder_variant("bert-rank").file:
        with pytest.raises(UnsupportedError, match=f"--encoder takes an embedding model, and {wrong.name} is not"):
            sites.export(tmp_path, encoder=str(wrong))
    with pytest.raises(UnsupportedError, match=r"is an encoder, .* so it cannot chat"):
        sites.web(str(encoder), no_open=True)
    assert list(tmp_path.iterdir()) == []
    export_site(tmp_path, None, {}, encoder)
    assert (tmp_path / "encoder" / encoder.name).read_bytes() == encoder.read_bytes()
    export_site(tmp_path, None, {})
    assert list((tmp_path / "encoder").iterdir()) == []


@pytest.mark.heavy
def test_a_real_encoder_finds_a_fact_on_a_late_page(recorded, model):
    page, fact = recorded, "The boiler must be inspected by a licensed engineer every eighteen months."
    others = ["Rent is due on the first day of each month.", "Bicycles are kept in the cellar.", "Dogs are welcome."]
    pages = [f"{prose(number, 20)} {others[number % 3]} {prose(-number, 20)}" for number in range(14)]
    pages[11] = f"{prose(98, 25)} {fact} {prose(99, 15)}"
    command = [sys.executable, "-m", "webgguf", "web", model, "--no-open", "--port", "0"]
    command += ["--encoder", "sentence-transformers/all-MiniLM-L6-v2:Q8_0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(re.search(r"http\S+", server.stdout.readline())[0])
            attach(page, {"lease.pdf": draw_pdf([textwrap.fill(text, 100) for text in pages])})
            send(page, "How often does the heating need a check-up?")
            button(page, "Download").click()
            expect(answers(page)).to_have_count(1)
            place, text = given(page)[0]
        finally:
            server.kill()
    assert place == "lease.pdf, page 12"
    assert fact in " ".join(text.split())
    assert text in contents(last_request(page))[-1]

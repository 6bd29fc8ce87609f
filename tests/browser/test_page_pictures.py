"""Pictures in the chat page, and the projector that `web` and `export` give it."""

import json
import re
import shutil
import struct
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.driving import (
    NO_WORKER,
    RECORD_CHATS,
    WAIT_UNTIL_KEPT,
    attach,
    box,
    button,
    contents,
    delete,
    eventually,
    exported,
    hand_over,
    import_chats,
    last_request,
    questions,
    send,
    stored,
    titles,
    wait_until_idle,
)
from tests.browser.loopback import publish, serving
from tests.support.edit_gguf import edited
from tests.support.pictures import saved, shapes
from tests.support.scripted import scripted_gguf
from tests.support.towers import tower_files
from webgguf.cli import sites
from webgguf.errors import Error

FIXTURES = Path(__file__).with_name("fixtures")
RED, BLUE = (saved(Image.new("RGB", (60, 40), colour)) for colour in ("red", "blue"))
COLOURS = """(all) => all.map((canvas) => String(canvas.getContext("2d").getImageData(0, 0, 1, 1).data))"""
SHOWN = {RED: "255,0,0,255", BLUE: "0,0,255,255"}


@pytest.fixture(scope="module")
def files():
    return tower_files("idefics3")


@pytest.fixture
def waiting(page, tmp_path):
    """The page, with a model that is for ever loading."""
    page.context.add_init_script(NO_WORKER)
    (tmp_path / "never.gguf").touch()
    with serving(tmp_path / "never.gguf", tmp_path) as site:
        page.goto(site.origin)
        yield page


def assert_shows(page, where, *pictures):
    eventually(lambda: page.locator(f"{where} canvas").evaluate_all(COLOURS) == [SHOWN[each] for each in pictures])


def stop(page):
    button(page, "Stop").click()
    wait_until_idle(page)


def assert_answered(page, count):
    """What a random model writes may be blank, but the context that it took is counted."""
    eventually(lambda: sum("tokens" in each and not each.get("ending") for each in stored(page, "messages")) == count)
    wait_until_idle(page)


def test_pictures_follow_their_message_through_tabs_reloads_edits_and_exports(waiting):
    page = waiting
    assert hand_over(page, "paste", {"image.png": RED}, kind="image/png")
    assert hand_over(page, "drop", {"no extension": BLUE, "mistake.png": RED})
    button(page, "Remove mistake.png").click()
    eventually(lambda: len(stored(page, "drafts")) == 2)
    page.reload()
    assert_shows(page, "#unsent", RED, BLUE)
    attach(page, {"note.txt": b"This gives the chat its id"})
    expect(titles(page)).to_have_text(["Untitled"])
    second = page.context.new_page()
    second.goto(page.url)
    button(second, "Untitled").click()
    assert_shows(second, "#unsent", RED, BLUE)

    button(page, "Send").click()
    stop(page)
    for tab in page, second:
        assert_shows(tab, ".user", RED, BLUE)
        expect(tab.locator("#unsent")).to_be_hidden()
    assert stored(page, "drafts") == []
    button(page, "Edit").click()
    button(page, "Remove image.png").click()
    page.get_by_role("textbox", name="Edited text").fill("And now?")
    button(page, "Save").click()
    stop(page)
    page.reload()
    assert_shows(page, ".user", BLUE)
    button(page, "Previous version").click()
    button(page, "Enlarge no extension").click()
    assert_shows(page, "#viewer", BLUE)
    button(page, "Close").click()

    export = exported(page)
    attach(page, {"unsent.png": RED})
    eventually(lambda: stored(page, "drafts"))
    for restore in lambda: button(page, "Undo").click(), lambda: import_chats(page, export):
        delete(page, "image.png")
        expect(titles(second)).to_have_count(0)
        assert stored(page, "messages") == stored(page, "drafts") == []
        restore()
        expect(titles(page)).to_have_count(1)
        page.reload()
        titles(page).click()
        assert_shows(page, ".user", RED, BLUE)
    assert exported(page) == export

    sample = json.loads((FIXTURES / "chats-v2-pictures.json").read_text())
    import_chats(page, sample)
    button(page, "A red dot").click()
    assert_shows(page, ".user", RED)
    sample["chats"][0]["messages"][0]["pictures"][0]["file"] = "https://example.test/dot.png"
    import_chats(page, sample)
    expect(page.get_by_role("alert")).to_contain_text("is not an export")


def test_each_bad_picture_is_named_and_a_large_one_is_scaled(waiting, tmp_path):
    page = waiting
    page.set_viewport_size({"width": 320, "height": 640})
    bad = {
        "cut.jpg": (saved(shapes(300, 200), "JPEG")[:-500], "is damaged"),
        "bomb.png": (
            RED[:16] + struct.pack(">II", 60_000, 60_000) + RED[24:],
            "has more than the limit of 128,000,000",
        ),
        "page.jpg": (b"<html>Please sign in</html>", "is not in a format"),
        "scan.tiff": (saved(shapes(30, 20), "TIFF"), "is damaged, or in a format that this browser cannot read"),
        "empty.png": (b"", "is empty"),
    }
    good = {"wide.png": saved(Image.new("1", (8192, 2052))), **{f"{number}.png": RED for number in range(5)}}
    attach(page, {name: data for name, (data, _) in bad.items()} | good)
    expect(page.get_by_role("alert")).to_be_visible()
    said = page.get_by_role("alert").inner_text().split("\n\n")
    for line, (name, (_, cause)) in zip(said, bad.items(), strict=True):
        assert line.startswith(f"{name} was not attached: it {cause}")
    kept = {each["name"]: each["width"] * each["height"] for each in stored(page, "drafts")}
    assert kept == dict.fromkeys(good, 2400) | {"wide.png": pytest.approx(1 << 22, rel=1e-3)}
    with (huge := tmp_path / "huge.png").open("wb") as file:
        file.truncate(70_000_000)
    page.set_input_files("#attach-file", huge)
    expect(page.get_by_role("alert")).to_contain_text("it is over the limit of 64 MiB")
    for _ in "unsent", "sent":
        assert page.evaluate("[document.documentElement, scroller].every((e) => e.scrollWidth <= e.clientWidth)")
        assert re.findall(r"(?m)- (?:button|img)(?! \").*$", page.locator("body").aria_snapshot()) == []
        box(page).press("Enter")


def test_a_text_only_model_loses_nothing_and_another_then_answers(chat, files, tmp_path):
    attach(chat, {"red.png": RED})
    send(chat, "What is this?")
    expect(chat.get_by_role("alert")).to_contain_text("this model does not take images")
    expect(questions(chat)).to_have_text(["What is this?"])
    button(chat, "Settings").click()
    chat.get_by_label("Longest answer").fill("2")
    button(chat, "Apply").click()

    wrong = edited(files.mmproj, tmp_path / "mmproj-wrong.gguf", {"clip.projector_type": "pixtral"})
    chat.set_input_files("#model-file", [wrong, files.model])
    expect(button(chat, files.model.stem)).to_be_visible()
    button(chat, "Regenerate").click()
    expect(chat.get_by_role("alert")).to_contain_text("mmproj-wrong.gguf has the projector 'pixtral'")
    chat.set_input_files("#model-file", files.mmproj)
    button(chat, "Regenerate").click()
    assert_answered(chat, 1)
    assert contents(last_request(chat)) == [[{"type": "image", "blob": 0}, {"type": "text", "text": "What is this?"}]]
    assert_shows(chat, ".user", RED)


@pytest.mark.heavy
def test_the_server_gets_the_projector_at_the_first_picture_and_may_then_go(page, files, tmp_path):
    outcomes, converted = [files.mmproj, None, Error("the disk is full")], Event()

    def find(progress):
        progress("Converting", 1_000_000, 4_000_000)
        converted.wait()
        if isinstance(outcome := outcomes.pop(), Error):
            raise outcome
        return outcome

    page.add_init_script(RECORD_CHATS)
    with serving(files.model, tmp_path, find_projector=find, maxTokens=2) as site:
        page.goto(site.origin)
        attach(page, {"red.png": RED})
        send(page, "What is this?")
        expect(page.locator("#searching")).to_contain_text("Converting: 1 MB of 4 MB")
        stop(page)
        expect(page.locator("#searching")).to_be_hidden()
        converted.set()
        for cause in "the disk is full", "this model does not take images without its mmproj file":
            button(page, "Regenerate").click()
            expect(page.get_by_role("alert")).to_contain_text(cause)
        button(page, "Regenerate").click()
        assert_answered(page, 1)
        page.evaluate(WAIT_UNTIL_KEPT)
    page.reload()
    button(page, "Settings").click()
    page.get_by_label("Image detail").fill("4")
    button(page, "Apply").click()
    button(page, "Regenerate").click()
    assert_answered(page, 2)
    answers = sorted((each for each in stored(page, "messages") if "tokens" in each), key=lambda each: each["created"])
    assert answers[1]["tokens"] < answers[0]["tokens"] - 20


@pytest.mark.heavy
def test_stop_ends_the_towers_download_and_the_next_answer_resumes_it(page, files, tmp_path, monkeypatch):
    padded = edited(files.mmproj, tmp_path / "padded.gguf", tensors={"a.sound": np.zeros(5 << 20, np.float32)})
    publish(tmp_path, {"m-F32.gguf": files.model, "mmproj-F32.gguf": padded})
    with serving(None, tmp_path, maxTokens=2) as site:
        monkeypatch.setenv("HF_ENDPOINT", f"{site.origin}/files")
        page.goto(site.origin)
        page.get_by_label("URL or Hub name").fill("owner/repo")
        button(page, "Look up").click()
        button(page, "Download").click()
        send(page, "Hi")
        assert_answered(page, 1)
        site.stall_from = 8 << 20
        attach(page, {"red.png": RED})
        send(page, "What is this?")
        expect(page.locator("#searching")).to_contain_text("Downloading the vision tower: 8 MB of 2")
        stop(page)
        eventually(lambda: "mmproj" not in str(page.evaluate("navigator.locks.query()")))
        site.stall_from = None
        site.ranges.clear()
        button(page, "Regenerate").last.click()
        assert_answered(page, 2)
        assert min(asked.start for asked in site.ranges) == 8 << 20


def test_the_commands_take_the_projector_beside_a_model_and_refuse_a_wrong_one(files, tmp_path, capsys):
    folder, alone = tmp_path / "site", shutil.copy(files.model, tmp_path)
    sites.export(folder, str(files.model))
    assert (
        folder / json.loads((folder / "settings.json").read_text())["mmproj"]
    ).read_bytes() == files.mmproj.read_bytes()
    sites.export(folder, alone)
    assert list((folder / "mmproj").iterdir()) == []
    shutil.copy(files.model, tmp_path / "mmproj-F16.gguf")
    sites.export(folder, alone)
    assert "the site will take no pictures: mmproj-F16.gguf is a llama model" in capsys.readouterr().err
    text_only = scripted_gguf(tmp_path / "text.gguf", ["Hi"])
    for model, mmproj, cause in (alone, alone, "no mmproj file"), (text_only, files.mmproj, "does not take images"):
        with pytest.raises(Error, match=cause):
            sites.web(str(model), no_open=True, mmproj=str(mmproj))
    with pytest.raises(Error, match="needs the --model"):
        sites.export(folder, mmproj=str(files.mmproj))

"""Nothing that people write on the chat page is lost: not to a second tab, a reload, an edit or an import."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Page, expect

from tests.browser.driving import (
    NO_WORKER,
    REFUSE_WRITES,
    answers,
    ask,
    box,
    button,
    contents,
    converse,
    delete,
    edit,
    eventually,
    exported,
    import_chats,
    last_request,
    linear_export,
    questions,
    send,
    stored,
    titles,
    wait_until_idle,
)
from tests.browser.loopback import Site, serving

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def waiting(page: Page, tmp_path: Path) -> Iterator[Page]:
    """The page, with a model that is for ever loading. So no first token comes, and a reload is quick."""
    page.context.add_init_script(NO_WORKER)
    (tmp_path / "never.gguf").touch()
    with serving(tmp_path / "never.gguf", tmp_path) as site:
        page.goto(site.origin)
        expect(box(page)).to_be_enabled()
        yield page


def second_tab(page: Page) -> Page:
    other = page.context.new_page()
    other.goto(page.url)
    expect(box(other)).to_be_enabled()
    return other


def open_imported(page: Page, *turns: str) -> None:
    import_chats(page, linear_export({"id": list(turns)}))
    button(page, turns[0]).click()
    expect(answers(page).last).to_have_text(turns[-1])


def stop(page: Page) -> None:
    button(page, "Stop").click()
    wait_until_idle(page)


def fill_local_storage(page: Page, entries: dict[str, Any]) -> None:
    page.evaluate(
        "(all) => Object.entries(all).forEach(([k, v]) => localStorage.setItem(k, JSON.stringify(v)))", entries
    )


def test_chats_outlive_a_reload_reach_other_tabs_and_are_exported(chat: Page) -> None:
    converse(chat, "first")
    converse(second_tab(chat), "second")
    expect(titles(chat)).to_have_text(["second", "first"])
    chat.reload()
    expect(questions(chat)).to_have_text(["first"])
    button(chat, "second").click()
    expect(questions(chat)).to_have_text(["second"])

    export = exported(chat)
    assert export["version"] == 2
    assert [sorted(contents(each)) for each in export["chats"]] == [["Hello there", "second"], ["Hello there", "first"]]
    delete(chat, "second")
    expect(titles(chat)).to_have_text(["first"])
    expect(chat.get_by_role("log")).to_be_empty()
    import_chats(chat, export)
    expect(titles(chat)).to_have_text(["second", "first"])
    assert exported(chat) == export


def test_an_answer_is_stored_as_it_streams_and_goes_on_beside_other_chats_and_tabs(page: Page, endless: Site) -> None:
    def answer_length() -> int:
        return max(len(message["content"]) for message in stored(page, "messages"))

    page.goto(endless.origin)
    ask(page, "Sing")
    button(page, "New chat").click()
    expect(page.get_by_role("log")).to_be_empty()
    so_far = answer_length()
    eventually(lambda: answer_length() > so_far + 20)

    other = page.context.new_page()
    other.add_init_script(NO_WORKER)
    other.goto(endless.origin)
    button(other, "Sing").click()
    expect(answers(other)).to_contain_text("la di da")
    send(other, "Meanwhile")
    stop(other)
    button(page, "Sing").click()
    stop(page)
    for tab in page, other:
        expect(questions(tab)).to_have_text(["Sing", "Meanwhile"])
        expect(tab.locator(".notice")).to_have_text(["Stopped.", "Stopped."])
    assert answers(other).inner_text() == answers(page).inner_text()

    ask(page, "More")
    assert contents(page.evaluate("chats.at(-1)"))[2:] == ["Meanwhile\n\nMore"]
    delete(other, "Sing")
    wait_until_idle(page)
    expect(page.get_by_role("log")).to_be_empty()
    ask(page, "Afresh")
    assert [chat["title"] for chat in stored(page, "chats")] == ["Afresh"]
    assert len(stored(page, "messages")) == 2


def test_deletes_reach_other_tabs_and_can_be_undone(waiting: Page) -> None:
    import_chats(waiting, linear_export({"1": ["one", "uno"], "2": ["two", "dos"]}))
    other = second_tab(waiting)
    button(other, "one").click()
    expect(answers(other)).to_have_text("uno")
    before = exported(waiting)
    for title in "one", "two":
        delete(waiting, title)
        expect(waiting.locator("#note")).to_contain_text(f'Deleted "{title}"')
    expect(titles(other)).to_have_count(0)
    expect(other.get_by_role("log")).to_be_empty()
    button(waiting, "Undo").click()
    expect(waiting.locator("#note")).to_contain_text('Deleted "one"')
    button(waiting, "Undo").click()
    expect(titles(other)).to_have_text(["two", "one"])
    assert exported(other) == before


def test_a_setting_from_each_of_two_tabs_holds(waiting: Page) -> None:
    wanted = {"Temperature": "0.25", "Top-k": "7"}
    tabs = [waiting, second_tab(waiting)]
    for tab, (label, value) in zip(tabs, wanted.items(), strict=True):
        button(tab, "Settings").click()
        tab.get_by_label(label).fill(value)
    for tab in tabs:
        button(tab, "Apply").click()
        expect(tab.get_by_role("dialog")).to_be_hidden()
    waiting.reload()
    expect(box(waiting)).to_be_enabled()
    for tab in tabs:
        button(tab, "Settings").click()
        for label, value in wanted.items():
            expect(tab.get_by_label(label)).to_have_value(value)


def test_a_question_and_a_draft_stay_in_their_chat_before_any_token(waiting: Page) -> None:
    send(waiting, "Question")
    expect(titles(waiting)).to_have_text(["Question"])
    box(waiting).fill("A draft")
    button(waiting, "New chat").click()
    expect(box(waiting)).to_have_value("")
    box(waiting).fill("Another draft")
    eventually(lambda: sorted(stored(waiting, "drafts")) == ["A draft", "Another draft"])
    waiting.reload()
    expect(box(waiting)).to_have_value("Another draft")
    button(waiting, "Question").click()
    expect(questions(waiting)).to_have_text(["Question"])
    expect(waiting.locator(".notice")).to_have_text("This answer is unfinished.")
    expect(box(waiting)).to_have_value("A draft")


def test_a_draft_outlives_another_tabs_message_in_its_chat(waiting: Page) -> None:
    open_imported(waiting, "one", "uno")
    other = second_tab(waiting)
    button(other, "one").click()
    box(waiting).fill("Mine")
    eventually(lambda: stored(waiting, "drafts") == ["Mine"])
    send(other, "Theirs")
    expect(questions(waiting)).to_have_text(["one", "Theirs"])
    eventually(lambda: stored(waiting, "drafts") == ["Mine"])
    button(waiting, "New chat").click()
    button(waiting, "one").click()
    expect(box(waiting)).to_have_value("Mine")


def test_edit_and_regenerate_add_versions(waiting: Page) -> None:
    open_imported(waiting, "one", "uno", "two", "dos")
    button(waiting, "Regenerate").first.click()
    stop(waiting)
    expect(questions(waiting)).to_have_text(["one"])
    expect(waiting.locator(".assistant .versions")).to_contain_text("2 / 2")
    button(waiting, "Previous version").click()
    expect(answers(waiting)).to_have_text(["uno", "dos"])
    expect(button(waiting, "Next version")).to_be_focused()

    edit(waiting, 1, "three")
    stop(waiting)
    waiting.reload()
    expect(questions(waiting)).to_have_text(["one", "three"])
    button(waiting.locator(".user"), "Previous version").click()
    expect(questions(waiting)).to_have_text(["one", "two"])


@pytest.mark.parametrize("version", [1, 2])
def test_an_import_keeps_both_continuations_however_often_it_is_made(waiting: Page, version: int) -> None:
    theirs = linear_export({"id": ["one", "uno", "there", "far"]})
    if version == 2:
        import_chats(waiting, theirs)
        expect(titles(waiting)).to_have_count(1)
        theirs = exported(waiting)
        delete(waiting, "one")
        expect(titles(waiting)).to_have_count(0)
    open_imported(waiting, "one", "uno", "here", "near")
    for _ in range(2):
        button(waiting, "OK").click()
        import_chats(waiting, theirs)
        expect(waiting.locator("#note")).to_contain_text("Imported 1 chat.")
        assert sorted(contents(exported(waiting)["chats"][0])) == ["far", "here", "near", "one", "there", "uno"]
    expect(answers(waiting)).to_have_text(["uno", "near"])
    waiting.locator(".user .versions:visible :enabled").click()
    expect(answers(waiting)).to_have_text(["uno", "far"])


def test_an_answer_exported_half_written_joins_its_whole(waiting: Page) -> None:
    whole = json.loads((FIXTURES / "chats-v2.json").read_text())
    half = json.loads(json.dumps(whole))
    half["chats"][0]["messages"][2] |= {"content": "Sec", "ending": "unfinished"}
    for export, expected in (half, half), (whole, whole), (half, whole):
        import_chats(waiting, export)
        button(waiting, "OK").click()
        assert exported(waiting) == expected


def test_a_chat_that_found_no_room_is_saved_once_there_is_some(waiting: Page) -> None:
    waiting.add_init_script(REFUSE_WRITES)
    waiting.reload()
    waiting.evaluate("sessionStorage.full = true")
    send(waiting, "Keep me")
    expect(waiting.get_by_role("alert")).to_contain_text("not saved yet: the browser's storage is full")
    expect(questions(waiting)).to_have_text(["Keep me"])
    assert "Keep me" in contents(exported(waiting)["chats"][0])
    assert stored(waiting, "messages") == []
    waiting.evaluate("delete sessionStorage.full")
    expect(waiting.get_by_role("alert")).to_be_hidden()
    waiting.reload()
    expect(questions(waiting)).to_have_text(["Keep me"])


def test_the_page_works_where_the_database_will_not_open(chat: Page) -> None:
    chat.add_init_script("indexedDB.open = () => { throw new DOMException('it is forbidden', 'SecurityError'); }")
    chat.reload()
    converse(chat, "one", "two")
    assert contents(last_request(chat)) == ["one", "Hello there", "two"]
    expect(chat.get_by_role("alert")).to_contain_text("not saved yet: it is forbidden")


def test_version_1_of_stored_chats_and_settings_moves_only_once_it_is_safe(chat: Page) -> None:
    old = json.loads((FIXTURES / "local-storage-v1.json").read_text())
    unknown = {"webgguf/chat/9": {"version": 9}}
    expect(box(chat)).to_be_enabled()
    fill_local_storage(chat, old | unknown)
    chat.add_init_script(REFUSE_WRITES)
    chat.evaluate("sessionStorage.full = true")
    chat.reload()
    expect(chat.get_by_role("alert")).to_contain_text("Your earlier chats are safe")
    assert sorted(chat.evaluate("Object.keys(localStorage)")) == sorted(old | unknown)

    chat.evaluate("delete sessionStorage.full")
    chat.reload()
    button(chat, "Stored question").click()
    expect(chat.locator(".notice")).to_have_text("A stored notice")
    converse(chat, "More")
    assert contents(last_request(chat)) == ["Stored system prompt", "Stored question", "Stored answer", "More"]
    assert last_request(chat)["temperature"] == 0.5
    assert chat.evaluate("Object.keys(localStorage)") == list(unknown)


def test_version_1_of_the_database_opens(page: Page, endless: Site) -> None:
    page.add_init_script(NO_WORKER)
    page.goto(f"{endless.origin}/blank")
    page.evaluate((FIXTURES / "database-v1.js").read_text())
    page.goto(endless.origin)
    button(page, "Kept").click()
    expect(page.locator("article .text")).to_have_text(["Kept question", "Kept answer"])
    expect(box(page)).to_have_value("Kept draft")
    expect(button(page, "Remove kept.txt")).to_be_visible()
    button(page, "Settings").click()
    expect(page.get_by_label("System prompt")).to_have_value("Kept system prompt")


def test_exports_of_each_version_open_and_a_bad_one_is_said_until_a_good_one(waiting: Page) -> None:
    circle = json.loads((FIXTURES / "chats-v2.json").read_text())
    circle["chats"][0]["messages"][0]["parent"] = "b"
    bad = [({"chats": [None]}, "is not an export"), ({"version": 3}, "a newer webgguf"), (circle, "is not an export")]
    for export, cause in bad:
        import_chats(waiting, export)
        expect(waiting.get_by_role("alert")).to_contain_text(cause)

    waiting.set_input_files("#import-file", FIXTURES / "chats-v1.json")
    expect(waiting.locator("#note")).to_contain_text("Imported 1 chat.")
    expect(waiting.get_by_role("alert")).to_be_hidden()
    button(waiting, "Exported question").click()
    expect(answers(waiting)).to_have_text("Exported answer")
    waiting.set_input_files("#import-file", FIXTURES / "chats-v2.json")
    button(waiting, "A named chat").click()
    expect(answers(waiting)).to_have_text("First version")
    expect(waiting.locator(".notice")).to_have_text("A notice. Stopped.")


def test_search_rename_and_long_lists(waiting: Page) -> None:
    long = [f"turn {number}" for number in range(70)]
    import_chats(waiting, linear_export({"long": long} | {str(n): [f"chat {n}", f"<b>word{n}."] for n in range(60)}))
    expect(titles(waiting)).to_have_count(50)
    button(waiting, "Show more chats").click()
    expect(titles(waiting)).to_have_count(61)
    search = waiting.get_by_role("searchbox")
    search.fill("WORD7.")
    expect(titles(waiting)).to_have_text(["chat 7"])
    titles(waiting).hover()
    button(waiting, "Rename chat 7").click()
    waiting.keyboard.type("<i>Seven\n")
    expect(titles(waiting)).to_have_text(["<i>Seven"])
    waiting.reload()
    search.fill("seven")
    expect(titles(waiting)).to_have_text(["<i>Seven"])

    search.fill("turn 33")
    button(waiting, "turn 0").click()
    expect(waiting.locator("article .text")).to_have_text(long[40:])
    expect(answers(waiting).last).to_be_in_viewport()
    for _ in range(2):
        button(waiting, "Show earlier messages").click()
    expect(waiting.locator("article .text")).to_have_text(long)


class TwoTabs:
    """Acts on the page, and keeps its own account of which chat should hold each question."""

    def __init__(self, first: Page, seed: int) -> None:
        self.tabs = [first, second_tab(first)]
        self.chance = random.Random(seed)
        self.expected: dict[str, str] = {}
        self.exports: list[tuple[Any, dict[str, str]]] = []
        self.sent = 0

    def send(self, tab: Page) -> None:
        self.stop(tab)
        send(tab, text := self._new_text())
        self._note(tab, text)

    def send_from_both(self, tab: Page) -> None:
        """Into one chat, with neither waiting for the other's write."""
        title = self._a_title()
        texts = [self._new_text() for _ in self.tabs]
        for each, text in zip(self.tabs, texts, strict=True):
            button(each, title or "New chat").click()
            self.stop(each)
            box(each).fill(text)
        self.tabs[1].evaluate("() => { window.go = new BroadcastChannel('go'); go.onmessage = () => send.click(); }")
        self.tabs[0].evaluate("() => { new BroadcastChannel('go').postMessage(0); send.click(); }")
        for each, text in zip(self.tabs, texts, strict=True):
            self._note(each, text)
        self.tabs[1].evaluate("go.close()")

    def edit(self, tab: Page) -> None:
        if title := self._a_title():
            button(tab, "New chat").click()
            button(tab, title).click()
            self.stop(tab)
            edit(tab, self.chance.choice([0, -1]), text := self._new_text())
            self._note(tab, text)

    def stop(self, tab: Page) -> None:
        tab.evaluate("document.getElementById('stop').click()")
        wait_until_idle(tab)

    def switch(self, tab: Page) -> None:
        button(tab, self.chance.choice([self._a_title(), None]) or "New chat").click()

    def delete(self, tab: Page) -> None:
        if title := self._a_title():
            delete(tab, title)
            self.expected = {text: chat for text, chat in self.expected.items() if chat != self.expected[title]}
            for each in self.tabs:
                expect(button(each, title)).to_have_count(0)

    def export(self, tab: Page) -> None:
        self.exports.append((exported(tab), dict(self.expected)))

    def import_(self, tab: Page) -> None:
        if self.exports:
            export, held = self.chance.choice(self.exports)
            tab.evaluate("document.getElementById('dismiss-note').click()")
            import_chats(tab, export)
            expect(tab.locator("#note")).to_contain_text("Imported")
            self.expected |= held

    def reload(self, tab: Page) -> None:
        tab.reload()
        expect(box(tab)).to_be_enabled()

    def _new_text(self) -> str:
        self.sent += 1
        return f"question {self.sent}"

    def _a_title(self) -> str | None:
        known = sorted(chat["title"] for chat in stored(self.tabs[0], "chats"))
        return self.chance.choice(known) if known else None

    def _note(self, tab: Page, text: str) -> None:
        eventually(lambda: text in [message["content"] for message in stored(tab, "messages")])
        self.expected[text] = tab.evaluate("sessionStorage['webgguf/open-chat']")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in (1, 2, 3))])
def test_whatever_two_tabs_do_every_message_that_was_not_deleted_is_there(chat: Page, seed: int) -> None:
    two = TwoTabs(chat, seed)
    acts = [two.send, two.send_from_both, two.edit] * 6 + [two.stop, two.switch, two.export, two.import_] * 4
    acts += [two.delete, two.reload] * 3
    two.chance.shuffle(acts)
    for act in [two.send, two.export, *acts, two.send]:
        act(two.chance.choice(two.tabs))

    for tab in two.tabs:
        two.reload(tab)
    chats = exported(chat)["chats"]
    found = [(each["content"], c["id"]) for c in chats for each in c["messages"] if each["role"] == "user"]
    assert sorted(found) == sorted(two.expected.items())
    for whole in chats:
        roles = {None: "assistant"} | {message["id"]: message["role"] for message in whole["messages"]}
        assert all(roles[message["parent"]] != message["role"] for message in whole["messages"])

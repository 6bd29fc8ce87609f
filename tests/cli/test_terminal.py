"""`chat`: its commands, and its line editor on a real pseudo-terminal."""

import json
import os
import pty
import select
import subprocess
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from tests.cli.test_cli import COMMAND
from tests.support.pictures import saved, shapes
from tests.support.scripted import scripted_gguf
from tests.support.towers import tower_files
from webgguf.cli import app
from webgguf.cli.terminal import draw

FLAGS = ["--backend", "cpu", "--threads", "1", "--temperature", "0", "-n", "6"]
PASTING = b"\x1b[?2004h"  # the editor asks for marked pastes as it begins to read


def chat(model, *lines):
    done = CliRunner().invoke(app, ["chat", str(model), *FLAGS], "\n".join(lines), catch_exceptions=False)
    assert done.exit_code == 0
    return done


def test_a_saved_chat_goes_on_as_it_would_have(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a fox.png").write_bytes(saved(shapes(90, 60)))
    (tmp_path / "notes.txt").write_text("Mine")
    model, opening = tower_files("idefics3").model, ["/system Be brief.", "/image 'a fox.png'", "What?"]
    mistakes = ["/image notes.txt", "/image", "/load notes.txt", "/save notes.txt", "/load absent"]
    first = chat(model, *opening, *mistakes, "/save a.json", "Why?", "/save whole.json", "/help")
    assert (first.stderr.count("error:"), "/load FILE" in first.stderr) == (len(mistakes), True)
    assert (tmp_path / "notes.txt").read_text() == "Mine"
    system, asked, _ = json.loads((tmp_path / "a.json").read_text())["messages"]
    assert (system["content"], [part["type"] for part in asked["content"]]) == ("Be brief.", ["image_url", "text"])

    (tmp_path / "a fox.png").unlink()
    chat(model, "/load a.json", "Why?", "/save a.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "whole.json").read_text()


def test_a_paste_and_a_long_line_are_each_one_whole_message(tmp_path):
    model = scripted_gguf(tmp_path / "m.gguf", ["**Bold**", " <b>", "\x1b[2J"])
    ours, theirs = pty.openpty()
    environment = os.environ | {"WEBGGUF_CACHE": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    line, screen = "x" * 5000, b""

    def enter(keys):
        nonlocal screen
        start = len(screen)
        while PASTING not in screen[start:]:
            assert select.select([ours], [], [], 120)[0], screen[-500:]
            screen += os.read(ours, 1 << 16)
        os.write(ours, keys.encode())
        while PASTING.replace(b"h", b"l") not in screen[start:]:
            assert select.select([ours], [], [], 120)[0], screen[-500:]
            screen += os.read(ours, 1)

    command = [*COMMAND, "chat", model, *FLAGS, "--context", "8192"]
    with subprocess.Popen(command, env=environment, cwd=tmp_path, start_new_session=True, **streams) as process:
        try:
            typed = ["\x1b[200~one\r/new\rthree\x1b[201~\r", "dropped\x03", "ac\x1b[Db\x1b\rd\r", f"{line}\r"]
            for keys in *typed, "/save chat.json\r", "\x04":
                enter(keys)
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    messages = json.loads((tmp_path / "chat.json").read_text())["messages"]
    assert [message["content"] for message in messages[::2]] == ["one\n/new\nthree", "ab\ndc", line]
    assert (b"\x1b[1mBold\x1b[0m <b>" in screen, b"\x1b[2J" in screen) == (True, False)
    assert ((history := tmp_path / "chat-history").stat().st_mode & 0o77, line in history.read_text()) == (0, True)


def test_markdown_loses_no_word_and_repeats_none(capsys):
    text = "<think>\nw1\n</think>\n\n1. w2\n\n   w3\n2. w4\n\n```\nw5\n\n# w6\n```\n\n[w7]: w8\n\n![w9](w0) &#27;"
    draw(text)
    shown = capsys.readouterr().out
    assert [shown.count(word) for word in ("<think>", "# w6", "&#27;", *(f"w{n}" for n in range(10)))] == [1] * 13
    assert "```" not in shown


@pytest.mark.parametrize(
    ("words", "said"), [(["--version"], version("webgguf")), (["-h"], "--install-completion"), (["rm", "-h"], "MODEL")]
)
def test_the_usual_flags(words, said):
    done = CliRunner().invoke(app, words)
    assert (done.exit_code, said in done.stdout) == (0, True)


def test_the_shell_is_offered_completions():
    asking = {"_WEBGGUF_COMPLETE": "complete_bash", "COMP_WORDS": "webgguf serve --al", "COMP_CWORD": "2"}
    assert subprocess.run(COMMAND, env=os.environ | asking, capture_output=True).stdout.split() == [b"--allow-origin"]

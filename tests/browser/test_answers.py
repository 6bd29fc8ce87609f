"""How the page draws what a model wrote."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from tests.browser.driving import answers, box, button, import_chats, linear_export
from tests.browser.loopback import serving

EXTRAS = """() => performance.getEntriesByType("resource").map(({ name }) => name.split("/").pop())
  .filter((name) => /highlight|maths/.test(name)).sort()"""
AS_WRITTEN = [
    "2*3*4 and 2**3**4 and (a+b)*c*(d)",
    "__init__.py and snake_case_name",
    "&lt; and &amp; and a < b",
    '<a href="https://example.com">Home</a> and a<br>b',
    "from ~5 to ~10, or 5~6 and 7~8",
    "$5 and $10, or $HOME/$USER",
]


@pytest.fixture
def empty(page: Page, tmp_path: Path) -> Iterator[Page]:
    with serving(None, tmp_path) as site:
        page.goto(site.origin)
        button(page, "Close").click()
        expect(box(page)).to_be_enabled()
        yield page


def shown(page: Page, title: str, answer: str) -> Locator:
    import_chats(page, linear_export({title: [title, answer]}))
    button(page, title).click()
    expect(page.locator(".user .text")).to_have_text(title)
    return answers(page)


def test_what_is_not_markdown_reads_as_it_was_written_and_the_raw_text_is_a_click_away(empty: Page) -> None:
    text = "\n\n".join([*AS_WRITTEN, "*One*, **two**, ***three***, ~~four~~, _five_ and 这是**六**个"])
    answer = shown(empty, "Odd", text)
    expect(answer.locator("p")).to_have_text([*AS_WRITTEN, "One, two, three, four, five and 这是六个"])
    expect(answer.locator("a")).to_have_count(0)
    button(empty, "Raw").click()
    expect(answer).to_be_hidden()
    assert empty.locator(".raw").inner_text() == text
    assert empty.evaluate(EXTRAS) == []


def test_code_and_maths_fetch_their_libraries_when_needed_and_break_no_policy(empty: Page) -> None:
    empty.evaluate("() => { window.refused = []; onsecuritypolicyviolation = (e) => refused.push(e.blockedURI); }")
    code = "def f():\n    return '<b>&lt;'\n"
    answer = shown(empty, "Code", f"```python\n{code}```\n\n```nonsense\ndef\n```")
    expect(answer.locator(".hljs-keyword")).to_have_text(["def", "return"])
    assert answer.locator("pre").first.text_content() == code
    assert empty.evaluate(EXTRAS) == ["highlight.js"]

    formulas = ["a_1*b_2*c", r"\sqrt{x}", "\nx\n=\n- y\n", r"\frac{1}{2}", r"\href{https://example.test}{z}"]
    answer = shown(empty, "Maths", "So ${}$ and \\({}\\):\n$${}$$\n\\[{}\\] ${}$ $\\bad{{$".format(*formulas))
    expect(answer.locator("annotation")).to_have_text(formulas)
    expect(answer.locator(".katex-display")).to_have_count(2)
    expect(answer.locator(".maths:not(.typeset)")).to_have_text("\\bad{")
    expect(answer.locator("a")).to_have_count(0)
    assert empty.evaluate("async () => (await document.fonts.load('1em KaTeX_Main')).length") == 1
    assert empty.evaluate(EXTRAS) == ["highlight.js", "maths.css", "maths.js"]
    assert empty.evaluate("refused") == []


def test_code_in_arabic_runs_left_to_right_and_a_wide_table_scrolls_on_a_phone(empty: Page) -> None:
    table = "|" + "Heading|" * 6 + "\n|" + "-|" * 6 + "\n|one<br>two|`<br>`|" + "something|" * 4
    answer = shown(empty, "Wide", f"مرحبا `f(x);`\n\n```\nprint(1);\n```\n\n{table}")
    empty.set_viewport_size({"width": 375, "height": 700})
    directions = "(all) => all.map((element) => getComputedStyle(element).direction)"
    assert answer.locator("p, code").evaluate_all(directions) == ["rtl", "ltr", "ltr", "ltr"]
    assert answer.get_by_role("cell").all_inner_texts()[:2] == ["one\ntwo", "<br>"]
    frame = answer.locator(".table")
    frame.focus()
    expect(frame).to_be_focused()
    assert frame.evaluate("(e) => e.scrollWidth > e.clientWidth && scroller.scrollWidth <= scroller.clientWidth")
    answer.get_by_role("cell").last.scroll_into_view_if_needed()
    expect(answer.get_by_role("cell").last).to_be_in_viewport()

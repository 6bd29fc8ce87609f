"""Structured output in a browser, where the masks are XGrammar's."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import validate
from playwright.sync_api import Page, Playwright

from tests.browser.conftest import Tiny, launch_firefox
from tests.browser.driving import PATIENCE_MS, load, open_blank
from tests.browser.loopback import Site
from tests.support.schemas import GRAMMARS, SCHEMAS, record, string
from tests.support.scripted import scripted_gguf
from tests.support.walker import END, Walker
from webgguf.chat.styles import CALL_STYLES
from webgguf.grammar import Argument, Dialect, Gbnf, Json, Repeat, Unquoted, Until, compose
from webgguf.grammar.notation import ebnf

FIRST_DIFFERENCES = """async ([tokens, end, walks]) => {
  const { Masker } = await import("/xgrammar.js");
  const masker = await Masker.open(new Uint8Array(tokens.flat()), tokens.map((bytes) => bytes.length), [end]);
  const differences = [];
  for (const [name, ebnf, steps] of JSON.parse(walks)) {
    const matcher = await masker.matcher(ebnf);
    const hex = () => new Uint8Array(matcher.mask().buffer).toHex();
    const at = steps.findIndex(([mask, token]) => hex() !== mask || !matcher.accept(token));
    if (at >= 0) differences.push([name, steps.slice(0, at).map((step) => step[1]), steps[at][0], hex()]);
    matcher.dispose();
  }
  return differences;
}"""
ANSWER = """async (options) => {
  const pieces = await collect(model.chat([{ role: "user", content: "Hi" }], { maxTokens: 200, ...options }));
  return pieces.map((piece) => piece.text).join("");
}"""


@pytest.fixture(scope="session")
def walks(tmp_path_factory: pytest.TempPathFactory) -> list[object]:
    """llguidance's masks, which other tests judge."""
    walker = Walker(tmp_path_factory.mktemp("vocabulary") / "bytes.gguf")
    parts = {name: Json(schema) for name, (schema, _) in SCHEMAS.items()} | {text: Gbnf(text) for text in GRAMMARS}
    parts["parts"] = [Until("ab"), Repeat(["<|call|>", Json(string(maxLength=2))], 1, 2), Until("<|call|>")]
    arguments = {"properties": {"a": string(), "b": {"type": ["boolean", "array"], "maxItems": 1}}, "required": ["b"]}
    for style in CALL_STYLES:
        parts[style.family] = [
            Until("ab", unless="<x>"),
            style.form({"f": {"properties": {"b": {"enum": ["x", None]}}}}, False),
        ]
    parts["python"] = Json(arguments, Dialect(any_order=True, python_words=True, python_strings=True))
    made = []
    for name, part in parts.items():
        written = ebnf(walker.grammars._rules(grammar := compose(part, begins_text=True)))
        for seed in range(4):
            made.append([name, written, [(mask.hex(), token) for mask, token in walker.steps(grammar, seed)]])
    return [[list(token) for token in walker.grammars._tokens()], END, json.dumps(made)]


def test_its_masks_are_the_native_ones(walks: list[object], page: Page, site: Site, tiny: Tiny) -> None:
    assert open_blank(page, site).evaluate(FIRST_DIFFERENCES, walks) == []


def test_a_bounded_string_with_no_quotes_cannot_begin_its_closer(
    page: Page, site: Site, tiny: Tiny, tmp_path: Path
) -> None:
    walker = Walker(tmp_path / "bytes.gguf")

    def grammar(**bounds: object) -> str:
        return compose(Unquoted(Argument(record(a=string(maxLength=4, **bounds)), "a", Dialect()), "\n</p>", False))

    written, narrower = ebnf(walker.grammars._rules(grammar())), grammar(pattern="^[^<]*$")
    walks = [
        [seed, written, [(mask.hex(), token) for mask, token in walker.steps(narrower, seed)]] for seed in range(6)
    ]
    tokens = [list(token) for token in walker.grammars._tokens()]
    assert open_blank(page, site).evaluate(FIRST_DIFFERENCES, [tokens, END, json.dumps(walks)]) == []


def test_the_client_keeps_to_a_schema_and_loads_xgrammar_only_then(page: Page, site: Site, tiny: Tiny) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(Path(request.url).name))
    load(open_blank(page, site), "/files/tiny.gguf", backend="wasm", threads=1, parallel=2)
    page.evaluate(ANSWER, {"maxTokens": 2})
    assert "xgrammar.js" not in requested
    schema = record(firstName=string(maxLength=6), age={"type": "integer", "minimum": 3, "maximum": 120})
    for seed in range(3):
        validate(json.loads(page.evaluate(ANSWER, {"jsonSchema": schema, "seed": seed})), schema)
    assert page.evaluate(ANSWER, {"grammar": 'root ::= "ja" | "sí"'}) in ("ja", "sí")
    both = f"Promise.all([{{ grammar: 'root ::= [a-c]{{9}}' }}, {{ maxTokens: 9 }}].map({ANSWER}))"
    assert re.fullmatch("[a-c]{9}", page.evaluate(both)[0])
    assert requested.count("xgrammar.js") == 1
    refusal = page.evaluate("failure(collect(model.complete('Hi', { jsonSchema: { multipleOf: 2 } })))")
    assert refusal.startswith("UnsupportedError: the JSON schema's 'multipleOf'")


# Firefox with its timer taken away, on a GPU whose steps are slow: only a later submit ends a read.
WITHOUT_A_TIMER = """
const finished = [];
const { mapAsync } = GPUBuffer.prototype, { submit } = GPUQueue.prototype;
GPUBuffer.prototype.mapAsync = function (...args) {
  const mapped = mapAsync.apply(this, args);
  return new Promise((resolve) => setTimeout(() => finished.push(() => resolve(mapped)), 50));
};
GPUQueue.prototype.submit = function (commands) {
  submit.call(this, commands);
  for (const notice of finished.splice(0)) notice();
};
"""


@pytest.mark.heavy
def test_a_constrained_answer_never_waits_for_firefoxs_timer(playwright: Playwright, site: Site) -> None:
    scripted_gguf(site.folder / "any.gguf", ["a"])
    site.worker_prefix = WITHOUT_A_TIMER
    script = f"""async () => {{
      window.model = await webgguf.load("/files/any.gguf", {{ backend: "webgpu" }});
      const grammar = 'root ::= "xyzzy"';
      return [await ({ANSWER})({{ grammar }}), await ({ANSWER})({{ grammar, logprobs: 1 }})];
    }}"""
    with launch_firefox(playwright) as firefox:
        page = open_blank(firefox.new_page(), site)
        page.evaluate(f"void ({script})().catch(String).then((said) => window.said = said)")
        assert page.wait_for_function("window.said", timeout=PATIENCE_MS).json_value() == ["xyzzy", "xyzzy"]


def test_whole_replies_with_a_given_template(page: Page, site: Site, tiny: Tiny) -> None:
    template = "{{ messages | map(attribute='content') | join }}"
    load(open_blank(page, site), "/files/tiny.gguf", backend="wasm", threads=1, context=64, chatTemplate=template)
    one, several, counts, cut = page.evaluate("""async () => {
      const counts = [];
      const options = { jsonSchema: { const: [7] }, system: "a" };
      const onProgress = ({ done }) => counts.push(done);
      const several = await model.askAll(["b", "7 ".repeat(99), "b b b"], { ...options, onProgress });
      const cut = await model.ask("b", { ...options, maxTokens: 1 }).catch((error) => error.message);
      return [await model.ask("b", options), several, counts, cut];
    }""")
    assert (one["parsed"], one["finishReason"], one["usage"]["promptTokens"] <= 3) == ([7], "stop", True)
    assert ([reply["parsed"] for reply in several], counts) == ([[7], None, [7]], [1, 2, 3])
    assert "no room" in several[1]["error"]
    assert "cut short" in cut

"""Structured output in a browser, where the masks are XGrammar's."""

import json
from pathlib import Path

import pytest
from jsonschema import validate
from playwright.sync_api import Page

from tests.browser.conftest import Tiny
from tests.browser.driving import load, open_blank
from tests.browser.loopback import Site
from tests.support.schemas import GRAMMARS, SCHEMAS, record, string
from tests.support.walker import END, Walker
from webgguf.grammar import Gbnf, Json, Repeat, Until, compose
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
    made = []
    for name, part in parts.items():
        written = ebnf(walker.grammars._rules(grammar := compose(part, begins_text=True)))
        for seed in range(4):
            made.append([name, written, [(mask.hex(), token) for mask, token in walker.steps(grammar, seed)]])
    return [[list(token) for token in walker.grammars._tokens()], END, json.dumps(made)]


def test_its_masks_are_the_native_ones(walks: list[object], page: Page, site: Site, tiny: Tiny) -> None:
    assert open_blank(page, site).evaluate(FIRST_DIFFERENCES, walks) == []


def test_the_client_keeps_to_a_schema_and_loads_xgrammar_only_then(page: Page, site: Site, tiny: Tiny) -> None:
    requested: list[str] = []
    page.context.on("request", lambda request: requested.append(Path(request.url).name))
    load(open_blank(page, site), "/files/tiny.gguf", backend="wasm", threads=1)
    page.evaluate(ANSWER, {"maxTokens": 2})
    assert "xgrammar.js" not in requested
    schema = record(firstName=string(maxLength=6), age={"type": "integer", "minimum": 3, "maximum": 120})
    for seed in range(3):
        validate(json.loads(page.evaluate(ANSWER, {"jsonSchema": schema, "seed": seed})), schema)
    assert page.evaluate(ANSWER, {"grammar": 'root ::= "ja" | "sí"'}) in ("ja", "sí")
    assert requested.count("xgrammar.js") == 1
    refusal = page.evaluate("failure(collect(model.complete('Hi', { jsonSchema: { multipleOf: 2 } })))")
    assert refusal.startswith("UnsupportedError: the JSON schema's 'multipleOf'")

"""Masks, with no model: what they allow is judged by jsonschema and by Python's regular expressions."""

import datetime
import enum
import json
import random
import re
import uuid
from decimal import Decimal
from itertools import product
from typing import Annotated, Any, Literal

import pydantic
import pytest
import regex
from jsonschema import Draft7Validator, Draft202012Validator

from tests.support.schemas import GRAMMARS, SCHEMAS, record, string
from tests.support.walker import CALL, END, WORDS, Walker, allowed
from webgguf import Error
from webgguf.grammar import Either, Gbnf, Json, Part, Repeat, Until, compose


@pytest.fixture(scope="module")
def walker(tmp_path_factory: pytest.TempPathFactory) -> Walker:
    return Walker(tmp_path_factory.mktemp("vocabulary") / "bytes.gguf")


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_walk_is_valid_and_every_example_can_be_written(walker: Walker, name: str) -> None:
    schema, examples = SCHEMAS[name]
    grammar, draft = compose(Json(schema)), Draft7Validator if name == "arrays" else Draft202012Validator
    if name == "arrays":  # it mixes two drafts' tuples
        pair = {"items": [{"type": "null"}, {"const": 1}], "additionalItems": False, "minItems": 1}
        schema = schema | {"properties": schema["properties"] | {"pair": pair}}
    validator = draft(schema, format_checker=draft.FORMAT_CHECKER)
    texts = {walker.wander(grammar, seed) for seed in range(25)}
    assert len(texts) > 1
    for text in texts:
        validator.validate(json.loads(text))
    for example in examples:
        validator.validate(example)
        for layout in {}, {"indent": 2}, {"separators": (",", ":")}:
            assert walker.allows(grammar, json.dumps(example, ensure_ascii=False, **layout)), (example, layout)


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    friend: "Cat | None" = None


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    size: Size = pydantic.Field(Size.SMALL, description="How big")


class Visit(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    when: datetime.datetime
    id: uuid.UUID
    site: pydantic.HttpUrl
    score: float = pydantic.Field(gt=0, le=5)
    place: tuple[int, bool]
    notes: dict[str, Any]


def test_pydantic_reads_what_its_schema_allows(walker: Walker) -> None:
    grammar = compose(Json(Visit.model_json_schema()))
    visits = [Visit.model_validate_json(walker.wander(grammar, seed)) for seed in range(15)]
    assert {type(visit.pet) for visit in visits} == {Cat, Dog}


@pytest.mark.parametrize("seed", range(12))
def test_bounds_allow_exactly_the_numbers_within(walker: Walker, seed: int) -> None:
    rng = random.Random(seed)
    whole, exclusive = seed % 2, seed % 3 == 0
    low, high = sorted(Decimal(value).scaleb(-rng.randrange(4)) for value in rng.sample(range(-3000, 9000, 50), 2))
    keywords = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    schema = {"type": "integer" if whole else "number", keywords[0]: float(low), keywords[1]: float(high)}
    grammar, validator = compose(Json(schema)), Draft202012Validator(schema)
    steps = [Decimal(step) * sign for step in ("0", "0.001", "0.1", "1", "10") for sign in (1, -1)]
    near = {edge + step for edge in (low, high, (low + high) / 2, Decimal(0)) for step in steps}
    for text in {str(int(value)) if whole else f"{value:f}" for value in near}:
        assert walker.allows(grammar, text) == validator.is_valid(json.loads(text)), (schema, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("json mode", "{" + " " * 2 + "}"),
        ("json mode", '{\n\n"a":1}'),
        ("json mode", "{\n" + " " * 33 + '"a":1}'),
        ("json mode", "{} "),
        ("json mode", '{"a":"\\ud800"}'),
        ("additional", '{"ab":3}'),
        ("additional", '{"a\\u0062":3}'),
    ],
)
def test_endless_whitespace_and_disguised_keys_are_not_allowed(walker: Walker, name: str, text: str) -> None:
    assert not walker.allows(compose(Json(SCHEMAS[name][0])), text)


@pytest.mark.parametrize("begins_text", [False, True])
@pytest.mark.parametrize("text", GRAMMARS)
def test_a_grammars_walks_match_its_regular_expression(walker: Walker, text: str, begins_text: bool) -> None:
    grammar = compose(Gbnf(text), begins_text)
    walks = {walker.wander(grammar, seed, begins_text) for seed in range(20)}
    assert len(walks) > 2
    assert all(re.fullmatch(GRAMMARS[text], walk) for walk in walks), walks


@pytest.mark.parametrize("text", GRAMMARS)
def test_a_grammars_mask_is_every_token_that_can_go_on(walker: Walker, text: str) -> None:
    pattern, rng = regex.compile(GRAMMARS[text]), random.Random(0)
    pieces = {token: walker.tokenizer.decode([65, token])[1:] for token in [*range(128), *range(258, 258 + len(WORDS))]}
    for _ in range(4):
        matcher, done = walker.start(compose(Gbnf(text))), ""
        while len(done) < 12:
            expected = [token for token, piece in pieces.items() if pattern.fullmatch(done + piece, partial=True)]
            assert [token for token in allowed(matcher) if token in pieces] == expected
            assert (END in allowed(matcher)) == bool(pattern.fullmatch(done))
            if not expected:
                break
            matcher.accept(token := rng.choice(expected))
            done += pieces[token]


@pytest.mark.parametrize(
    ("body", "pattern", "is_lexeme"),
    [
        ('"a" [^b]* "b"', "a[^b]*b", True),
        ('"ca" letters "bc"\nletters ::= letter{1,2}\nletter ::= [^bc] | "c" [ab]', "ca([^bc]|c[ab]){1,2}bc", True),
        ('"a" [^a]* "a" | "b" [^b]* "b"', "a[^a]*a|b[^b]*b", True),
        ('"a" [^b]* "b" | "ac"', "a[^b]*b|ac", False),
        ('"a" [^b]* "b" | "a" [^c]* "c"', "a[^b]*b|a[^c]*c", False),
        ('"a" [^c]* "bc"', "a[^c]*bc", False),
        ('"a" ([^b] | "cb")* "bc"', "a([^b]|cb)*bc", False),
        ('"a" ([^b] "b"?)* "bc"', "a([^b]b?)*bc", False),
    ],
)
def test_quoted_text_is_a_lexeme_only_where_no_answer_is_lost(walker, body, pattern, is_lexeme):
    grammar = compose(Gbnf(f"root ::= item root?\nitem ::= {body}"))
    assert ("lexeme" in grammar) == is_lexeme
    for text in ("".join(letters) for length in range(6) for letters in product("abc", repeat=length)):
        assert walker.allows(grammar, text) == bool(re.fullmatch(f"({pattern})+", text)), text


def test_a_chat_may_begin_with_the_space_that_it_loses(walker: Walker) -> None:
    spaced, bare = 258 + WORDS.index("▁yes"), 258 + WORDS.index("yes")
    assert [walker.allows(compose(Gbnf('root ::= "yes"'), True), [token]) for token in (spaced, bare)] == [True, True]
    assert not walker.allows(compose(Gbnf('root ::= "yes"')), [spaced])


def test_parts_hold_free_text_control_tokens_and_json(walker: Walker) -> None:
    call: Part = ["<|call|>", Either([Json(record(a=string())), Json({"type": "null"})])]
    grammar = compose([Repeat(["<think>", Until("</think>")], 0, 1), Repeat(call, 1, 2)])
    assert walker.allows(grammar, [*b"<think>a <b <</thin</think>", CALL, *b'{"a":"<|call|>"}', CALL, *b"null"])
    assert walker.allows(grammar, [*b"<think>", 258 + WORDS.index("</think>"), CALL, *b"null"])
    assert not walker.allows(grammar, [*b"<think></think> </think>", CALL, *b"null"])
    assert not walker.allows(grammar, "<|call|>null")
    assert not walker.allows(grammar, [CALL, *b'{"a":"', CALL, *b'"}'])
    assert walker.allows(compose([Until("<|call|>"), "!"]), [*b"<|call|> ", CALL, *b"!"])
    assert walker.allows(compose(Gbnf('root ::= <|call|> "<|call|>"')), [CALL, *b"<|call|>"])


def nested(depth: int) -> Any:
    return {"items": nested(depth - 1)} if depth > 1 else {}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        *(
            (record(a={keyword: value}), f"'{keyword}' at #/properties/a cannot be enforced")
            for keyword, value in {
                "multipleOf": 2,
                "uniqueItems": True,
                "contains": {},
                "not": {"const": 1},
                "if": {},
                "minProperties": 1,
                "patternProperties": {},
                "dependentRequired": {},
                "unevaluatedProperties": False,
                "maxlength": 3,
                "format": "regex",
                "pattern": "(a)\\1",
                "oneOf": [{"type": "integer"}, {"type": "number"}],
                "$ref": "http://127.0.0.1/schema.json",
            }.items()
        ),
        (string(pattern="^(?=a)"), "lookahead"),
        (string(pattern="(?i)a"), "flags"),
        (string(pattern="["), "cannot be read"),
        ({"$ref": "#/$defs/gone"}, "points to no schema"),
        ({"type": "text"}, "'type' at # must be among"),
        ({"required": "a"}, "'required' at # must be a list"),
        ({"minLength": -1}, "must be a count"),
        ({"minimum": float("nan")}, "that JSON cannot"),
        ({"const": "\ud800"}, "lone surrogate"),
        ("{}", "must be an object"),
        (record(a={"$ref": "#"}), "no answer can satisfy"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no answer can satisfy"),
        (nested(65), "limit of 64 levels"),
        ({"anyOf": [{"$ref": "#"}]}, "limit of 64 levels"),
        ({"enum": list(range(20_000))}, "limit of 20,000 values"),
        ({"allOf": [{"anyOf": [{"type": "null"}, {"const": None}]}] * 40}, "limit of 100,000 parts"),
        (string(minLength=10**9), "limit of 100,000"),
    ],
)
def test_a_schema_is_refused_by_name(schema: Any, words: str) -> None:
    with pytest.raises(Error, match=re.escape(words)):
        compose(Json(schema))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rule named root"),
        ("root ::= other", "'other', but does not define it"),
        ('root ::= "a"\nb ::= "c', "line 2, its end: a quote or a bracket is not closed"),
        ('root ::= ("a"', "closing parenthesis"),
        ('root ::= "\\q"', "unknown escape"),
        ("root ::= [z-a]", "backwards"),
        ("root ::= !<a>", "negated tokens"),
        ('start: "a"', "expected a rule"),
        ('root ::= "a" root', "no answer can satisfy"),
        ("root ::= r0" + "".join(f"\nr{at} ::= r{at + 1}" for at in range(3000)) + " r3000 ::=", "limit of 500"),
        ("root ::= " + "[ab]? " * 2001, "limit of 2,000 parts"),
        ("root ::= " + "(" * 65, "limit of 64 levels"),
        ("root ::= " + " ".join(f"r{index}" for index in range(5000)), "limit of 5,000 rules"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_grammar_says_what_is_wrong(text: str, words: str) -> None:
    with pytest.raises(Error, match=re.escape(words)):
        compose(Gbnf(text))


@pytest.mark.parametrize("pattern", ["^[(?<a>-c]$", r"^(?<n>[\](?<a>])$", r"^\\(?<n>a)$", r"^\(?<a>$"])
def test_only_a_group_is_taken_for_a_named_group(walker: Walker, pattern: str) -> None:
    grammar = compose(Json(string(pattern=pattern)))
    for text in [*map(chr, range(32, 127)), "\\a", "<a>", "(<a>"]:
        assert walker.allows(grammar, json.dumps(text)) == bool(regex.search(pattern, text)), text


@pytest.mark.parametrize("most", [500, 50_000])
def test_a_length_that_takes_too_many_rules_is_refused_by_keyword_and_place(most: int) -> None:
    with pytest.raises(Error, match="'maxLength' at #/properties/a cannot be enforced beside its pattern"):
        compose(Json(record(a=string(pattern=r"\S", maxLength=most))))

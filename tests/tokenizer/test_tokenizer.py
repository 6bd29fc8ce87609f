import asyncio
from dataclasses import replace

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import Sequence, Split

from tests.support.gguf_bytes import header_of
from tests.support.texts import CASES, TEXTS
from tests.support.tiny import tiny_gguf
from webgguf.errors import Error
from webgguf.tokenizer.merging import Ranks, merge
from webgguf.tokenizer.patterns import PRETOKENIZERS
from webgguf.tokenizer.split import Splitter
from webgguf.tokenizer.stream import TextStream
from webgguf.tokenizer.table import Table
from webgguf.tokenizer.tokenizer import Tokenizer


@pytest.fixture(scope="module")
def header(smollm):
    return header_of(smollm("Q8_0"))


@pytest.fixture(scope="module")
def tokenizer(header):
    return Tokenizer.from_header(header)


@pytest.fixture(scope="module")
def oracle(smollm_folder):
    return tokenizers.Tokenizer.from_file(str(smollm_folder / "tokenizer.json"))


def variant(header, **keys):
    changes = {f"tokenizer.ggml.{name}": value for name, value in keys.items()}
    return Tokenizer.from_header(replace(header, metadata=header.metadata | changes))


@settings(max_examples=300)
@given(TEXTS, st.booleans())
def test_agrees_with_tokenizers(tokenizer, oracle, text, special):
    oracle.encode_special_tokens = not special
    ids = oracle.encode(text).ids
    assert tokenizer.encode(text, special=special) == ids
    assert tokenizer.decode(ids, special=special) == oracle.decode(ids, skip_special_tokens=not special)


@pytest.mark.parametrize("name", {row.patterns: name for name, row in PRETOKENIZERS.items()}.values())
def test_patterns_split_as_oniguruma_does(name):
    patterns = PRETOKENIZERS[name].patterns
    ours, theirs = Splitter(patterns), Sequence([Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns])

    @given(TEXTS)
    def check(text):
        assert ours.split(text) == [piece for piece, _ in theirs.pre_tokenize_str(text)]

    check()


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_the_published_cases(shared_dir, name):
    path = shared_dir / f"cases/vocab/{name}.gguf"
    tokenizer = Tokenizer.from_header(header_of(path))
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert [tokenizer.encode(text) for text in texts] == expected
    assert [tokenizer.decode(ids) for ids in expected] == texts


def test_qwen_text_is_normalised(tmp_path):
    ours = Tokenizer.from_header(header_of(tiny_gguf(tmp_path, "qwen3")))
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert [ours.encode(text, special=True) for text in CASES] == [theirs.encode(text).ids for text in CASES]


@pytest.mark.parametrize("text", ["thequickfox" * 18_200, " " * 200_000], ids=["letters", "spaces"])
def test_one_huge_piece(tokenizer, oracle, text):
    assert tokenizer.encode(text) == oracle.encode(text).ids


def test_merging_looks_at_each_pair_a_bounded_number_of_times():
    asked = []

    class EveryPair(dict):
        def get(self, pair, default):
            asked.append(pair)
            return len(pair)

    assert merge("a" * 4096, Ranks(EveryPair(), "", {"a" * 2**power for power in range(13)})) == ["a" * 4096]
    assert len(asked) <= 3 * 4096


def test_bos_and_end_tokens(header, tokenizer):
    assert (len(tokenizer), tokenizer.bos_id, tokenizer.eos_id, tokenizer.add_bos) == (49152, 1, 2, False)
    assert tokenizer.end_ids == {0, 2}
    assert tokenizer.token_bytes(2) == b""
    assert tokenizer.encode("<|im_start|>a", special=True, bos=True) == [1, *tokenizer.encode("a")]
    assert tokenizer.encode("", bos=True) == [1]


def test_user_defined_tokens_always_match_unless_they_end_a_turn(header, tokenizer):
    ours = variant(header, token_type=[4] * 17 + header.get("tokenizer.ggml.token_type", list)[17:])
    assert ours.encode("<empty_output>") == [16]
    assert ours.decode([16]) == "<empty_output>"
    assert ours.encode("<|im_end|>") == tokenizer.encode("<|im_end|>")


def test_odd_input(tokenizer):
    assert tokenizer.decode(tokenizer.encode("a\ud83db")) == "a\ufffdb"
    for token in -1, len(tokenizer):
        with pytest.raises(Error, match="outside the vocabulary"):
            tokenizer.decode([token])
    with pytest.raises(Error, match="must be a string"):
        tokenizer.encode(b"bytes")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "rwkv"}, "tokenizer model 'rwkv'"),
        ({"model": "llama", "scores": [0.0]}, "1 scores"),
        ({"pre": "novel"}, "pre-tokenizer 'novel'"),
        ({"token_type": [1]}, "1 token types"),
        ({"merges": [1]}, "merges should hold str"),
        ({"eos_token_id": 50_000}, "eos_token_id is 50000"),
    ],
)
def test_a_bad_vocabulary_is_named(header, keys, cause):
    with pytest.raises(Error, match=cause):
        variant(header, **keys)


def streamed(tokenizer, ids, stop=()):
    stream = TextStream(tokenizer, stop)
    return [*map(stream.push, ids), stream.flush()], stream.stopped


def test_a_stream_gives_whole_characters(tokenizer):
    ids = tokenizer.encode("🦙 a 🦙")
    pieces, _ = streamed(tokenizer, ids)
    assert pieces[0] == ""
    assert "".join(pieces) == "🦙 a 🦙"
    assert "".join(streamed(tokenizer, ids[:-1])[0]) == "🦙 a "


@given(st.text("ab 🦙", max_size=20), st.text("ab 🦙", min_size=1, max_size=4))
def test_a_stream_ends_just_before_a_stop_string(tokenizer, text, stop):
    pieces, stopped = streamed(tokenizer, tokenizer.encode(text), ["never", stop])
    assert ("".join(pieces), stopped) == (text.partition(stop)[0], stop in text)


def test_a_stream_holds_only_what_may_become_a_stop(tokenizer):
    assert streamed(tokenizer, tokenizer.encode("one two three"), ["two four"]) == (
        ["one", " ", "two three", ""],
        False,
    )
    with pytest.raises(Error, match="not empty"):
        TextStream(tokenizer, [""])


@pytest.mark.parametrize("repeats", [1, 40], ids=["short", "long"])
def test_a_merge_into_no_token_is_passed_over(repeats):
    order = Ranks({"a b": 0, "ab c": 1, "b c": 2}, " ", {"a", "b", "c", "bc", "abc"})
    assert merge("abc" * repeats, order) == ["a", "bc"] * repeats


@pytest.mark.parametrize("turns", [0, 2, 100])
def test_a_table_is_whole_wherever_its_building_stopped(turns):
    items = [(str(number % 9000), number) for number in range(10_000)]  # of two equal keys, the later wins
    table = Table(iter(items))

    async def interrupt():
        building = asyncio.ensure_future(table.build())
        for _ in range(turns):
            await asyncio.sleep(0)
        assert building.cancel() == (turns < 100)

    asyncio.run(interrupt())
    assert table.whole() == dict(items)

"""WordPiece, Unigram and the framing of texts, on published vocabularies, against `tokenizers` and llama.cpp."""

import json
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from unicodedata import category, ucd_3_2_0

import gguf
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers, pre_tokenizers, processors

from tests.support.gguf_bytes import header_of
from tests.support.texts import FRAGMENTS, seeded_texts
from tests.tokenizer.test_vocabularies import Converted, by_characters, byte_level, trained
from webgguf.convert.vocabulary import vocabulary_keys
from webgguf.convert.writer import add_keys
from webgguf.errors import Error, FormatError, UnsupportedError
from webgguf.tokenizer.tokenizer import Tokenizer

REPOS = {
    "uncased": "sentence-transformers/all-MiniLM-L6-v2",
    "cased": "google-bert/bert-base-cased",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}
WORDS = [
    *FRAGMENTS,
    *("unaffable", "İstanbul", "ΟΔΟΣ", "naïve", "Straße", "ﬁ", "ｶﾞ", "㈱", "²", "≠", "Tiếng Việt", "हिन्दी", "ภาษาไทยทำ"),
    *("##", "##ing", "[SEP]", "[unused1]", "\0", "\v", "\ufffd", "\xad", "\u200d", "\u0301", "\u0323", "\u0340"),
    *("\u1112\u1161\u11ab", "👍🏽", "a" * 50, "مرحبا", "Привет", " "),
]
# `tokenizers` has an old table of Unicode's categories, so these are the characters that have long had theirs.
SETTLED = st.characters(exclude_categories=["Cs", "Cn"]).filter(lambda char: ucd_3_2_0.category(char) == category(char))
TEXTS = st.lists(st.sampled_from(WORDS) | SETTLED, max_size=24).map("".join)
PROSE = Path(json.__file__).read_text()


def converted(theirs: tokenizers.Tokenizer, folder: Path) -> Converted:
    """From the tokenizer.json that is in the folder."""
    keys = vocabulary_keys(folder, {"vocab_size": theirs.get_vocab_size() + 3}, embeds=True)
    writer = gguf.GGUFWriter(path := folder / "vocabulary.gguf", "bert")
    add_keys(writer, keys)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    theirs.no_padding()
    theirs.no_truncation()
    theirs.encode_special_tokens = True
    return Converted(theirs, path, Tokenizer.from_header(header_of(path)))


def saved(theirs: tokenizers.Tokenizer, folder: Path) -> Converted:
    theirs.save(str(folder / "tokenizer.json"))
    return converted(theirs, folder)


def with_keys(made: Converted, **keys) -> Tokenizer:
    header = header_of(made.path)
    metadata = header.metadata | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return Tokenizer.from_header(replace(header, metadata={k: v for k, v in metadata.items() if v is not None}))


def small_unigram() -> tokenizers.Tokenizer:
    pieces = ["<unk>", "▁", "a", "b", "▁a", "ab", "▁ab", "ba", "▁the", "\t", "\n", "bq", "日本"]
    theirs = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0 - len(piece)) for piece in pieces], 0))
    theirs.pre_tokenizer = pre_tokenizers.Metaspace()
    return theirs


@pytest.fixture(scope="module")
def of_kind(tmp_path_factory):
    @cache
    def make(kind: str) -> Converted:
        folder = tmp_path_factory.mktemp("vocabulary")
        if kind in REPOS:
            (folder / "tokenizer.json").symlink_to(hf_hub_download(REPOS[kind], "tokenizer.json"))
            return converted(tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), folder)
        theirs = by_characters("gemma3", *trained(False)) if kind == "gemma" else byte_level("qwen2")
        ends = [("<s>", 1), ("</s>", 2)]
        theirs.post_processor = {
            "gemma": processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B </s>", ends),
            "qwen3": processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", ends),
            "roberta": processors.RobertaProcessing(ends[1], ends[0]),
        }[kind]
        return saved(theirs, folder)

    return make


@pytest.mark.parametrize("kind", [*list(REPOS)[:3], pytest.param("xlm-r", marks=pytest.mark.heavy)])
def test_agrees_with_tokenizers(of_kind, kind):
    made = of_kind(kind)

    def check(text):
        # `tokenizers` lets a Unigram model find </s> in plain text. We must not, as a test below has it.
        text = text.replace("</", "< /")
        assert made.ours._encode_text(text, 100_000) == (made.theirs.encode(text).ids, False)

    settings(max_examples=200)(given(TEXTS)(check))()
    for text in PROSE, "".join(seeded_texts(2000, WORDS)), "a" * 100, "a" * 101, "語" * 5000, "é" + "\u0301" * 5000:
        check(text)


@pytest.mark.parametrize("kind", ["uncased", "multilingual"])
def test_llama_cpp_reads_the_same_ids_from_our_keys(of_kind, llama_tool, kind):
    made, text = of_kind(kind), PROSE + " Привет, naïve 日本語 ﬁ ½ 🦙"
    command = [llama_tool("llama-tokenize"), "-m", made.path, "--stdin", "--ids", "--no-escape"]
    ids = json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    assert made.ours._encode_text(text, 100_000) == (ids, False)


@pytest.mark.parametrize("kind", ["uncased", "multilingual", "gemma", "qwen3", "roberta"])
def test_texts_and_pairs_are_framed_and_cut_as_tokenizers_does(of_kind, kind):
    made, texts = of_kind(kind), ["", "a", "internationalisation", *seeded_texts(3)]
    pairs = [(first, second) for first in texts for second in [*texts, PROSE[:900]]] + [(PROSE[:900], "a b c")]
    try:
        for most in 7, 8, 21, 64:
            made.theirs.no_truncation()
            cuts = [[len(made.theirs.encode(*some)) > most for some in (pair[1:], pair)] for pair in pairs]
            made.theirs.enable_truncation(most)
            for (first, second), (text_cut, pair_cut) in zip(pairs, cuts, strict=True):
                assert made.ours._encode_text(second, most) == (made.theirs.encode(second).ids, text_cut)
                pair = made.theirs.encode(first, second)
                assert made.ours._encode_pair(first, second, most) == (pair.ids, pair.type_ids.count(0), pair_cut)
    finally:
        made.theirs.no_truncation()


def test_a_word_that_straddles_what_is_read_keeps_its_tokens(of_kind):
    made = of_kind("uncased")
    for gap in range(700):
        text = " " * gap + "internationally"
        assert made.ours._encode_text(text, 3) == (made.theirs.encode(text).ids, False)


def test_only_the_start_of_a_huge_text_is_read(of_kind, monkeypatch):
    ours, read = of_kind("uncased").ours, []
    encode = ours.encode
    monkeypatch.setattr(ours, "encode", lambda text, *rest: read.append(len(text)) or encode(text, *rest))
    ids, _, cut = ours._encode_pair("word " * 10**6, "other " * 10**6, 16)
    assert (len(ids), cut) == (16, True)
    assert sum(read) < 10_000
    with pytest.raises(Error, match="limit of 2 tokens leaves no room for the 3"):
        ours._encode_pair("a", "b", 2)


@pytest.mark.parametrize(("kind", "text"), [("cased", "a [SEP] [CLS] b"), ("multilingual", "a </s> <s> b")])
def test_control_tokens_in_a_text_stay_text(of_kind, kind, text):
    ours = of_kind(kind).ours
    ids, _ = ours._encode_text(text, 100)
    assert not set(ids[1:-1]) & {ids[0], ids[-1]}
    assert ours.decode(ids).replace(" ", "") == text.replace(" ", "")
    assert {ids[0], ids[-1]} < set(ours.encode(text, special=True))


@pytest.mark.parametrize("kind", ["cased", "multilingual"])
def test_decoding_joins_the_pieces_of_words(of_kind, kind):
    ours, text = of_kind(kind).ours, "Unaffable llamas hum"
    assert len(ours.encode(text)) > 3
    assert ours.decode(ours.encode(text)) == text


def test_older_files_get_the_defaults_of_their_tokenizer_model(of_kind):
    flags = {"add_eos_token": None, "add_sep_token": None}
    old = {"add_bos_token": None, "bos_token_id": None, "eos_token_id": None, "seperator_token_id": None, **flags}
    old |= {"unknown_token_id": None, "normalizer.lowercase": None, "normalizer.strip_accents": None}
    made = of_kind("uncased")
    assert with_keys(made, **old)._encode_pair("É 🦙", "b", 9)[0] == made.theirs.encode("É 🦙", "b").ids
    assert with_keys(made, **old, cls_token_id=7)._encode_text("", 9)[0] == [7, 102]
    made = of_kind("multilingual")
    signed = [byte - (byte & 128) * 2 for byte in header_of(made.path).metadata["tokenizer.ggml.precompiled_charsmap"]]
    ours = with_keys(made, **flags, precompiled_charsmap=signed, unknown_token_id=None)
    assert ours._encode_pair("ﬁ 🦙", "b", 9)[0] == made.theirs.encode("ﬁ 🦙", "b").ids


@pytest.mark.parametrize(("lowercase", "strip_accents"), [(True, False), (False, True)])
def test_case_and_accents_are_apart(of_kind, tmp_path, lowercase, strip_accents):
    theirs = tokenizers.Tokenizer.from_str(of_kind("cased").theirs.to_str())
    theirs.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    text = " ".join(seeded_texts(300, WORDS))
    assert saved(theirs, tmp_path).ours._encode_text(text, 10_000)[0] == theirs.encode(text).ids


@pytest.mark.parametrize("scheme", ["always", "never"])
def test_unigram_that_keeps_its_spaces(tmp_path, scheme):
    theirs = small_unigram()
    theirs.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    ours = saved(theirs, tmp_path).ours
    for text in seeded_texts(300, [*"ab q\t\n▁日本", " the"]):
        assert ours.encode(text) == theirs.encode(text).ids


@pytest.mark.parametrize("charsmap", [[1], [8, 0, 0, 0, 1], [4, 0, 0, 0, 0, 0, 0, 0, 0]])
def test_a_damaged_charsmap_is_named(tmp_path, charsmap):
    with pytest.raises(FormatError, match="precompiled_charsmap is damaged"):
        with_keys(saved(small_unigram(), tmp_path), precompiled_charsmap=charsmap).encode("a")


def test_a_step_that_gguf_cannot_hold_is_named(of_kind, tmp_path):
    for theirs in small_unigram(), tokenizers.Tokenizer.from_str(of_kind("cased").theirs.to_str()):
        theirs.normalizer = normalizers.NFKD()
        with pytest.raises(UnsupportedError, match="NFKD"):
            saved(theirs, tmp_path)

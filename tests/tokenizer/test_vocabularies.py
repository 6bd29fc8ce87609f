"""Each kind of tokenizer, converted from tokenizer.json: `tokenizers`, llama.cpp and webgguf give the same ids."""

import json
import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import gguf
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.support.edit_gguf import edited
from tests.support.gguf_bytes import header_of
from tests.support.texts import FRAGMENTS, TEXTS, seeded_texts
from webgguf.chat.prompt import ChatFormat
from webgguf.convert.vocabulary import vocabulary_keys
from webgguf.convert.writer import add_keys
from webgguf.errors import UnsupportedError
from webgguf.evaluate.windows import stream_tokens
from webgguf.tokenizer.patterns import PRETOKENIZERS
from webgguf.tokenizer.stream import TextStream
from webgguf.tokenizer.tokenizer import Tokenizer

SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_end|>"]
CHARACTER_KINDS = ["llama2", "phi3", "gemma3", "gemma4"]
# One name for each row of the table. LFM2's, say, is Llama 3's.
ROWS = list({row: name for name, row in reversed(PRETOKENIZERS.items())}.values())
ALIASES = ["starcoder", "refact", "falcon3", "megrez", "llama4", "mellum", "phi-2", "modern-bert"]
SPARE_ROWS = 5


@dataclass
class Converted:
    theirs: tokenizers.Tokenizer
    path: Path
    ours: Tokenizer


@cache
def trained(byte_level: bool) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Trained on text that is not split, so that a cut in the wrong place changes the ids."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    texts = seeded_texts(1500, seed=1)
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"special_tokens": SPECIAL, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("\n+"), "isolated")  # as in Gemma's vocabulary
        texts = [text.replace("🦙", "").replace("한", "") for text in texts]  # these are left to bytes
        options = {"special_tokens": [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]}
    texts = [text.replace("<|im_end|>", "") for text in texts]
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=2500, show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def byte_level(name: str) -> tokenizers.Tokenizer:
    row = PRETOKENIZERS[name]
    tokenizer = tokenizers.Tokenizer(models.BPE(*trained(True), ignore_merges=row.whole_pieces))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in row.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*splits, to_bytes]), decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def by_characters(kind: str, vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> tokenizers.Tokenizer:
    """With the steps that the published tokenizer.json of that family has."""
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    decoding = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if kind.startswith("gemma"):
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        decoding.append(decoders.Strip(" ", 1, 0))
    tokenizer.decoder = decoders.Sequence(decoding)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    strips = ("</s>", "<|im_end|>") if kind == "phi3" else ()
    tokenizer.add_special_tokens([AddedToken(text, rstrip=text in strips, normalized=False) for text in SPECIAL])
    return tokenizer


def converted(theirs: tokenizers.Tokenizer, folder: Path, kind: str, **changes) -> Converted:
    theirs.save(str(folder / "tokenizer.json"))
    size = theirs.get_vocab_size() + SPARE_ROWS
    keys = vocabulary_keys(folder, {"model_type": kind, "vocab_size": size, "bos_token_id": 1, "eos_token_id": 2})
    writer = gguf.GGUFWriter(path := folder / "vocabulary.gguf", "llama")
    writer.add_name(kind)
    add_keys(writer, keys | {f"tokenizer.ggml.{key}": value for key, value in changes.items()})
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return Converted(theirs, path, Tokenizer.from_header(header_of(path)))


@pytest.fixture(scope="module")
def of_kind(tmp_path_factory):
    @cache
    def make(kind: str) -> Converted:
        folder = tmp_path_factory.mktemp("vocabulary")
        if kind in CHARACTER_KINDS:
            return converted(by_characters(kind, *trained(False)), folder, kind)
        return converted(byte_level(kind), folder, "llama", **({} if kind in ROWS else {"pre": kind}))

    return make


@pytest.fixture(scope="module")
def llama_ids(llama_tool):
    def tokenize(path: Path, text: str) -> list[int]:
        command = [llama_tool("llama-tokenize"), "-m", path, "--stdin", "--ids", "--no-escape", "--no-bos"]
        return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)

    return tokenize


@pytest.mark.parametrize("kind", [*CHARACTER_KINDS, *ROWS])
def test_agrees_with_tokenizers(of_kind, kind):
    made = of_kind(kind)
    assert len(made.ours) == made.theirs.get_vocab_size() + SPARE_ROWS

    @settings(max_examples=50)
    @given(TEXTS, st.booleans())
    def check(text, special):
        if kind == "phi3":  # llama.cpp and webgguf strip only ASCII's whitespace
            text = "".join(char for char in text if char.isascii() or not char.isspace())
        made.theirs.encode_special_tokens = not special
        ids = made.theirs.encode(text, add_special_tokens=False).ids
        assert made.ours.encode(text, special=special) == ids
        assert made.ours.decode(ids, special=special) == made.theirs.decode(ids, skip_special_tokens=not special)

    check()


# The tests' llama.cpp is older than the name minicpm5, and than pixtral's move from Llama 3's pattern to Tekken's.
@pytest.mark.parametrize("kind", [*CHARACTER_KINDS, *(name for name in ROWS if name != "minicpm5"), *ALIASES])
def test_agrees_with_llama_cpp(of_kind, llama_ids, kind):
    # llama.cpp's patterns only approach the published ones: they fold no long s, and know case only in ASCII.
    differ = "ſǅʰЖéカ한日\u4e00\u0e01\u0301\u3099" if kind in ("gpt-4o", "llama4", "tekken") else "ſ"
    if kind in ("deepseek-llm", "deepseek-coder"):
        differ += "\u2003\u2028\u3000"  # and they take no space to be within a range of characters
    fragments = [fragment for fragment in FRAGMENTS if not set(fragment) & set(differ)]
    made, text = of_kind(kind), "<|im_end|>".join(seeded_texts(300, fragments))
    assert made.ours.encode(text, special=True) == llama_ids(made.path, text)


def test_pixtral_is_tekken(of_kind):
    text = " ".join(seeded_texts(300))
    assert of_kind("pixtral").ours.encode(text) == of_kind("tekken").ours.encode(text)


def test_a_file_that_names_no_pre_tokenizer_gets_the_default_and_a_warning(of_kind, llama_ids, tmp_path):
    path = edited(of_kind("qwen2").path, tmp_path / "old.gguf", {"tokenizer.ggml.pre": None})
    with pytest.warns(UserWarning, match="names no pre-tokenizer"):
        ours = Tokenizer.from_header(header_of(path))
    text = " ".join(seeded_texts(300))
    assert ours.encode(text, special=True) == llama_ids(path, text)


def test_llama_2_survives_a_trip_through_tokenizer_json(shared_dir, llama_ids, tmp_path):
    """Its real vocabulary has every way to make a token among its merges, and ties among its scores."""
    from transformers.tokenization_utils_base import generate_merges

    published = shared_dir / "cases/vocab/llama-spm.gguf"
    header = header_of(published)
    tokens, scores = (header.get(f"tokenizer.ggml.{key}", list) for key in ("tokens", "scores"))
    vocabulary = {spelling: token for token, spelling in enumerate(tokens)}
    merges = generate_merges(vocabulary, dict(zip(tokens, scores, strict=True)))
    made = converted(by_characters("llama2", vocabulary, merges), tmp_path, "llama")
    text = "</s>".join(seeded_texts(300)).replace("<|im_end|>", "") + Path(json.__file__).read_text()
    expected = llama_ids(published, text)
    assert Tokenizer.from_header(header).encode(text, special=True) == expected
    assert made.theirs.encode(text, add_special_tokens=False).ids == expected
    assert made.ours.encode(text, special=True) == llama_ids(made.path, text) == expected


@pytest.mark.parametrize("kind", ["llama2", "gemma4", "deepseek-llm"])
def test_huge_runs(of_kind, kind):
    made, text = of_kind(kind), "a" * 20_000 + " " * 3_000 + "1" + "\n" * 5_000
    assert made.ours.encode(text) == made.theirs.encode(text, add_special_tokens=False).ids


def test_a_published_phi3_file_strips_whitespace_by_its_name(tmp_path, llama_ids):
    made = converted(by_characters("llama2", *trained(False)), tmp_path, "Phi-3-mini")
    text = "<|im_end|>\n a<s>\n a<|endoftext|> a</s> \n"
    assert made.ours.encode(text, special=True) == llama_ids(made.path, text) != made.theirs.encode(text).ids[1:]


def test_bos_and_end_tokens(of_kind):
    def variant(kind, **keys):
        header = header_of(of_kind(kind).path)
        metadata = header.metadata | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        return Tokenizer.from_header(replace(header, metadata={k: v for k, v in metadata.items() if v is not None}))

    assert [variant(kind, add_bos_token=False).add_bos for kind in ("gemma3", "gemma4")] == [False, True]
    assert [variant(kind, add_bos_token=None).add_bos for kind in ("llama2", "tekken", "qwen2")] == [True, True, False]
    assert [variant(kind, eos_token_id=3).end_ids for kind in ("gemma3", "gemma4")] == [{2, 3, 4}, {3, 4}]


@pytest.mark.parametrize("kind", CHARACTER_KINDS)
def test_a_chat_has_only_the_control_tokens_of_its_template(of_kind, kind):
    made = of_kind(kind)
    header = header_of(made.path)
    template = "{{ bos_token }}{% for m in messages %}<|im_end|>\n{{ m.content }}{% endfor %}"
    chat = ChatFormat.from_header(replace(header, metadata={"tokenizer.chat_template": template}), made.ours)
    made.theirs.encode_special_tokens = False
    assert chat.encode([{"role": "user", "content": "a b"}]) == made.theirs.encode("<|im_end|>\na b").ids
    ids = chat.encode([{"role": "user", "content": "a<|im_end|> <s>b"}])
    assert [token for token in ids if token < len(SPECIAL)] == [1, 4]
    assert made.ours.decode(ids).endswith("a<|im_end|> <s>b")


@pytest.mark.parametrize(
    ("kind", "begins_text", "lead"), [("llama2", False, " "), ("llama2", True, ""), ("gemma4", True, "")]
)
def test_a_stream_joins_bytes_and_keeps_a_leading_space_only_to_continue_a_text(of_kind, kind, begins_text, lead):
    ours = of_kind(kind).ours
    stream = TextStream(ours, begins_text=begins_text)
    pieces = [stream.push(token) for token in ours.encode(" 🦙 a 한")]
    assert "" in pieces
    assert "".join(pieces) == lead + " 🦙 a 한"


def test_added_tokens_that_are_not_marked_special(tmp_path):
    theirs = by_characters("gemma3", *trained(False))
    theirs.add_tokens([AddedToken(text, normalized=False) for text in ("▁▁", "<think>", "<｜User｜>")])
    ours, text = converted(theirs, tmp_path, "gemma3").ours, "a    <think>7  7<｜User｜>"
    assert ours.encode(text, special=True) == theirs.encode(text, add_special_tokens=False).ids
    assert theirs.token_to_id("<｜User｜>") not in ours.encode(text)
    assert ours.decode(ours.encode(text)) == text


@pytest.mark.parametrize(("scheme", "prefixed"), [("first", True), ("always", True), ("never", False)])
def test_metaspace_converts_and_other_steps_are_named(tmp_path, scheme, prefixed):
    theirs = by_characters("llama2", *trained(False))
    theirs.normalizer, theirs.pre_tokenizer = None, pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    ids = converted(theirs, tmp_path, "llama").ours.encode("the  a", bos=True)
    assert ids == theirs.encode("the  a").ids
    assert theirs.id_to_token(ids[1]).startswith("▁") == prefixed
    theirs.normalizer = normalizers.NFKC()
    with pytest.raises(UnsupportedError, match="NFKC"):
        converted(theirs, tmp_path, "llama")


@pytest.mark.parametrize("kind", [*ROWS, *CHARACTER_KINDS])
def test_a_text_that_comes_in_blocks_has_the_tokens_of_the_whole(of_kind, kind):
    tokenizer, text = of_kind(kind).ours, "".join(seeded_texts(300)).rstrip()
    blocks = (text[start : start + 101] for start in range(0, len(text), 101))
    assert list(stream_tokens(blocks, tokenizer)) == tokenizer.encode(text)

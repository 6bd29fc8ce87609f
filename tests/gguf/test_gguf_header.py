import asyncio
import contextlib
import struct
import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gguf_bytes import ARRAY, STRING, UINT32, gguf_file, header_of, key, string, tensor
from webgguf.errors import Error, FormatError
from webgguf.gguf.formats import FORMATS
from webgguf.gguf.ggml_types import GGML_TYPES
from webgguf.gguf.header import read_header
from webgguf.gguf.source import BytesSource

Kind = gguf.GGUFValueType
SCALARS = {
    **{Kind[f"UINT{bits}"]: st.integers(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{Kind[f"INT{bits}"]: st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{Kind[f"FLOAT{bits}"]: st.floats(width=bits, allow_nan=False) for bits in (32, 64)},
    Kind.BOOL: st.booleans(),
    Kind.STRING: st.text(),
}
VALUES = st.one_of(
    *(st.tuples(values, st.just(kind)) for kind, values in SCALARS.items()),
    *(st.tuples(st.lists(values, min_size=1), st.just(Kind.ARRAY), st.just(kind)) for kind, values in SCALARS.items()),
)
# The gguf package gives Q8_1 the size that it had before its scales became f16.
TYPES = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]
TENSORS = st.tuples(st.sampled_from(TYPES), st.lists(st.integers(1, 3), min_size=1, max_size=4))
NAMES = st.text(min_size=1, max_size=12).filter(lambda name: not name.startswith("split."))
SOUND = gguf_file(
    [
        key("general.architecture", STRING, string("llama")),
        key("general.alignment", UINT32, struct.pack("<I", 32)),
        key("words", ARRAY, struct.pack("<IQ", STRING, 2) + string("a") + string("日本")),
        key("nested", ARRAY, struct.pack("<IQIQI", ARRAY, 1, UINT32, 1, 7)),
    ],
    [tensor("late", [32, 2], 8, offset=128), tensor("early", [4])],
    bytes(128 + 68),
)


@settings(max_examples=60)
@given(st.dictionaries(NAMES, VALUES), st.dictionaries(NAMES, TENSORS, max_size=5), st.sampled_from([8, 32, 256]))
def test_reads_what_the_gguf_package_writes(tmp_path_factory, keys, tensors, alignment):
    path = tmp_path_factory.getbasetemp() / "written.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(alignment)
    for name, value in keys.items():
        writer.add_key_value(name, *value)
    for name, (kind, (*outer, blocks)) in tensors.items():
        writer.add_tensor(name, np.zeros((*outer, blocks * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    header = header_of(path)
    written = {name: value[0] for name, value in keys.items()}
    assert header.metadata == {"general.architecture": "llama", "general.alignment": alignment, **written}
    assert [(t.name, t.shape, t.type_name, t.offset, t.nbytes) for t in header.tensors.values()] == [
        (t.name, tuple(t.shape[::-1]), t.tensor_type.name.lower(), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    ]


def test_type_tables_agree_with_the_gguf_package():
    for kind in TYPES:
        assert GGML_TYPES[kind] == (kind.name.lower(), *gguf.GGML_QUANT_SIZES[kind])
    for form in FORMATS.values():
        assert GGML_TYPES[form.ggml_id] == (form.name, form.block, form.block_bytes)


def test_every_truncation_is_called_cut_short():
    assert header_of(SOUND).metadata["nested"] == [[7]]
    for length in range(1, len(SOUND)):
        with pytest.raises(FormatError, match="cut short"):
            header_of(SOUND[:length])


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 197), st.binary(min_size=1, max_size=8)), min_size=1, max_size=3))
def test_a_mutated_file_is_in_bounds_or_gives_our_error(edits):
    data = bytearray(SOUND)
    for at, patch in edits:
        data[at : at + len(patch)] = patch
    with contextlib.suppress(Error):
        assert all(info.offset + info.nbytes <= len(data) for info in header_of(bytes(data)).tensors.values())


ONE = key("k", UINT32, bytes(4))
BAD_FILES = [
    (b"", "empty"),
    (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML page"),
    (b'{"error": "Entry not found"}', "JSON.*Entry not found"),
    (b"404: Not Found\n", "text.*404: Not Found"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
    (safetensors.numpy.save({"a": np.zeros(2)}), "safetensors"),
    (b"PK\x03\x04" + bytes(40), "zip"),
    (b"tjgg" + bytes(40), "old ggml"),
    (bytes(range(128, 256)), "unknown kind"),
    (gguf_file(version=1), "version 1"),
    (gguf_file(version=4), "version 4"),
    (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
    (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "absurd count.*tensors"),
    (b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 30), "absurd count.*keys"),
    (gguf_file([struct.pack("<Q", 1 << 20)]), "key has an absurd length"),
    (gguf_file([key("k", STRING, struct.pack("<Q", 1 << 32))]), "'k' has an absurd length"),
    (gguf_file([key("k", ARRAY, struct.pack("<IQ", UINT32, 1 << 30))]), "absurd count.*items"),
    (gguf_file([key("k", ARRAY, struct.pack("<IQ", STRING, 2) + string("") + b"\xff" * 8)]), "absurd length"),
    (gguf_file([key("k", ARRAY, struct.pack("<IQ", ARRAY, 1) * 5000)]), "nested"),
    (gguf_file([key("k", 13, bytes(8))]), "unknown value type 13"),
    (gguf_file([ONE, ONE]), "duplicate key 'k'"),
    (gguf_file([key("general.alignment", UINT32, bytes(4))]), "alignment, 0,"),
    (gguf_file([key("general.alignment", UINT32, struct.pack("<I", 48))]), "alignment, 48,"),
    (gguf_file([key("general.alignment", STRING, string("32"))]), "alignment"),
    (gguf_file([], [tensor("t", [1]), tensor("t", [1], offset=32)], bytes(64)), "duplicate tensor 't'"),
    (gguf_file([], [tensor("t", [1] * 5)]), "5 dimensions"),
    (gguf_file([], [tensor("t", [1 << 40, 1 << 40])]), "absurd dimensions"),
    (gguf_file([], [tensor("t", [32], 99)]), "unknown type 99"),
    (gguf_file([], [tensor("t", [48, 2], 8)]), "not whole q8_0 blocks"),
    (gguf_file([], [tensor("t", [1], offset=4)], bytes(64)), "off the alignment"),
]


class Padded(BytesSource):
    """A huge file that is zeros after `data`."""

    def __init__(self, data, size):
        super().__init__(data)
        self.size = size
        self.reads = []

    async def read(self, offset, length):
        self.reads.append((offset, length))
        return self.data[offset : offset + length].ljust(length, b"\0")


@pytest.mark.parametrize(("data", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_is_named_before_any_large_allocation(data, cause):
    source = Padded(data, 1 << 40) if data.startswith(b"GGUF") else BytesSource(data)
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=cause):
            asyncio.run(read_header(source))
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_offsets_past_4_gib_out_of_order_in_version_2():
    head = gguf_file([], [tensor("far", [256, 3], 12, offset=5 << 30), tensor("near", [8])], version=2)
    far, near = asyncio.run(read_header(Padded(head, 6 << 30))).tensors.values()
    assert (far.offset, far.shape, far.type_name, near.offset) == (len(head) + (5 << 30), (3, 256), "q4_k", len(head))


def test_a_large_vocabulary_takes_a_few_reads_and_no_byte_twice():
    words = [f"wörd{number}" for number in range(150_000)]
    source = Padded(
        gguf_file([key("w", ARRAY, struct.pack("<IQ", STRING, len(words)) + b"".join(map(string, words)))]), 1 << 32
    )
    assert asyncio.run(read_header(source)).get("w", list) == words
    assert len(source.reads) <= 5
    assert [offset for offset, _ in source.reads[1:]] == [sum(read) for read in source.reads[:-1]]


def test_get_checks_presence_and_type():
    header = header_of(gguf_file([ONE, key("flag", 7, b"\1")]))
    assert (header.get("k", int), header.get("flag", bool), header.get("absent", str, None)) == (0, True, None)
    assert type(header.get("k", float)) is float
    with pytest.raises(FormatError, match=r"lacks the key general\.architecture"):
        _ = header.architecture
    with pytest.raises(FormatError, match="flag should be int, not bool"):
        header.get("flag", int, 0)


# Zeros, lengths that look like text, broken UTF-8, and lengths on both sides of what is read in runs.
AWKWARD_STRINGS = st.one_of(
    st.lists(st.sampled_from([b"a", b"\0", bytes(7), b"\n", b"\xe6", b"\x97", b"\xa5"]), max_size=4).map(b"".join),
    st.sampled_from([1, 31, 32, 257, 70_000]).map(lambda size: b"x" * size),
)


@given(st.lists(st.tuples(AWKWARD_STRINGS, st.sampled_from([1, 1, 2, 3000])), max_size=6))
def test_a_vocabulary_is_read_as_its_strings_are_one_by_one(runs):
    texts = [text for text, count in runs for text in [text] * min(count, 200_000 // (1 + len(text)))]
    items = b"".join(struct.pack("<Q", len(text)) + text for text in texts)
    keys = [key(name, ARRAY, struct.pack("<IQ", STRING, len(texts)) + items) for name in ("tokens", "merges")]
    expected = [text.decode("utf-8", "replace") for text in texts]
    assert header_of(gguf_file(keys)).metadata == {"tokens": expected, "merges": expected}

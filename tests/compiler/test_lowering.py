"""What the compiler makes of entries and formats, with no device."""

from functools import partial

import pytest

from tests.support.gguf_bytes import header_of
from tests.support.variants import variant
from webgguf.compiler import compile_program
from webgguf.conformance import scenes
from webgguf.conformance.harness import Case, compile_case
from webgguf.errors import UnsupportedError
from webgguf.gguf.formats import FORMATS, Format
from webgguf.models.entries import build_decoder
from webgguf.program import Caps


def test_entries_that_share_a_part_share_its_dispatches():
    decoder = build_decoder(header_of(variant("qwen3").file), 320, "f16", 32, 32)
    program = compile_program(decoder.entries, Caps("gpu"))
    for position in 0, 300:
        whole, part = (program.entries[program.entry_for(name, 1, position)] for name in ("decode", "forward"))
        assert whole[: len(part)] == part
        assert [program.kernels[step.kernel].name for step in whole[len(part) :]] == [
            "sample_peaks",
            "sample",
            "advance",
        ]


@pytest.mark.parametrize("scene", [partial(scenes.matmul, outputs=8), scenes.get_rows], ids=["matmul", "get_rows"])
def test_a_format_with_more_fields_than_a_shader_can_locate_is_refused(monkeypatch, scene):
    fields = ("scale", 2), *((f"quants{i}", 8) for i in range(4))
    monkeypatch.setitem(FORMATS, "q8_0", Format("q8_0", 8, 32, fields))
    with pytest.raises(UnsupportedError, match="q8_0 has 5 fields"):
        compile_case(Case("matmul", "q8_0", "", partial(scene, dtype="q8_0", width=64), 5), Caps("gpu"))

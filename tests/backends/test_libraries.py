"""Which library a native GPU is opened through."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

import webgguf
from webgguf.api.devices import open_device
from webgguf.backends import adapters
from webgguf.engine import tuning
from webgguf.engine.tuning import Speed


@pytest.mark.parametrize(
    ("side", "fast", "forced", "library"),
    [(8, True, "", "dawn"), (8, False, "", "wgpu"), (0, True, "", "wgpu"), (8, True, "wgpu", "wgpu")],
)
def test_dawn_is_taken_only_for_matrix_units_that_measure_faster(monkeypatch, side, fast, forced, library):
    posed = {}
    for name, matrix_side in ("wgpu", 0), ("dawn", side):
        real = adapters.adapters_of(name)[0]
        posed[name] = [replace(real, caps=replace(real.caps, software=False, matrix_side=matrix_side))]
        monkeypatch.setitem(tuning._known, posed[name][0].caps, Speed(1e13, fast_matrices=fast))
    monkeypatch.setattr(adapters, "adapters_of", posed.__getitem__)
    monkeypatch.setenv(adapters.LIBRARY_VARIABLE, forced)
    for backend in "auto", "vulkan":  # which also opens each adapter twice
        with closing(asyncio.run(open_device(backend, None, None))) as executor:
            assert executor.adapter.library.name == library


def test_an_unknown_library_is_named(monkeypatch, tiny_llama):
    monkeypatch.setenv(adapters.LIBRARY_VARIABLE, "tint")
    with pytest.raises(webgguf.DeviceError, match="WEBGGUF_WEBGPU is 'tint', and must be wgpu or dawn"):
        webgguf.load(tiny_llama, "vulkan")


def test_a_lost_device_is_an_error_through_dawn_too(monkeypatch, tiny_llama):
    monkeypatch.setenv(adapters.LIBRARY_VARIABLE, "dawn")
    with webgguf.load(tiny_llama, "vulkan", 64) as model:
        answer = model.complete("hi", temperature=0, logit_bias=dict.fromkeys(model.tokenizer.end_ids, -100))
        next(answer)
        model._engine._slots.device.device.destroy()
        with pytest.raises(webgguf.DeviceError, match="lost"):
            list(answer)
    with webgguf.load(tiny_llama, "vulkan", 64) as model:
        assert list(model.complete("hi", max_tokens=2))[-1].usage.prompt_tokens

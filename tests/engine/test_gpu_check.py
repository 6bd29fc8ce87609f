"""A GPU with a fault planted in its shaders must not give wrong text, and a sound one must not be doubted."""

import asyncio
import re
import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

import webgguf
from tests.support.encoders import encoder_variant
from tests.support.gguf_bytes import header_of
from tests.support.pictures import asking, shapes
from tests.support.posing import pose_as
from tests.support.tiny import tiny_gguf
from tests.support.towers import FAMILIES, tower_files
from tests.support.variants import CONTEXT, VARIANTS, variant
from webgguf.backends.cpu import CpuExecutor
from webgguf.backends.gpu.executor import NativeGpuExecutor
from webgguf.backends.native import open_executor
from webgguf.engine import LoadOptions, gpu_check
from webgguf.engine.layout import Machine
from webgguf.engine.tower import tower_graphs
from webgguf.engine.tuning import Speed
from webgguf.errors import OutOfMemoryError
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.models.towers import read_projector

PROMPT = "Once upon a time there was"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("checked"), "llama", "Q8_0")


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(right, wrong)` spoils every shader, and returns the list of the Programs that are loaded."""
    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path))
    pose_as(monkeypatch, speed=Speed(6e13, fast_bytes=True, cores=1024), checked=True, software=False)
    load, loaded = NativeGpuExecutor.load, []

    def planted(right, wrong):
        def spoiled(source):
            return source.replace(right, wrong) if isinstance(right, str) else right.sub(wrong, source)

        async def faulty(self, program, *rest):
            loaded.append(program)
            kernels = [replace(kernel, source=spoiled(kernel.source)) for kernel in program.kernels]
            await load(self, replace(program, kernels=kernels), *rest)

        monkeypatch.setattr(NativeGpuExecutor, "load", faulty)
        return loaded

    return planted


def answer(file, backend):
    with webgguf.load(file, backend, 64) as model:
        return model.info, [token for p in model.complete(PROMPT, max_tokens=4, temperature=0) for token in p.tokens]


def test_a_sound_gpu_is_checked_once_with_the_kernels_that_the_model_runs(tiny, plant):
    loaded = plant("no such text", "")
    with warnings.catch_warnings(action="error"):
        answer(tiny, "vulkan")
        answer(tiny, "vulkan")
    check, model, _ = loaded
    names = [name for name in model.entries if name.startswith(("prefill", "decode", "verify"))]
    run = {model.kernels[step.kernel].source for name in names for step in model.entries[name]}
    assert run == {kernel.source for kernel in check.kernels}


@pytest.mark.parametrize(
    ("right", "wrong", "lacks"),
    [
        ("pack4xI8(vec4i(whole3))", "pack4xI8(vec4i(whole2))", "packed dot products,"),
        pytest.param("vec2u(high, low ^", "vec2u(low, high ^", "packed dot products,", marks=pytest.mark.heavy),
        pytest.param("dot4I8Packed", "does_not_compile", "packed dot products,", marks=pytest.mark.heavy),
        # As if neighbouring threads were not neighbouring lanes of a subgroup.
        pytest.param(
            re.compile(r"(ShuffleXor\(.*, )1u\)"),
            r"\g<1>4u)",
            "packed dot products or subgroups,",
            marks=pytest.mark.heavy,
        ),
    ],
)
def test_a_faulty_feature_is_left_out_and_that_is_said_at_every_load(tiny, plant, right, wrong, lacks):
    loaded = plant(right, wrong)
    for _ in range(2):
        loaded.clear()
        with pytest.warns(UserWarning, match=f"wrong answers .* without {lacks}"):
            info, tokens = answer(tiny, "vulkan")
        assert (info.backend, tokens) == ("vulkan", answer(tiny, "numpy")[1])
    assert len(loaded) == 1  # the verdict was kept


@pytest.mark.heavy
def test_with_no_sound_kernels_auto_takes_the_cpu_and_a_named_gpu_is_an_error(tiny, plant):
    plant("select(theirs, -theirs,", "select(-theirs, theirs,")  # rope turns the wrong way
    with pytest.warns(UserWarning, match="so the model runs on the CPU"):
        info, tokens = answer(tiny, "auto")
    assert (info.backend, tokens) == ("cpu", answer(tiny, "cpu")[1])
    with pytest.raises(webgguf.DeviceError, match="wrong answers in a check of even its plainest kernels"):
        answer(tiny, "vulkan")


@pytest.mark.heavy
def test_the_weights_go_in_beside_the_check_and_again_if_that_fails_for_want_of_memory(tiny, plant, monkeypatch):
    loaded = plant("no such text", "")
    load = NativeGpuExecutor.load

    async def crowded(self, program, *rest):
        await load(self, program, *rest)
        if loaded.index(program) == 1 and len(loaded) == 2:
            raise OutOfMemoryError("out of memory")

    monkeypatch.setattr(NativeGpuExecutor, "load", crowded)
    _, tokens = answer(tiny, "vulkan")
    assert len(loaded) == 3
    assert tokens == answer(tiny, "vulkan")[1]


def test_a_check_that_does_not_fit_is_said_and_does_not_stop_the_load(tiny, plant, monkeypatch):
    async def too_small(*_):
        raise OutOfMemoryError("out of memory")

    monkeypatch.setattr(CpuExecutor, "load", too_small)
    with pytest.warns(UserWarning, match="too little memory to check"):
        info, tokens = answer(tiny, "vulkan")
    assert (info.backend, len(tokens)) == ("vulkan", 4)


def subject_passes(subject):
    with closing(open_executor("vulkan")) as gpu, closing(open_executor("cpu", threads=1)) as host:
        return asyncio.run(gpu_check._passes(subject, gpu, host, Machine(gpu.caps)))


def passes(header, **options):
    return subject_passes(gpu_check.Subject.model(header, LoadOptions(**{"context": CONTEXT} | options), (1,)))


@pytest.mark.heavy
@pytest.mark.parametrize("name", VARIANTS)
def test_no_architecture_raises_a_false_alarm(name):
    assert passes(header_of(variant(name).file), parallel=2)


@pytest.mark.heavy
@pytest.mark.parametrize("form", WEIGHT_FORMATS, ids=lambda form: form.name)
def test_no_format_raises_a_false_alarm(form, tmp_path):
    header = header_of(tiny_gguf(tmp_path, "llama", hidden_size=256, intermediate_size=256))
    tensors = {n: replace(t, type_name=form.name) if len(t.shape) > 1 else t for n, t in header.tensors.items()}
    assert passes(replace(header, tensors=tensors), kv_type="q8_0")


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["bert-rank", "modern-bert", "gemma-embedding"])
def test_no_encoder_raises_a_false_alarm(name):
    assert passes(header_of(encoder_variant(name, "Q8_0").file), context=128)


@pytest.mark.heavy
@pytest.mark.parametrize(("right", "wrong"), [(".y - 1;", ".y - 9;"), ("sum / f32(rows.y - rows.x)", "sum")])
def test_an_encoders_attention_and_pooling_are_checked(plant, right, wrong):
    plant(right, wrong)
    assert not passes(header_of(encoder_variant("bert-dense").file), context=32)


@pytest.mark.heavy
@pytest.mark.parametrize("name", FAMILIES)
def test_no_tower_raises_a_false_alarm(name):
    projector = read_projector(header_of(tower_files(name).mmproj), FAMILIES[name].max_tokens)
    assert subject_passes(gpu_check.Subject(projector.header, partial(tower_graphs, projector), 0))


@pytest.mark.heavy
def test_a_tower_that_the_gpu_gets_wrong_is_an_error(plant, monkeypatch):
    files = tower_files("idefics3")
    monkeypatch.setattr(gpu_check, "_fallbacks", lambda caps, _: [gpu_check.Fallback(replace(caps, software=True), "")])
    plant(".y - 1;", ".y - 9;")  # in the attention of encoders alone
    with (
        webgguf.load(files.model, "vulkan", 512, mmproj=files.mmproj, draft="off") as model,
        pytest.raises(webgguf.DeviceError, match=r"wrong answers .* for images"),
    ):
        list(model.chat([asking("What is it?", shapes(40, 40))], max_tokens=1))

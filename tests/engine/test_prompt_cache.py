"""Saved prompts. The right answer is always that of a model that has read the whole prompt afresh."""

import asyncio
import errno
import os
import random
import shutil
import struct
import zlib
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple
from unittest.mock import AsyncMock

import numpy as np
import pytest
from gguf import GGUFReader

import webgguf
from tests.support.drafts import WithDraftBlock, draft_from, fix_costs
from tests.support.posing import pose_as
from tests.support.variants import variant
from webgguf.api import runner
from webgguf.engine import Sampling, Steering, layout, start, tuning
from webgguf.engine.prompt_cache import cache, folder, transfer
from webgguf.models import ARCHITECTURES

CONTEXT = 640
WORDS = random.Random(0).choices(range(3, 384), k=2000)
DOCUMENT, OTHER, SHORT = WORDS[:540], WORDS[1000:1540], WORDS[600:610]
GREEDY = Sampling(stop_at_end=False)


class Reply(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    cached: int


@pytest.fixture(autouse=True)
def small_chunks_and_a_home(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(layout, "prefill_rows", lambda *_: 32)  # so that windows are rings
    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path_factory.mktemp("home")))


def load(name="llama", backend="cpu", **options):
    file = name if isinstance(name, Path) else variant(name).file
    return webgguf.load(
        file, backend, **{"context": CONTEXT, "precision": "f32", "threads": 1, "draft": "off"} | options
    )


async def generate(model, prompt, limit):
    steps = [step async for step in model._engine.generate(prompt, limit, GREEDY, Steering(logprobs=0))]
    tokens, scores = [t for step in steps for t in step.tokens], [s.logprob for step in steps for s in step.logprobs]
    return Reply(tokens, scores, steps[0].cached)


def ask(model, prompt, limit=6):
    return runner.wait(generate(model, prompt, limit))


def check(fresh, prompt, reply, tolerance=1e-3):
    logits = fresh.logits(prompt + reply.tokens[:-1])[len(prompt) - 1 :].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    np.testing.assert_allclose(reply.logprobs, expected[range(len(expected)), reply.tokens], atol=tolerance)
    np.testing.assert_allclose(reply.logprobs, expected.max(axis=1), atol=tolerance)
    return reply.cached


def is_again(reply, first, cached):
    return reply == (first.tokens, pytest.approx(first.logprobs, abs=1e-3), cached)


def cached_in_a_new_run(directory, prompt=DOCUMENT, name="llama", **options):
    with load(name, prompt_cache=directory, **options) as model, load(name, **options) as fresh:
        return check(fresh, prompt, ask(model, prompt), 0.05 if "kv_type" in options else 1e-3)


def entries(directory):
    return sorted(directory.glob("prompts-v1/*"), key=lambda path: (path.stat().st_mtime_ns, -path.stat().st_size))


def size_of(directory):
    return sum(path.stat().st_size for path in entries(directory))


@pytest.mark.parametrize("name", [*ARCHITECTURES, "gemma4-shared"])
def test_an_evicted_document_comes_back_from_memory_and_in_a_new_run_from_disk(name, tmp_path):
    with load(name) as model, load(name) as fresh:
        first = ask(model, DOCUMENT)
        follow_up = DOCUMENT + first.tokens + SHORT
        assert ask(model, SHORT).cached == 0
        assert check(fresh, follow_up, ask(model, follow_up)) == len(DOCUMENT) + 5

        with load(name, prompt_cache=tmp_path) as saving:
            assert is_again(ask(saving, DOCUMENT), first, 0)
        for prompt, least in (DOCUMENT, len(DOCUMENT) - 9), (follow_up, len(DOCUMENT) + 5):
            with load(name, prompt_cache=tmp_path, parallel=2) as later:
                ask(later, SHORT)  # so the document goes to the second slot
                assert check(fresh, prompt, ask(later, prompt)) >= least
                assert check(fresh, prompt, ask(later, prompt)) >= len(prompt) - 15  # and can be regenerated there


@pytest.mark.parametrize(
    ("name", "shared", "cached"),
    [
        *(("llama", length, length) for length in (20, 255, 256, 257, 512, 530)),
        ("gemma3", 525, 525),  # a ring can go back a little
        ("gemma3", 300, 0),
        ("qwen35", 535, 531),  # recurrent state goes on only from a copy
        ("qwen35", 525, 0),
    ],
)
def test_a_prompt_that_shares_only_a_start(name, shared, cached, tmp_path):
    cached_in_a_new_run(tmp_path, name=name)
    assert cached_in_a_new_run(tmp_path, DOCUMENT[:shared] + SHORT, name) == cached


@pytest.mark.parametrize(("name", "kv_type"), [("llama", "f16"), ("gemma3", "q8_0"), ("deepseek4", "q8_0")])
def test_narrow_caches(name, kv_type, tmp_path):
    options = {"name": name, "kv_type": kv_type, "context": 768}
    cached_in_a_new_run(tmp_path, DOCUMENT[:301], **options)
    assert cached_in_a_new_run(tmp_path, DOCUMENT[:301], **options) >= 292


@pytest.mark.heavy
@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
def test_packed_caches_that_are_sharded_by_head_on_a_gpu(kv_type, monkeypatch, tmp_path):
    pose_as(monkeypatch, f16=False, max_binding_bytes=300_000 if kv_type == "f16" else 200_000)
    options = {
        "name": "qwen3",
        "backend": "vulkan",
        "precision": "auto",
        "kv_type": kv_type,
        "context": 2048,
        "parallel": 2,
    }
    with load(prompt_cache=tmp_path, **options) as model:
        assert {each.heads for each in model._engine._slots.program.state} == {1}
        first = ask(model, DOCUMENT[:280])
    with load(prompt_cache=tmp_path, **options) as model:
        ask(model, SHORT)
        assert is_again(ask(model, DOCUMENT[:280]), first, 279)


@pytest.mark.heavy
def test_a_gpu_that_reads_faster_than_it_copies_keeps_nothing_unasked(monkeypatch):
    for flops, cached in (1e9, 199), (1e13, 0):
        monkeypatch.setattr(start, "gpu_speed", AsyncMock(return_value=tuning.Speed(flops)))
        with load(backend="vulkan") as model:
            assert [ask(model, prompt, 1).cached for prompt in (DOCUMENT[:200], SHORT, DOCUMENT[:200])][2] == cached


def test_an_answer_with_rejected_drafts_is_saved_rightly_and_a_draft_block_is_in_the_key(monkeypatch, tmp_path):
    fix_costs(monkeypatch)
    file, prompt = WithDraftBlock(tmp_path).file, DOCUMENT[:250]
    with load(file) as fresh:
        whole = prompt + ask(fresh, prompt, 30).tokens
        with load(file, prompt_cache=tmp_path, draft="auto") as model:
            draft_from(model._engine, [whole])
            assert prompt + ask(model, prompt, 25).tokens == whole[:-5]
        with load(file, prompt_cache=tmp_path, draft="auto") as model:
            assert check(fresh, whole, ask(model, whole)) > len(prompt)
    assert cached_in_a_new_run(tmp_path, whole, file) == 0


def test_only_used_cells_are_copied_and_only_once(monkeypatch, tmp_path):
    copied = []
    download = transfer.download
    monkeypatch.setattr(transfer, "download", lambda slots, spans: copied.extend(spans) or download(slots, spans))
    with load() as model:
        first = ask(model, DOCUMENT[:20], 300)
        ask(model, DOCUMENT[:20], 300)  # Regenerate
        ask(model, DOCUMENT[:20] + first.tokens + SHORT)
        assert not copied
        a_token = sum(each.heads * each.cell_bytes for each in model._engine._slots.program.state)
    with load(prompt_cache=tmp_path, context=4096) as model:
        first = ask(model, DOCUMENT)
        assert transfer.size_of(copied) == 545 * a_token
        copied.clear()
        ask(model, DOCUMENT + first.tokens + SHORT)
        assert transfer.size_of(copied) == (561 - 512) * a_token
    assert size_of(tmp_path) == 561 * (a_token + 4) + 3 * 16  # the shorter end has gone


def test_an_entry_has_the_documented_format(tmp_path):
    cached_in_a_new_run(tmp_path, DOCUMENT[:30])
    (path,) = entries(tmp_path)
    data = path.read_bytes()
    assert path.name.endswith("-35.cells")
    assert struct.unpack_from("<4s3I", data) == (b"WGPC", 1, zlib.crc32(f"{path.name} 0".encode() + data[156:]), 0)
    assert list(struct.unpack_from("<30I", data, 16)) == DOCUMENT[:30]
    assert path.stat().st_mode & 0o077 == 0


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "empty": lambda data, _: b"",
    "truncated": lambda data, _: data[:-4],
    "longer": lambda data, _: data + bytes(4),
    "state": lambda data, _: flipped(data, len(data) // 2),
    "version": lambda data, _: flipped(data, 5),
    "ahead": lambda data, _: flipped(data, 12),
    "token": lambda data, _: flipped(data, 20),
    "another entry": lambda _, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_passed_over_and_replaced(damage, tmp_path):
    cached_in_a_new_run(tmp_path)
    first, second, _ = entries(tmp_path)
    second.write_bytes(damage(second.read_bytes(), first.read_bytes()))
    assert [cached_in_a_new_run(tmp_path) for _ in range(2)] == [256, 539]


def test_rings_fall_back_to_another_copy_and_are_nothing_without_their_blocks(tmp_path):
    cached_in_a_new_run(tmp_path, name="gemma3")
    block, *_, latest = entries(tmp_path)
    latest.write_bytes(latest.read_bytes()[:-1])
    assert cached_in_a_new_run(tmp_path, name="gemma3") == 531
    block.write_bytes(flipped(block.read_bytes(), 5000))
    assert cached_in_a_new_run(tmp_path, name="gemma3") == 0


def test_entries_are_keyed_on_every_byte_of_the_weights_and_on_how_state_is_kept(tmp_path):
    file, directory = Path(shutil.copy(variant("llama").file, tmp_path / "tuned.gguf")), tmp_path / "prompts"
    cached_in_a_new_run(directory)
    originals = entries(directory)
    assert cached_in_a_new_run(directory, name=file) == 539

    before = file.stat()
    next(each for each in GGUFReader(file, "r+").tensors if each.name == "blk.0.attn_v.weight").data[3, 5] += 4
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_in_a_new_run(directory, name=file) == 0
    tuned = [path for path in entries(directory) if path not in originals]
    for original, path in zip(originals, tuned, strict=True):
        shutil.copy(original, path)
    assert cached_in_a_new_run(directory, name=file) == 0

    for options in {"kv_type": "f16"}, {"backend": "numpy"}, {"context": 600}:
        assert cached_in_a_new_run(directory, DOCUMENT[:40], **options) == 0


def test_the_oldest_entries_make_room_and_nothing_else_in_the_folder_is_removed(monkeypatch, tmp_path):
    cached_in_a_new_run(tmp_path)
    ours = entries(tmp_path)
    monkeypatch.setattr(folder, "DISK_BYTES", budget := size_of(tmp_path) * 3 // 2)
    abandoned = ours[0].with_name(f"{ours[0].name}.abc.partial")
    theirs = [tmp_path / "notes.txt", tmp_path / ours[0].name, *map(ours[0].with_name, ["my.cells", "my.partial"])]
    for path in abandoned, *theirs:
        path.touch()
        os.utime(path, (0, 0))
    cached_in_a_new_run(tmp_path, OTHER)
    assert size_of(tmp_path) <= budget
    assert [path.exists() for path in (*ours, abandoned)] == [True, False, False, False]
    assert all(path.exists() for path in theirs)
    assert cached_in_a_new_run(tmp_path, OTHER) == 539


def test_memory_keeps_the_start_of_a_document_that_is_over_its_budget(monkeypatch):
    with load() as fresh:
        a_token = sum(each.heads * each.cell_bytes for each in fresh._engine._slots.program.state)
        monkeypatch.setattr(cache, "MEMORY_BYTES", 300 * a_token)
        with load() as model:
            for prompt, cached in (DOCUMENT, 0), (SHORT, 0), (DOCUMENT, 256), (OTHER, 0), (SHORT, 0), (DOCUMENT, 0):
                assert check(fresh, prompt, ask(model, prompt)) == cached
    assert not list(Path(os.environ["WEBGGUF_CACHE"]).iterdir())


def test_a_full_disk_is_said_once_and_memory_takes_its_place(monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    with load(prompt_cache=tmp_path) as model, pytest.warns(UserWarning, match="not saved.*No space") as warned:
        replies = [ask(model, prompt) for prompt in (DOCUMENT, SHORT, DOCUMENT)]
    assert is_again(replies[2], replies[0], 539)
    assert (len(warned), entries(tmp_path)) == (1, [])


def test_a_folder_may_be_cleared_while_it_is_in_use(tmp_path):
    with load(prompt_cache=tmp_path / "prompts") as model:
        first = ask(model, DOCUMENT)
        shutil.rmtree(tmp_path / "prompts")
        for cached in 0, 539:
            ask(model, SHORT)
            assert is_again(ask(model, DOCUMENT), first, cached)


@pytest.mark.parametrize("name", ["llama", "qwen35"])
def test_a_slow_disk_holds_up_no_other_answer_and_a_cancel_leaves_the_slot_sound(name, monkeypatch, tmp_path):
    cached_in_a_new_run(tmp_path, name=name)
    read, second = folder.FolderStore.read, entries(tmp_path)[1].name

    async def interrupted():
        reached = asyncio.Event()

        async def stuck(store, entry, most):
            if entry == second and not reached.is_set():
                reached.set()
                await asyncio.Future()
            return await read(store, entry, most)

        monkeypatch.setattr(folder.FolderStore, "read", stuck)
        restoring = asyncio.ensure_future(generate(model, DOCUMENT, 6))
        await reached.wait()
        beside = await generate(model, OTHER[:50], 6)
        restoring.cancel()
        return beside, *await asyncio.gather(generate(model, DOCUMENT[:300], 6), generate(model, DOCUMENT, 6))

    with load(name, prompt_cache=tmp_path, parallel=2) as model, load(name) as fresh:
        replies = runner.wait(interrupted())
        cached = [check(fresh, *pair) for pair in zip([OTHER[:50], DOCUMENT[:300], DOCUMENT], replies, strict=True)]
    assert cached[2] >= 531


@pytest.mark.parametrize("name", ["llama", "gemma3", "lfm2"])
def test_answers_that_are_stopped_or_crowd_two_models_on_one_folder(name, tmp_path):
    prompts = [text[:length] for length in (540, 300, 420) for text in (DOCUMENT, OTHER)]

    async def stopped(model, prompt):
        async with aclosing(model._engine.generate(prompt, 50, GREEDY)) as steps:
            return prompt + [(await anext(steps)).tokens[0] for _ in range(2)] + SHORT

    async def crowd():
        longer = await asyncio.gather(*map(stopped, [one, two, two] * 2, prompts))
        return longer, await asyncio.gather(*map(generate, [two, one, one] * 2, longer, [6] * 6))

    with load(name, prompt_cache=tmp_path) as one, load(name, prompt_cache=tmp_path, parallel=2) as two:
        longer, replies = runner.wait(crowd())
    with load(name) as fresh:
        cached = [check(fresh, *pair) for pair in zip(longer, replies, strict=True)]
    assert min(cached[:2]) >= 531  # rings are kept at only a few places along one text


def test_a_cache_that_cannot_be_saved_says_so(tmp_path):
    for options, cause in (
        ({"backend": "vulkan", "gpu_layers": 1}, "split between two devices"),
        ({"kv_type": "q8_0", "context": 639}, "odd length"),
    ):
        with pytest.warns(UserWarning, match=cause), load("qwen3", prompt_cache=tmp_path, **options) as model:
            ask(model, DOCUMENT[:20], 1)
    assert entries(tmp_path) == []


@pytest.mark.parametrize(
    ("value", "cause"), [("", "must name a folder"), (True, "must name a"), (__file__, "not a fo")]
)
def test_what_is_no_folder_is_refused(value, cause):
    with pytest.raises(webgguf.Error, match=cause):
        load(prompt_cache=value)

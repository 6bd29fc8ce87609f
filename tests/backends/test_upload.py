"""Every way of uploading puts each byte of the file where the Program says, and ends cleanly."""

import asyncio
import os
import random
import threading
from contextlib import asynccontextmanager

import psutil
import pytest

from webgguf.backends import cores, upload
from webgguf.errors import FormatError
from webgguf.gguf.formats import WEIGHT_FORMATS
from webgguf.gguf.source import BytesSource, FileSource
from webgguf.program import Buffer, Constant, Plane, Program, Upload

BATCH_BYTES = 200_000


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A tensor of each format, with an odd count of blocks, in two files; and what the buffers must come to hold."""
    monkeypatch.setattr(upload, "JOB_BYTES", 150_000)  # over the reader's window, and under a tensor
    program, tensors, expected = Program(constants=[Constant(0, 4, (7,))]), [], [bytes(4) + b"\7" + bytes(11)]
    for form in WEIGHT_FORMATS:
        blocks = 160_000 // form.block_bytes | 1
        data, planes, buffer = random.Random(form.ggml_id).randbytes(blocks * form.block_bytes), [], b""
        for start, (_, size) in zip(form.field_starts, form.fields, strict=True):
            planes.append(Plane(start, size, len(buffer)))
            buffer += b"".join(data[at : at + size] for at in range(start, len(data), form.block_bytes))
            buffer += bytes(-len(buffer) % 16)
        program.uploads.append(Upload(sum(map(len, tensors)), blocks, form.block_bytes, len(expected), tuple(planes)))
        tensors.append(data)
        expected.append(buffer)
    program.buffers = [Buffer("weights", len(buffer), "weights") for buffer in expected]
    for number, part in enumerate([tensors[:5], tensors[5:]], 1):
        (path := tmp_path / f"model-0000{number}-of-00002.gguf").write_bytes(b"".join(part))
    return program, path, expected


async def load(way, program, source, progress=None):
    buffers = [memoryview(bytearray(buffer.size)) for buffer in program.buffers]

    def write(buffer, offset, data):
        assert offset % 4 == len(data) % 4 == 0
        buffers[buffer][offset : offset + len(data)] = data

    @asynccontextmanager
    async def lease(batch):
        memory = memoryview(bytearray(b"\xff" * BATCH_BYTES))
        yield memory
        for copy in batch.copies:
            write(copy.buffer, copy.offset, memory[copy.staging_offset :][: copy.size])

    if way == "read":
        await upload.read_weights(program, source, buffers, progress)
    elif way == "stage":
        await upload.stage_weights(program, source, write, lease, progress, BATCH_BYTES)
    else:
        async for _ in upload.stream_weights(program, source, write, progress, BATCH_BYTES):
            pass
    return [bytes(buffer) for buffer in buffers]


WAYS = pytest.mark.parametrize("way", ["read", "stage", "stream"])


@WAYS
@pytest.mark.parametrize("on_disk", [True, False])
def test_every_field_reaches_its_plane(model, monkeypatch, way, on_disk):
    program, path, expected = model
    source, reports = FileSource(path), []
    if on_disk:
        monkeypatch.delattr(upload, "_scatter")  # or the plain path would cover for a broken reader
    else:
        source = BytesSource(asyncio.run(source.read(0, source.size)))
    assert asyncio.run(load(way, program, source, lambda *report: reports.append(report))) == expected
    assert reports == sorted(reports) and reports[-1] == (source.size, source.size)


@WAYS
def test_a_file_that_shrinks_is_cut_short(model, way):
    program, path, _ = model
    source = FileSource(path)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(FormatError, match="cut short"):
        asyncio.run(load(way, program, source))


@WAYS
def test_a_cancel_leaves_no_thread_and_no_open_file(model, way):
    program, path, _ = model

    async def cancelled():
        task = asyncio.ensure_future(load(way, program, FileSource(path), lambda *_: task.cancel()))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("webgguf-read")]
        assert str(path) not in [file.path for file in psutil.Process().open_files()]

    asyncio.run(cancelled())


@pytest.mark.parametrize(
    "files, affinity, expected",
    [
        ({"cpu.max": "max 100000\n"}, 16, 8),
        ({"cpu.max": "250000 100000\n"}, 16, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 5, 5),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 5, 1),
    ],
)
def test_threads_keep_to_physical_cores_affinity_and_quota(tmp_path, monkeypatch, files, affinity, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16 if logical else 8)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(affinity)), raising=False)
    assert cores.usable_cores() == expected

"""The TypeScript executor and the engine, driven from this process through a headless browser."""

import asyncio
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import webgguf
from tests.browser.conftest import Tiny
from webgguf.browser import channel, chromium
from webgguf.browser.headless import open_remote_executor, start_remote_engine
from webgguf.errors import DeviceError, FormatError
from webgguf.gguf.formats import WEIGHT_FORMATS, Format
from webgguf.gguf.source import BytesSource
from webgguf.program import Buffer, Caps, Dispatch, Executor, Kernel, Plane, Program, Upload

COUNT = """
@group(0) @binding(0) var<storage, read_write> counts: array<u32>;
@compute @workgroup_size(1) fn main(@builtin(workgroup_id) group: vec3u) { counts[group.z] += 1u; }
"""
NOTHING = BytesSource(b"")


def counter(source: str = COUNT, size: int = 16, x: int = 1, deferred: bool = False) -> Program:
    return Program(
        buffers=[Buffer("counts", size, "state")],
        kernels=[Kernel("count", source, (True,))],
        entries={"count": [Dispatch(0, (0,), x, 1, 2)]},
        deferred=["count"] if deferred else [],
    )


async def run_once(executor: Executor, program: Program) -> list[int]:
    await executor.load(program, NOTHING)
    executor.submit("count")
    return list(np.frombuffer(await executor.read(0, 0, 16), np.uint32))


@pytest.fixture(scope="module")
def executor() -> Iterator[Executor]:
    opened = asyncio.run(open_remote_executor(default_limits=True))
    yield opened
    opened.close()


def test_default_limits_grant_nothing_more(executor: Executor) -> None:
    caps = executor.caps
    assert caps == Caps("webgpu", caps.adapter, software=caps.software)


def test_writes_submits_and_reads_keep_their_order(executor: Executor) -> None:
    async def snapshots() -> list[bytes]:
        await executor.load(counter(), NOTHING)
        reads = []
        for step in range(20):
            executor.write(0, 12, np.uint32(step).tobytes())
            executor.submit("count", rows=3, repeat=2)
            reads.append(executor.read(0, 0, 16))
        return [await read for read in reversed(reads)][::-1]

    counts = np.frombuffer(b"".join(asyncio.run(snapshots())), np.uint32).reshape(20, 4)
    assert counts.tolist() == [[2 * step + 2, 2 * step + 2, 0, step] for step in range(20)]


@pytest.mark.parametrize("form", WEIGHT_FORMATS, ids=lambda form: form.name)
def test_uploads_land_in_planes(executor: Executor, form: Format) -> None:
    """Odd block counts, at addresses that are not whole words, in uploads smaller and larger than one read."""
    data = np.random.default_rng(0).integers(0, 256, 10 << 20, np.uint8)
    program, expected, position = Program(), [], 2
    for index, blocks in enumerate([1, 7, ((9 << 20) // form.block_bytes) | 1, 3]):
        stored = data[position : position + blocks * form.block_bytes].reshape(blocks, -1)
        planes, content = [], b""
        for start, (_, size) in zip(form.field_starts, form.fields, strict=True):
            planes.append(Plane(start, size, len(content)))
            content += stored[:, start : start + size].tobytes() + bytes(-blocks * size % 16)
        program.buffers.append(Buffer("weights", len(content), "weights"))
        program.uploads.append(Upload(position, blocks, form.block_bytes, index, tuple(planes)))
        expected.append(content)
        position += stored.size + 6

    async def matches() -> list[bool]:
        await executor.load(program, BytesSource(data.tobytes()))
        return [await executor.read(index, 0, len(content)) == content for index, content in enumerate(expected)]

    assert asyncio.run(matches()) == [True] * 4


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (counter("not a shader"), "not a shader|shader count did not compile"),
        (counter("not a shader", deferred=True), "not a shader"),
        (counter("enable subgroups;" + COUNT), "subgroups"),
        (counter(size=1 << 30), "max buffer size"),
        (counter(x=70_000), "70000"),
    ],
    ids=["bad shader", "bad deferred shader", "feature not granted", "buffer too large", "grid too large"],
)
def test_a_fault_is_named_and_the_next_program_runs(executor: Executor, program: Program, cause: str) -> None:
    with pytest.raises(DeviceError, match=cause):
        asyncio.run(run_once(executor, program))
    assert asyncio.run(run_once(executor, counter(deferred=True))) == [1, 0, 0, 0]


def test_an_error_keeps_its_class_across_every_boundary(executor: Executor) -> None:
    program = Program([Buffer("weights", 16, "weights")], [Upload(0, 4, 4, 0, (Plane(0, 4, 0),))])
    with pytest.raises(FormatError, match="is cut short: it ends before byte 16"):
        asyncio.run(executor.load(program, BytesSource(b"1234")))


def test_a_model_runs_within_default_limits(tiny: Tiny, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(start_remote_engine.__kwdefaults__, "default_limits", True)
    with webgguf.load(tiny.path, backend="webgpu", precision="f32") as model:
        for _ in model.complete("The quick", temperature=0):
            break
        pieces = model.complete(tiny.prompt, max_tokens=len(tiny.tokens), temperature=0)
        assert [token for piece in pieces for token in piece.tokens] == tiny.tokens


def test_the_channel_needs_its_token_and_a_killed_browser_is_an_error(monkeypatch: pytest.MonkeyPatch) -> None:
    browsers = []

    def start_blank(url: str) -> chromium.Chromium:
        browsers.append((url, chromium.Chromium("about:blank")))
        return browsers[0][1]

    async def scenario() -> None:
        opening = asyncio.ensure_future(open_remote_executor())
        await asyncio.sleep(0)
        url, browser = browsers[0]
        control = url.replace("http", "ws").replace("headless.html#", "control?token=")
        with pytest.raises(InvalidStatus, match="403"), connect(control + "x", proxy=None):
            pass
        with connect(control, proxy=None) as page:
            assert b"open_executor" in page.recv(decode=False)
            os.killpg(browser._process.pid, signal.SIGKILL)
            with pytest.raises(DeviceError, match="the browser ended"):
                await opening

    monkeypatch.setattr(channel, "Chromium", start_blank)
    asyncio.run(scenario())


def test_the_browser_dies_with_a_killed_parent(tmp_path: Path) -> None:
    """The browser inherits a FIFO, which reaches its end only when every process that holds it has gone."""
    witness, wrapper = tmp_path / "witness", tmp_path / "browser"
    os.mkfifo(witness)
    wrapper.write_text(f'#!/bin/sh\nexec "{chromium.find_program()}" "$@" 9>"{witness}"\n')
    wrapper.chmod(0o755)
    script = "from webgguf.browser.chromium import Chromium; browser = Chromium('about:blank'); input()"
    environment = os.environ | {"WEBGGUF_BROWSER": str(wrapper), "TMPDIR": str(tmp_path)}
    parent = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, env=environment)
    with parent, witness.open("rb") as held:
        parent.kill()
        assert select.select([held], [], [], 120)[0], "the browser is still running"


@pytest.mark.parametrize(("program", "cause"), [("no-such-browser", "not a program"), ("false", "ended with status 1")])
def test_a_browser_that_cannot_start(program: str, cause: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("WEBGGUF_BROWSER", program)
    with pytest.raises(DeviceError, match=cause):
        asyncio.run(open_remote_executor())


def test_the_users_features_join_ours(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(chromium, "has_gpu", lambda: True)
    monkeypatch.setenv("WEBGGUF_BROWSER_ARGS", "--enable-features=Extra --user-agent='two words'")
    flags = chromium.browser_flags()
    assert [flag for flag in flags if flag.startswith("--enable-features=")][-1] == "--enable-features=Vulkan,Extra"
    assert "--user-agent=two words" in flags

"""The op table on each instruction set of this processor, and on each WASM build in a browser."""

import asyncio

import numpy as np
import pytest

from tests.backends.browsers import use_browser
from tests.backends.table import TABLE, problem_with, problems_on
from webgguf.backends.cpu import CpuExecutor, instruction_sets
from webgguf.browser.headless import open_remote_executor
from webgguf.conformance.harness import run_case


@pytest.fixture(scope="module", params=instruction_sets())
def executor(request):
    executor = CpuExecutor(2, request.param)
    yield executor
    executor.close()


@pytest.mark.parametrize("case", TABLE, ids=lambda case: case.name)
def test_cpu_agrees_with_numpy(case, executor):
    assert asyncio.run(problem_with(case, executor)) is None


def test_the_number_of_threads_changes_no_bit():
    async def compare(one, many):
        for case in TABLE:
            results = [await run_case(case, executor, executor.caps) for executor in (one, many)]
            np.testing.assert_equal(*results, err_msg=case.name)

    asyncio.run(compare(CpuExecutor(1), CpuExecutor(5)))


@pytest.mark.parametrize(
    ("browser", "threads", "plain"),
    [
        ("chromium", 2, False),
        pytest.param("chromium", 1, True, marks=pytest.mark.heavy),
        pytest.param("firefox", 1, False, marks=pytest.mark.heavy),
        pytest.param("firefox", 2, True, marks=pytest.mark.heavy),
    ],
)
def test_wasm_agrees_with_numpy(browser, threads, plain, monkeypatch):
    async def run():
        executor = await open_remote_executor("wasm", threads=threads, default_limits=plain)
        assert f"{'SIMD128' if plain else 'relaxed SIMD'}, {threads} thread" in executor.caps.adapter
        return await problems_on(executor)

    use_browser(browser, monkeypatch)
    assert asyncio.run(run()) == {}

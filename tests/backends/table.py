"""The op table as the C core runs it, with cases that leave its int8 products no room to hide in."""

from dataclasses import replace
from functools import partial

import numpy as np

from webgguf.backends.oracle import NumpyExecutor
from webgguf.conformance.cases import CASES
from webgguf.conformance.format_cases import DECODER_ONLY
from webgguf.conformance.harness import Case, run_case
from webgguf.conformance.judge import judge
from webgguf.conformance.trials import tolerance_on
from webgguf.gguf.formats import WEIGHT_FORMATS


def exact_product(s, dtype, extreme):
    """Whole activations with 127 in each block are quantised without loss. Extreme ones fill the 16-bit sums."""
    x = s.rng.integers(-127, 128, (s.rows, 512))
    x[:, ::32] = 127
    weights = s.rng.standard_normal((37, 512))
    if extreme:
        x[:] = 127 * (-1) ** np.arange(s.rows)[:, None]
        weights[:] = (-1) ** np.arange(37)[:, None]
        weights[:, ::32] *= -1
    s.keep(s.graph.matmul(s.state(x, row_axis=0), s.weight(dtype, 37, 512, values=weights)))


def outliers(s, dtype):
    """Up to a third of each row's blocks are 256 times larger, and take two roundings to be quantised without loss."""
    x = s.rng.integers(-127, 128, (s.rows, 16, 32))
    x[..., :2] = 127
    for index, row in enumerate(x):
        large = s.rng.choice(16, 5 - index % 6, replace=False)
        row[large] += 256 * s.rng.integers(-126, 127, (len(large), 32))
        row[large, 0] = 256 * 127
    s.keep(s.graph.matmul(s.state(x.reshape(s.rows, 512), row_axis=0), s.weight(dtype, 37, 512)))


def not_a_number(s):
    x = np.zeros((s.rows, 64))
    x[0, 40] = np.nan
    s.keep(s.graph.matmul(s.state(x, row_axis=0), s.weight("q4_0", 5, 64)))


EXACT = [
    Case("matmul", form.name, f"exact-{rows}-{extreme}", partial(exact_product, dtype=form.name, extreme=extreme), rows)
    for form in WEIGHT_FORMATS
    if form.block > 1
    for rows, extreme in ((1, False), (35, False), (2, True))
    if extreme or form.name not in DECODER_ONLY
]
EXACT += [
    Case("matmul", form.name, f"outliers-{rows}", partial(outliers, dtype=form.name), rows)
    for form in WEIGHT_FORMATS
    if form.block > 1
    for rows in (1, 35)
    if rows == 1 or form.name not in DECODER_ONLY
]
EXACT.append(Case("matmul", "q4_0", "nan-and-zeros", not_a_number, 2))
TABLE = [replace(case, tolerance=tolerance_on(case, "core")) for case in CASES] + EXACT

_expected = {}


async def problem_with(case, executor):
    if case not in _expected:
        _expected[case] = await run_case(case, NumpyExecutor(), NumpyExecutor.caps)
    actual = await run_case(case, executor, executor.caps)
    return judge(actual, _expected[case], case.tolerance, case.half_state and case.tolerance > 0).problem


async def problems_on(executor):
    """Runs the whole table, and closes the executor."""
    try:
        return {case.name: problem for case in TABLE if (problem := await problem_with(case, executor))}
    finally:
        executor.close()

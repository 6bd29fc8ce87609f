"""The ops that are one dispatch of the shader of their name, with every operand bound whole."""

from collections.abc import Callable, Iterator

from webgguf.compiler.tiling import ceil_div
from webgguf.compiler.wgsl.target import THREADS, Target
from webgguf.graph.ir import Node
from webgguf.program import Dispatch
from webgguf.step import PENALTY_WINDOW

SAMPLE_THREADS = 256  # sample.wgsl reduces them as 16 by 16
SAMPLE_TOKENS = 16  # that a thread loads at once

Widths = dict[str, int]


def by_element(widths: Widths) -> int:
    return ceil_div(widths["y"], THREADS)


def by_row(widths: Widths) -> int:
    return 1


# How many workgroups a row takes, from the operands' widths.
WORKGROUPS: dict[str, Callable[[Widths], int]] = {
    **dict.fromkeys(("columns", "map", "mix", "causal_conv", "gated_delta", "ssm_scan", "compress"), by_element),
    **dict.fromkeys(("index_score", "steer", "pool"), by_element),
    **dict.fromkeys(("locate", "route", "top_k", "hc_comb", "advance", "logprobs", "layer_norm"), by_row),
    "norm": lambda widths: widths["x"] // widths["weight"],
    "hc_pre": lambda widths: by_element(widths) + ("shares" in widths),
    "hc_post": lambda widths: ceil_div(widths["branch"], THREADS),
}


def one_dispatch(target: Target, node: Node) -> Iterator[Dispatch]:
    """The shader gets the attributes, and by operand `widths`, `dtypes` and, for weights, `stored`."""
    buffers, stored = target.bind(node)
    widths = {name: value.width for name, value in node.operands.items()}
    dtypes = {name: value.dtype for name, value in node.operands.items()}
    params = {"threads": THREADS, "widths": widths, "dtypes": dtypes, "stored": stored, **node.attrs}
    yield target.kernel(node.op, buffers, (WORKGROUPS[node.op](widths), 1, 1), **params)


def sample(target: Target, node: Node) -> Iterator[Dispatch]:
    buffers, _ = target.bind(node)
    vocabulary = node.outputs["logits"].width
    spans = ceil_div(vocabulary, SAMPLE_THREADS * SAMPLE_TOKENS)
    buffers["candidates"] = target.scratch("candidates", target.rows, vocabulary)
    buffers["peaks"] = target.scratch("peaks", target.rows, spans, SAMPLE_THREADS, 2)
    shape = {"vocabulary": vocabulary, "threads": SAMPLE_THREADS, "each": SAMPLE_TOKENS, "spans": spans}
    yield target.kernel("sample_peaks", buffers, (spans, 1, 1), window=PENALTY_WINDOW, **shape)
    yield target.kernel("sample", buffers, (1, 1, 1), **shape)

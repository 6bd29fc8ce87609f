"""Spells hyper-connections in general ops, as a runtime without their kernels does. It is there to be compared with."""

from collections.abc import Callable
from functools import cache, reduce

from webgguf.graph.builder import Graph
from webgguf.graph.ir import Node, Value, constant
from webgguf.graph.ops import STREAMS

CELLS = STREAMS * STREAMS


def spell_out(nodes: list[Node], rows: int) -> list[Node]:
    graph = Graph(rows)
    for node in nodes:
        if node.op in SPELLINGS:
            SPELLINGS[node.op](graph, **node.inputs, **node.attrs)
            graph.nodes[-1].outputs["y"] = node.outputs["y"]
        else:
            graph.nodes.append(node)
    return graph.nodes


@cache
def number(value: float) -> Value:
    return constant("number", [value])


@cache
def matrix(name: str, outputs: int, width: int) -> Value:
    rules: dict[str, Callable[[int, int], int]] = {
        "sum_runs": lambda out, i: i // STREAMS == out,
        "sum_columns": lambda out, i: i % STREAMS == out % STREAMS,
        "gaps_in_row": lambda out, i: (i == out // CELLS * STREAMS + out % STREAMS) - (i == out // STREAMS),
        "first": lambda out, i: i == out,
        "last": lambda out, i: outputs - out == width - i,
    }
    return constant(name, [rules[name](out, i) for out in range(outputs) for i in range(width)], (outputs, width))


def affine(graph: Graph, m: Value, scale: Value, base: Value, start: int, count: int) -> Value:
    """Some of `m * scale + base`. The first four of `m` go with the first scale, the next four with the second."""
    scaled = graph.map("mul", graph.columns(m, 0, m.width, scale.width), scale)
    own = graph.columns(scaled, start // STREAMS * m.width, m.width)
    return graph.columns(graph.map("add", own, base), start, count)


def hc_pre(graph: Graph, x: Value, m: Value, scale: Value, base: Value, epsilon: float) -> Value:
    gates = graph.map("sigmoid_mul", affine(graph, m, scale, base, 0, STREAMS), number(1))
    gated, width = graph.map("mul", x, graph.map("add", gates, number(epsilon))), x.width // STREAMS
    return total(graph, [graph.columns(gated, stream * width, width) for stream in range(STREAMS)])


def hc_comb(graph: Graph, m: Value, scale: Value, base: Value, epsilon: float, iterations: int) -> Value:
    post = graph.map("sigmoid_mul", affine(graph, m, scale, base, STREAMS, STREAMS), number(2))
    # An entry's softmax is 1 over the sum of exp(other - own), which needs no maximum.
    gaps = graph.matmul(affine(graph, m, scale, base, 2 * STREAMS, CELLS), matrix("gaps_in_row", 4 * CELLS, CELLS))
    powers = graph.map("exp_mul", gaps, number(1))
    ones = graph.columns(powers, 0, 1, CELLS)
    shares = graph.map("div", ones, graph.matmul(powers, matrix("sum_runs", CELLS, 4 * CELLS)))
    shares = graph.map("add", shares, number(epsilon))
    by_row, by_column = matrix("sum_runs", STREAMS, CELLS), matrix("sum_columns", CELLS, CELLS)
    for sums in [by_column] + [by_row, by_column] * (iterations - 1):
        shares = graph.map("div", shares, graph.map("add", graph.matmul(shares, sums), number(epsilon)))
    width = STREAMS + CELLS
    parts = graph.matmul(post, matrix("first", width, STREAMS)), graph.matmul(shares, matrix("last", width, CELLS))
    return graph.map("add", *parts)


def hc_post(graph: Graph, branch: Value, x: Value, shares: Value) -> Value:
    sources = [(branch, 0)] + [(x, stream * branch.width) for stream in range(STREAMS)]
    copies = [graph.columns(source, start, branch.width, STREAMS) for source, start in sources]
    terms = [graph.map("mul", copy, graph.columns(shares, i * STREAMS, STREAMS)) for i, copy in enumerate(copies)]
    return total(graph, terms)


def total(graph: Graph, terms: list[Value]) -> Value:
    return reduce(lambda a, b: graph.map("add", a, b), terms)


SPELLINGS: dict[str, Callable[..., Value]] = {"hc_pre": hc_pre, "hc_comb": hc_comb, "hc_post": hc_post}

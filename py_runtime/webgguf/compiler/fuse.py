"""Rewrites a graph's nodes into fewer, larger ones, and drops those that nothing needs.

`project` is the fused matmul. It reads `x`, normed first if `norm` is given, and has up to four parts, each with
`weight<i>`, an optional `tensor_scale<i>` and `bias<i>`, and a result `y<i>`. With `function`, one or two parts make
one result, as `map` would. With `residual`, that is added to the one result, as it may be to that of `norm` and
`mix`. Where the weights are stacks of matrices, it is a `matmul_id`. With `stream`, its input is
`stream + branch_norm(x)`, which it also writes to `summed`. A part's `low<i>` and `up<i>`, and `gains`, are a matmul's.

`rope_store` is rope on `x` and on `k`, after the per-head norms `x_norm` and `k_norm` if given, and then the set_rows
that put `k` in `keys` and `v` in `values`. A plain `rope` may have `x_norm` too. `rope_attention` is a `rope_store` and
the attention that follows it.

`hc_pre` with the result `shares` also does the work of `hc_comb`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from webgguf.compiler.tiling import SLICE
from webgguf.graph.ir import Node, Tensor, Value
from webgguf.graph.ops import MAX_PARTS


class Rewriter:
    """One pass over the nodes. A rule edits the node that it is shown, and may absorb earlier ones into it."""

    def __init__(self, nodes: list[Node]) -> None:
        self.readers = Counter([value.tensor for node in nodes for value in node.inputs.values()])
        self.writers: dict[Tensor, Node] = {}
        self.kept: dict[Node, None] = {}

    def private_source(self, value: Value, *ops: str) -> Node | None:
        """The node that computes `value`, if it is one of `ops` and only one node reads it."""
        node = self.writers.get(value.tensor)
        private = value.tensor.role == "scratch" and self.readers[value.tensor] == 1
        return node if private and node and node.op in ops and "residual" not in node.inputs else None

    def previous(self) -> Node | None:
        """The node before the one that a rule is being shown."""
        return next(islice(reversed(self.kept), 1, None), None)

    def absorb(self, *nodes: Node) -> None:
        for node in nodes:
            del self.kept[node]


Rule = Callable[[Rewriter, Node], None]


def rewrite(nodes: list[Node], rule: Rule) -> list[Node]:
    rewriter = Rewriter(nodes)
    for node in nodes:
        rewriter.kept[node] = None
        rule(rewriter, node)
        if node in rewriter.kept:
            for value in node.outputs.values():
                rewriter.writers[value.tensor] = node
    return list(rewriter.kept)


def part_count(node: Node) -> int:
    return sum(f"weight{part}" in node.inputs for part in range(MAX_PARTS))


def as_projection(node: Node) -> Node:
    """A copy of the node, with a matmul spelled as a `project` of one part."""
    if node.op in ("matmul", "matmul_id"):
        inputs = {name if name in ("x", "ids", "gains") else f"{name}0": value for name, value in node.inputs.items()}
        return Node("project", inputs, {"y0": node.outputs["y"]})
    return Node(node.op, dict(node.inputs), dict(node.outputs), dict(node.attrs))


def is_stacked(node: Node) -> bool:
    return node.op == "project" and len(node.inputs["weight0"].shape) == 3


def fuse_add(graph: Rewriter, node: Node) -> None:
    """A bias or the residual stream joins the result that it is added to."""
    if node.op != "map" or node.attrs != {"function": "add", "limit": 0} or "b" not in node.inputs:
        return
    a, b = node.inputs["a"], node.inputs["b"]
    if b.tensor.role == "weights":
        name, addend, source = "bias0", b, graph.private_source(a, "project")
    else:
        name, addend, source = "residual", a, graph.private_source(b, "project", "norm", "mix")
    if source and a.width == b.width and not is_stacked(source) and name not in source.inputs:
        graph.absorb(source)
        node.op, node.attrs = source.op, source.attrs
        node.inputs, node.outputs = source.inputs | {name: addend}, dict.fromkeys(source.outputs, node.outputs["y"])


def fuse_siblings(graph: Rewriter, node: Node) -> None:
    """Neighbouring products of one input become parts of one node."""
    if node.op != "project" or not (before := graph.previous()):
        return
    if before.op != "project" or "residual" in before.inputs | node.inputs or is_stacked(before) != is_stacked(node):
        return
    if any(before.inputs.get(name) != node.inputs.get(name) for name in ("x", "ids", "gains")):
        return
    if (part := part_count(before)) < MAX_PARTS:
        graph.absorb(node)
        before.inputs |= {f"{name[:-1]}{part}": value for name, value in node.inputs.items() if name.endswith("0")}
        before.outputs[f"y{part}"] = node.outputs["y0"]


def fuse_gate(graph: Rewriter, node: Node) -> None:
    """An activation joins the product that it takes, or the two that are its gate and its up."""
    if node.op != "map" or len({value.width for value in node.inputs.values()}) > 1:
        return
    parts = {f"y{part}": value for part, value in enumerate(node.inputs.values())}
    source, *others = (graph.private_source(value, "project") for value in parts.values())
    if source and others in ([], [source]) and source.outputs == parts and "function" not in source.attrs:
        graph.absorb(source)
        node.op, node.inputs, node.outputs = "project", source.inputs, {"y0": node.outputs["y"]}


def absorb_norm(graph: Rewriter, node: Node, operand: str, name: str, width: int) -> None:
    norm = graph.private_source(node.inputs[operand], "norm")
    if norm and norm.inputs["weight"].width == width:
        epsilon = norm.attrs["epsilon"]
        if node.attrs.setdefault("epsilon", epsilon) == epsilon:
            graph.absorb(norm)
            node.inputs |= {operand: norm.inputs["x"], name: norm.inputs["weight"]}


def fuse_norm(graph: Rewriter, node: Node) -> None:
    if node.op == "project":
        absorb_norm(graph, node, "x", "norm", node.inputs["weight0"].width)
    elif node.op == "rope":
        absorb_norm(graph, node, "x", "x_norm", node.attrs["head_dim"])


def repeat_norm(graph: Rewriter, node: Node) -> None:
    """A router and its experts read one norm. Each does it for itself, and `prune` then drops the node."""
    if node.op != "project" or "norm" in node.inputs or not (norm := graph.writers.get(node.inputs["x"].tensor)):
        return
    if norm.op != "norm" or "residual" in norm.inputs or norm.outputs["y"] != node.inputs["x"]:
        return
    if norm.inputs["weight"].width == node.inputs["weight0"].width and norm.inputs["x"].tensor.role == "scratch":
        node.inputs |= {"x": norm.inputs["x"], "norm": norm.inputs["weight"]}
        node.attrs = node.attrs | {"epsilon": norm.attrs["epsilon"]}


def fuse_cache_writes(graph: Rewriter, node: Node) -> None:
    """Everything between the QKV product and attention becomes one node, in the place of the last cache write."""
    if node.op != "attention":
        return
    keys, values = node.inputs["keys"], node.inputs["values"]
    write_k, write_v = graph.writers.get(keys.tensor), graph.writers.get(values.tensor)
    if not (write_k and write_v and write_k.op == write_v.op == "set_rows") or write_k is write_v:
        return
    if keys.dtype == "q8_0":  # set_rows quantises
        return
    rope_q = graph.private_source(node.inputs["q"], "rope")
    rope_k = graph.private_source(write_k.inputs["source"], "rope")
    if not (rope_q and rope_k) or rope_q.attrs != rope_k.attrs:
        return
    graph.absorb(rope_q, rope_k, write_k)
    v = write_v.inputs["source"].tensor.whole(row_axis=0)
    write_v.op, write_v.attrs = "rope_store", rope_q.attrs
    write_v.inputs = rope_q.inputs | {"k": rope_k.inputs["x"], "v": v}
    if node.attrs["ring"]:  # the same positions, with the ring's cells
        write_v.inputs["batch"] = write_k.inputs["index"].tensor.whole(row_axis=0)
    write_v.outputs = rope_q.outputs | {"keys": keys, "values": values}
    for operand in ("x", "k"):
        absorb_norm(graph, write_v, operand, f"{operand}_norm", keys.width)


def fuse_branch(graph: Rewriter, node: Node) -> None:
    """Every workgroup repeats the norm, which pays only for one token on a GPU. So it is not among the `RULES`."""
    before = graph.previous()
    if node.op != "project" or is_stacked(node) or node.operands.keys() & {"residual", "y3"} or not before:
        return
    if any(name.startswith("low") for name in node.inputs):  # it has no bindings to spare
        return
    x = node.inputs["x"]
    if before.op != "norm" or "residual" not in before.inputs or before.outputs["y"] != x or x.width % SLICE:
        return
    if before.inputs["weight"].width == x.width and before.attrs["epsilon"] == node.attrs.get("epsilon"):
        graph.absorb(before)
        node.inputs |= {"x": before.inputs["x"], "stream": before.inputs["residual"]}
        node.inputs["branch_norm"], node.outputs["summed"] = before.inputs["weight"], x


def fuse_rope(graph: Rewriter, node: Node) -> None:
    """No other row waits for a lone token's key, so on a GPU its attention can make that itself."""
    if node.op != "attention" or node.attrs["consecutive"] or "entries" in node.inputs:
        return
    before = graph.private_source(node.inputs["q"], "rope_store")
    # After an image, rope's positions may not be the cache's.
    if before and before is graph.previous() and before.inputs["batch"] == node.inputs["batch"]:
        graph.absorb(before)
        node.op, node.outputs = "rope_attention", before.outputs | node.outputs
        node.inputs = before.inputs | {name: value for name, value in node.inputs.items() if name == "sinks"}
        node.attrs = before.attrs | {name: node.attrs[name] for name in ("scale", "window", "ring")}


def fuse_sinkhorn(graph: Rewriter, node: Node) -> None:
    """Nothing waits for `hc_comb` until the branch is done, so it can run beside `hc_pre`."""
    if node.op != "hc_pre" or not (before := graph.previous()):
        return
    if before.op == "hc_comb" and before.inputs.items() <= node.inputs.items():
        graph.absorb(before)
        node.attrs |= before.attrs
        node.outputs["shares"] = before.outputs["y"]


RULES = (fuse_add, fuse_siblings, fuse_gate, fuse_cache_writes, fuse_norm, repeat_norm, fuse_sinkhorn)
ONE_TOKEN_RULES = (fuse_branch, fuse_rope)  # for a GPU; they build on what the others make


def fuse(nodes: list[Node], rules: Iterable[Rule] = RULES) -> list[Node]:
    nodes = [as_projection(node) for node in nodes]
    for rule in rules:
        nodes = rewrite(nodes, rule)
    for node in nodes:
        node.check()
    return nodes


def prune(nodes: list[Node]) -> list[Node]:
    """Keeps what changes state, and what that reads."""
    needed: set[Tensor] = set()
    kept = []
    for node in reversed(nodes):
        if any(value.tensor.role == "state" or value.tensor in needed for value in node.outputs.values()):
            kept.append(node)
            needed.update(value.tensor for value in node.inputs.values())
    return kept[::-1]

"""The ops. backends/reference.py defines each in NumPy. Activations are f32 and shaped (rows, width)."""

from dataclasses import replace
from typing import Any, Literal

from webgguf.graph.ir import Node, Tensor, Value
from webgguf.step import CELL


class Graph:
    """The nodes of one entry, in order, for batches of up to `rows` tokens."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.nodes: list[Node] = []

    def get_rows(self, table: Value, index: Value) -> Value:
        return self._compute("get_rows", table.width, {"table": table, "index": index})

    def set_rows(self, target: Value, source: Value, index: Value, saturate: bool = False) -> None:
        """`target[b, a, index[b % B, a % A, r]] = source[b, a, r]`, skipping indices that are out of range.

        With `saturate`, what is too large for f16 becomes the largest f16 rather than infinity.
        """
        self.nodes.append(
            Node("set_rows", {"source": source, "index": index}, {"target": target}, {"saturate": saturate})
        )

    def fill(self, target: Value, value: float) -> None:
        """Sets every element of a contiguous view."""
        self.nodes.append(Node("fill", {}, {"target": target}, {"value": value}))

    def map(self, function: Literal["add", "silu_mul"], a: Value, b: Value) -> Value:
        """Element-wise; `b` may be one vector of weights for all rows."""
        return self._compute("map", a.width, {"a": a, "b": b}, function=function)

    def norm(self, x: Value, weight: Value, epsilon: float) -> Value:
        """RMS norm of each run of `weight.width` elements: a whole row, or each head in it."""
        return self._compute("norm", x.width, {"x": x, "weight": weight}, epsilon=epsilon)

    def matmul(self, x: Value, weight: Value) -> Value:
        return self._compute("matmul", weight.shape[0], {"x": x, "weight": weight})

    def rope(self, x: Value, batch: Value, turns: Value, factors: Value | None, head: int, adjacent: bool) -> Value:
        """Turns pair `i` of each head by `position * turns[i] / factors[i]` whole turns."""
        inputs = {"x": x, "batch": batch, "turns": turns} | ({"factors": factors} if factors else {})
        return self._compute("rope", x.width, inputs, head=head, adjacent=adjacent)

    def cache_write(self, cache: Value, x: Value, batch: Value) -> None:
        """Puts each row's heads into that row's cell of a (heads, cells, head width) cache."""
        heads, _, head = cache.shape
        cells = batch.column(CELL)
        self.set_rows(
            replace(cache, shape=(1, *cache.shape), strides=(0, *cache.strides)),
            Value(x.tensor, (1, heads, self.rows, head), (0, head, x.width, 1), row_axis=2),
            Value(cells.tensor, (1, 1, self.rows), (0, 0, *cells.strides), cells.offset, row_axis=2),
            saturate=True,
        )

    def attention(self, q: Value, keys: Value, values: Value, batch: Value, scale: float, consecutive: bool) -> Value:
        """Each row attends to its sequence up to itself. `consecutive` promises one run of one sequence."""
        inputs = {"q": q, "keys": keys, "values": values, "batch": batch}
        return self._compute("attention", q.width, inputs, scale=scale, consecutive=consecutive)

    def sample(self, logits: Value, batch: Value, history: Value, settings: Value) -> Value:
        """One token a row. The repetition penalty is applied to `logits` in place."""
        token = self._scratch("i32", 1)
        inputs = {"batch": batch, "history": history, "settings": settings}
        self.nodes.append(Node("sample", inputs, {"logits": logits, "token": token}))
        return token

    def advance(self, token: Value, batch: Value, history: Value, settings: Value, end_ids: tuple[int, ...]) -> None:
        """Appends each row's token to its history and makes it the next input; an end token marks the row done."""
        inputs = {"token": token, "settings": settings}
        self.nodes.append(Node("advance", inputs, {"batch": batch, "history": history}, {"end_ids": end_ids}))

    def keep(self, result: Value, state: Tensor) -> Value:
        """Redirects the latest result into state, where the host can read it."""
        outputs = self.nodes[-1].outputs
        (name,) = (name for name, value in outputs.items() if value is result)
        outputs[name] = state.whole().first_rows(self.rows)
        return outputs[name]

    def _scratch(self, dtype: str, width: int) -> Value:
        return Tensor("scratch", dtype, (self.rows, width), "scratch").whole(row_axis=0)

    def _compute(self, op: str, width: int, inputs: dict[str, Value], **attrs: Any) -> Value:
        result = self._scratch("f32", width)
        self.nodes.append(Node(op, inputs, {"y": result}, attrs))
        return result

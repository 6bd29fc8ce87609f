"""A method for each op of ops.py. backends/reference defines them. Activations are f32 and shaped (rows, width)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from webgguf.graph.ir import Node, Tensor, Value
from webgguf.graph.ops import STREAMS, Function, Scoring
from webgguf.step import CELL, logprobs_width


class Graph:
    """The nodes of one part of an entry, in order, for batches of up to `rows` tokens."""

    def __init__(self, rows: int, name: str = "", nodes: Iterable[Node] = ()) -> None:
        self.rows = rows
        self.name = name
        self.nodes = list(nodes)

    def get_rows(self, table: Value, index: Value, cyclic: bool = False) -> Value:
        """With `cyclic`, indices wrap around the table."""
        rows = self._compute("get_rows", table.width, {"table": table, "index": index}, cyclic=cyclic)
        return self.map("mul", rows, table.tensor.scale) if table.tensor.scale else rows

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

    def copy(self, target: Value, source: Value | None, batch: Value, context: int) -> None:
        """The first row's sequence, between whole tensors seen as (heads, sequences, elements). No source is zeros."""
        inputs = _given({"source": source, "batch": batch})
        self.nodes.append(Node("copy", inputs, {"target": target}, {"context": context}))

    def columns(self, x: Value, start: int, count: int, times: int = 1) -> Value:
        """`count` columns from `start` on, `times` over."""
        return self._compute("columns", count * times, {"x": x}, start=start, count=count)

    def map(self, function: Function, a: Value, b: Value | None = None, limit: float = 0.0) -> Value:
        """Element-wise. `b` may be one vector of weights for all rows; if it is narrower, each element serves a run.

        Without `b`, it is 1. A `limit` first bounds `a` from above, and `b` on both sides.
        """
        return self._compute("map", a.width, {"a": a, "b": b}, function=function, limit=limit)

    def norm(self, x: Value, weight: Value, epsilon: float) -> Value:
        """RMS norm of each run of `weight.width` elements: a whole row, or each head in it."""
        return self._compute("norm", x.width, {"x": x, "weight": weight}, epsilon=epsilon)

    def matmul(
        self, x: Value, weight: Value, low: Value | None = None, up: Value | None = None, gains: Value | None = None
    ) -> Value:
        """For LoRA, `low @ up` is added, where `up` is flat; or the result is multiplied by `gains`, over and over."""
        extras = {"tensor_scale": weight.tensor.scale, "low": low, "up": up, "gains": gains}
        return self._compute("matmul", weight.shape[0], {"x": x, "weight": weight} | extras)

    def rope(
        self,
        x: Value,
        batch: Value,
        turns: Value,
        factors: Value | None,
        head_dim: int,
        adjacent: bool,
        magnitude: float = 1.0,
        start: int = 0,
        backwards: bool = False,
    ) -> Value:
        """Turns pair `i` of each head by `position * turns[i] / factors[i]` whole turns, and scales it.

        The pairs begin at element `start`.
        """
        inputs = {"x": x, "batch": batch, "turns": turns, "factors": factors}
        style = {"adjacent": adjacent, "magnitude": magnitude, "start": start, "backwards": backwards}
        return self._compute("rope", x.width, inputs, head_dim=head_dim, **style)

    def locate(self, batch: Value, context: int, ring: int = 0, ratio: int = 0, shifts: Value | None = None) -> Value:
        """The batch again, with the cells of a smaller cache than the one that gives each sequence `context` cells.

        In a `ring` of that many cells a sequence, a position goes to its remainder. With `ratio`, there is a cell for
        each block of that many tokens: a block's last token gets it, at the block's first position, and others get -1.
        Or else the cells stay, and each position gains its sequence's number in `shifts`.
        """
        inputs = {"batch": batch, "shifts": shifts}
        return self._compute("locate", batch.width, inputs, "i32", context=context, ring=ring, ratio=ratio)

    def cache_write(self, cache: Value, x: Value, batch: Value) -> None:
        """Puts each row's heads into that row's cell of a (heads, cells, head width) cache."""
        heads, _, head_dim = cache.shape
        cells = batch.column(CELL)
        self.set_rows(
            replace(cache, shape=(1, *cache.shape), strides=(0, *cache.strides)),
            Value(x.tensor, (1, heads, self.rows, head_dim), (0, head_dim, x.width, 1), row_axis=2),
            Value(cells.tensor, (1, 1, self.rows), (0, 0, *cells.strides), cells.offset, row_axis=2),
            saturate=True,
        )

    def attention(
        self,
        q: Value,
        keys: Value,
        values: Value,
        batch: Value,
        scale: float,
        consecutive: bool,
        window: int = 0,
        ring: int = 0,
        sinks: Value | None = None,
        entries: Value | None = None,
        chosen: Value | None = None,
        ahead: Value | None = None,
    ) -> Value:
        """Each row attends to its sequence up to itself, or to the last `window` tokens of that.

        `consecutive` promises one run of one sequence. `sinks` are a logit for each head that has no value. Without
        that promise there may be `entries`, vectors that are both key and value, of which a row sees those `chosen`.
        And `batch` may put each row `ahead` of itself by some tokens, which it then sees as well as its own window.
        """
        inputs = {"q": q, "keys": keys, "values": values, "batch": batch}
        extras = {"sinks": sinks, "entries": entries, "chosen": chosen, "ahead": ahead}
        reach = {"window": window, "ring": ring}
        return self._compute("attention", q.width, inputs | extras, scale=scale, consecutive=consecutive, **reach)

    # Encoders. A batch is whole texts end to end, and a row of `bounds` is a first row and the one after the last.

    def layer_norm(self, x: Value, weight: Value, bias: Value | None, epsilon: float) -> Value:
        return self._compute("layer_norm", x.width, {"x": x, "weight": weight, "bias": bias}, epsilon=epsilon)

    def packed_attention(
        self, q: Value, k: Value, v: Value, bounds: Value, head_dim: int, scale: float, causal: bool, window: int = 0
    ) -> Value:
        """Each row attends to the rows within its `bounds`, and with a `window`, to those less than that far away.

        Tiles reach past the live rows, so the last row's bounds must be repeated up to a multiple of `TILE_ROWS`.
        """
        inputs = {"q": q, "keys": k, "values": v, "bounds": bounds}
        attrs = {"scale": scale, "head_dim": head_dim, "causal": causal, "window": window}
        return self._compute("packed_attention", q.width, inputs, **attrs)

    def pool(self, x: Value, bounds: Value) -> Value:
        """For each of `bounds`, the mean of those rows of `x`."""
        return self._compute("pool", x.width, {"x": x, "bounds": bounds})

    # Experts.

    def route(
        self,
        logits: Value,
        used: int,
        function: Scoring,
        scale: float = 1.0,
        bias: Value | None = None,
        scales: Value | None = None,
        table: Value | None = None,
        batch: Value | None = None,
    ) -> tuple[Value, Value]:
        """The ids of the `used` best experts by score plus `bias`, or those in the `table`'s row for the token.

        Their weights are their scores, made to sum to `scale`, and then multiplied by each expert's `scales`.
        """
        ids, weights = self._scratch("i32", used), self._scratch("f32", used)
        inputs = _given({"logits": logits, "bias": bias, "scales": scales, "table": table, "batch": batch})
        self.nodes.append(Node("route", inputs, {"ids": ids, "y": weights}, {"function": function, "scale": scale}))
        return ids, weights

    def matmul_id(self, x: Value, weight: Value, ids: Value | None, bias: Value | None = None) -> Value:
        """A product for each of `ids`, side by side, with that matrix of a stack; without `ids`, with each in turn.

        `x` is one input for all the products, or one for each. `bias` is those of all the matrices, end to end.
        """
        products = ids.width if ids else weight.shape[0]
        inputs = {"x": x, "weight": weight, "ids": ids, "bias": bias, "tensor_scale": weight.tensor.scale}
        return self._compute("matmul_id", products * weight.shape[1], inputs)

    def mix(self, x: Value, weights: Value) -> Value:
        """The weighted sum of the equal parts of `x`."""
        return self._compute("mix", x.width // weights.width, {"x": x, "weights": weights})

    # Recurrent layers. Their state is a ring, which `batch` locates, and `consecutive` is as for attention.

    def causal_conv(
        self,
        x: Value,
        taps: Value,
        ring: Value,
        batch: Value,
        consecutive: bool,
        silu: bool = False,
        before: Value | None = None,
        after: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        """`after * (conv(before * x) + bias)` along the sequence, with each channel's `taps` together, oldest first."""
        inputs = {"x": x, "taps": taps, "batch": batch, "before": before, "after": after, "bias": bias}
        return self._update("causal_conv", x.width, inputs, {"ring": ring}, consecutive=consecutive, silu=silu)

    def gated_delta(
        self,
        qkv: Value,
        alpha: Value,
        beta: Value,
        rates: Value,
        bias: Value,
        ring: Value,
        batch: Value,
        consecutive: bool,
        epsilon: float,
    ) -> Value:
        """The gated delta rule. The ring is (sequences, value heads, head width, head width)."""
        inputs = {"qkv": qkv, "alpha": alpha, "beta": beta, "rates": rates, "bias": bias, "batch": batch}
        width = ring.shape[1] * ring.width
        return self._update("gated_delta", width, inputs, {"ring": ring}, consecutive=consecutive, epsilon=epsilon)

    def ssm_scan(
        self,
        xbc: Value,
        dt: Value,
        gate: Value,
        rates: Value,
        bias: Value,
        skip: Value,
        ring: Value,
        batch: Value,
        consecutive: bool,
        groups: int,
    ) -> Value:
        """Mamba-2's scan, times `silu(gate)`. The ring is (sequences, heads, state width, head width).

        `xbc` is every head's x, then each group's B, and then each group's C. A group is a run of heads.
        """
        inputs = {"xbc": xbc, "dt": dt, "gate": gate, "rates": rates, "bias": bias, "skip": skip, "batch": batch}
        return self._update("ssm_scan", gate.width, inputs, {"ring": ring}, consecutive=consecutive, groups=groups)

    # DeepSeek-V4's compressed attention and hyper-connections.

    def compress(
        self, x: Value, gate: Value, bias: Value, ring: Value, batch: Value, consecutive: bool, ratio: int, halves: int
    ) -> Value:
        """For a row that ends a block of `ratio` tokens, their `x` pooled by a softmax of `gate + bias`; else 0.

        With two `halves`, the pool is the first halves of the block before and the second halves of this one.
        """
        inputs = {"x": x, "gate": gate, "bias": bias, "batch": batch}
        attrs = {"consecutive": consecutive, "ratio": ratio, "halves": halves}
        return self._update("compress", x.width // halves, inputs, {"ring": ring}, **attrs)

    def index_score(self, q: Value, weights: Value, keys: Value, batch: Value, context: int, ratio: int) -> Value:
        """For each complete block, the weighted sum over heads of `max(0, q . key)`."""
        inputs = {"q": q, "weights": weights, "keys": keys, "batch": batch}
        return self._compute("index_score", max(1, context // ratio), inputs, context=context, ratio=ratio)

    def top_k(self, scores: Value | None, batch: Value, k: int, context: int, ratio: int) -> Value:
        """A count, and then the cells of that many complete blocks, in order: the `k` best, the first on a tie."""
        return self._compute("top_k", 1 + k, {"scores": scores, "batch": batch}, "i32", context=context, ratio=ratio)

    def hc_pre(self, x: Value, m: Value, scale: Value, base: Value, epsilon: float) -> Value:
        """The streams of `x`, summed with the gates that the first four of `m` give."""
        inputs = {"x": x, "m": m, "scale": scale, "base": base}
        return self._compute("hc_pre", x.width // STREAMS, inputs, epsilon=epsilon)

    def hc_comb(self, m: Value, scale: Value, base: Value, epsilon: float, iterations: int) -> Value:
        """Five rows of four: each stream's share of the branch, and then Sinkhorn's matrix, by source stream."""
        inputs = {"m": m, "scale": scale, "base": base}
        return self._compute("hc_comb", (1 + STREAMS) * STREAMS, inputs, epsilon=epsilon, iterations=iterations)

    def hc_post(self, branch: Value, x: Value, shares: Value) -> Value:
        """The new streams, from `hc_comb`'s shares of the branch and of the old ones."""
        return self._compute("hc_post", x.width, {"branch": branch, "x": x, "shares": shares})

    # The end of a step.

    def steer(
        self, logits: Value, batch: Value, banned: Value, bias: Value, penalties: Value, counts: Value, context: int
    ) -> Value:
        """Counts each row's token. Logits then gain their bias and lose the penalties, or are -inf if banned.

        The last four operands have a row for each sequence: a bit a token; a number a token; the penalties for
        presence and for frequency; and how often each token has come.
        """
        inputs = {"logits": logits, "batch": batch, "banned": banned, "bias": bias, "penalties": penalties}
        return self._update("steer", logits.width, inputs, {"counts": counts}, context=context)

    def logprobs(self, logits: Value, token: Value) -> Value:
        """The log-softmax at `token`, and then the best tokens with theirs; on a tie, the lower id comes first."""
        return self._compute("logprobs", logprobs_width(logits.width), {"logits": logits, "token": token})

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

    def _compute(
        self, op: str, width: int, inputs: Mapping[str, Value | None], dtype: str = "f32", /, **attrs: Any
    ) -> Value:
        result = self._scratch(dtype, width)
        self.nodes.append(Node(op, _given(inputs), {"y": result}, attrs))
        return result

    def _update(
        self, op: str, width: int, inputs: Mapping[str, Value | None], state: dict[str, Value], **attrs: Any
    ) -> Value:
        result = self._scratch("f32", width)
        self.nodes.append(Node(op, _given(inputs), {"y": result} | state, attrs))
        return result


def _given(operands: Mapping[str, Value | None]) -> dict[str, Value]:
    return {name: value for name, value in operands.items() if value}

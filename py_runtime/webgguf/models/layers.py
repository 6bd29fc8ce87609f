"""The layers that architectures are made of, by their GGUF tensor names."""

from collections.abc import Callable
from itertools import repeat

from webgguf.errors import FormatError, UnsupportedError
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Value
from webgguf.graph.ops import MAX_HEAD_DIM, MAX_TAPS, Function
from webgguf.models.file import ModelFile
from webgguf.models.rope import Rope
from webgguf.models.state import State
from webgguf.step import TOKEN

FeedForward = Callable[["Layers", Value, int], Value]  # of a normed input and its layer


class Layers:
    def __init__(
        self, graph: Graph, file: ModelFile, state: State, batch: Value, consecutive: bool, norm: str = "layer_norm_rms"
    ) -> None:
        self.graph = graph
        self.file = file
        self.state = state
        self.batch = batch
        self.consecutive = consecutive  # the rows are one run of one sequence
        self.count = file.layer_count()
        self.width = file.count("embedding_length")
        self.epsilon = file.positive(f"attention.{norm}_epsilon")
        self.head_dim = self.read_head_dim()
        self.window = file.count("attention.sliding_window", 0, least=0)
        self.rope_batch = batch  # after an image, the positions that rope takes may be others
        self._located = {(0, 0): batch}

    @property
    def vocabulary(self) -> int:
        return self.file.shape("token_embd.weight")[0]

    def read_head_dim(self, suffix: str = "") -> int:
        file = self.file
        usual = self.head_dim if suffix else file.option("attention.key_length", 0)
        head_dim = file.count(
            f"attention.key_length{suffix}", usual or self.width // file.count("attention.head_count")
        )
        value_dim = file.count(f"attention.value_length{suffix}", head_dim)
        if head_dim != value_dim or head_dim % 4 or head_dim > MAX_HEAD_DIM:
            raise UnsupportedError(
                f"heads have key width {head_dim} and value width {value_dim}; "
                f"they must be equal, a multiple of 4 and at most {MAX_HEAD_DIM}"
            )
        return head_dim

    def head_counts(self, layer: int) -> tuple[int, int]:
        heads = self.file.count("attention.head_count", layer=layer)
        kv_heads = self.file.count("attention.head_count_kv", heads, layer)
        if heads % kv_heads:
            raise FormatError(f"attention.head_count_kv ({kv_heads}) does not divide attention.head_count ({heads})")
        return heads, kv_heads

    def window_of(self, layer: int, period: int = 6, global_at: int = -1) -> int:
        """The pattern is a period, of which the layer `global_at` has no window, or else a flag for each layer."""
        key = "attention.sliding_window_pattern"
        pattern = self.file.count(key, period, layer, least=0)
        listed = isinstance(self.file.header.metadata.get(f"{self.file.header.architecture}.{key}"), list)
        slides = pattern if listed else not pattern or (layer - global_at) % pattern
        return self.window if slides else 0

    def located(self, ring: int = 0, ratio: int = 0) -> Value:
        if (ring, ratio) not in self._located:
            self._located[ring, ratio] = self.graph.locate(self.batch, self.state.context, ring, ratio)
        return self._located[ring, ratio]

    def embed(self, name: str = "token_embd", width: int | None = None) -> Value:
        table = self.file.weight(f"{name}.weight", self.vocabulary, width or self.width)
        return self.graph.get_rows(table, self.batch.column(TOKEN))

    def logits(self, x: Value, cap: float = 0.0) -> Value:
        y = self.linear(x, "output" if self.file.has("output.weight") else "token_embd", self.vocabulary)
        return self.with_number("cap", y, cap) if cap else y

    def add(self, x: Value, branch: Value) -> Value:
        return self.graph.map("add", x, branch)

    def joined(self, a: Value, b: Value) -> Value:
        """Side by side. Each is repeated, and then kept in only its half."""
        first, second = (
            self.graph.map("mul", self.graph.columns(x, 0, x.width, times=2), self.file.constant(f"half.{i}", mask))
            for i, (x, mask) in enumerate([(a, [1.0, 0.0]), (b, [0.0, 1.0])])
        )
        return self.add(first, second)

    def with_number(self, function: Function, x: Value, number: float) -> Value:
        return self.graph.map(function, x, self.file.constant(f"number.{number}", [number]))

    def norm(self, x: Value, name: str, width: int | None = None) -> Value:
        return self.graph.norm(x, self.file.weight(f"{name}.weight", width or x.width), self.epsilon)

    def rms(self, x: Value, width: int) -> Value:
        return self.graph.norm(x, self.file.constant(f"ones.{width}", repeat(1.0, width)), self.epsilon)

    def linear(self, x: Value, name: str, outputs: int) -> Value:
        return self._biased(self.graph.matmul(x, self.file.weight(f"{name}.weight", outputs, x.width)), name)

    def fused_linear(self, x: Value, name: str, widths: list[int]) -> list[Value]:
        """The products with each run of rows in one tensor."""
        parts = [self.graph.matmul(x, weight) for weight in self.file.split(f"{name}.weight", widths, x.width)]
        if self.file.has(f"{name}.bias"):
            return list(map(self.add, parts, self.file.split(f"{name}.bias", widths)))
        return parts

    def linears(self, x: Value, widths: dict[str, int], fused: str) -> list[Value]:
        """Several products of one input, whose matrices a file may hold apart, or as the tensor `fused`."""
        if self.file.has(f"{fused}.weight"):
            return list(map(self._biased, self.fused_linear(x, fused, list(widths.values())), widths))
        return [self.linear(x, name, width) for name, width in widths.items()]

    def qkv(self, x: Value, layer: int, head_dim: int | None = None) -> list[Value]:
        heads, kv_heads = self.head_counts(layer)
        counts = {"q": heads, "k": kv_heads, "v": kv_heads}
        widths = {f"blk.{layer}.attn_{part}": count * (head_dim or self.head_dim) for part, count in counts.items()}
        return self.linears(x, widths, f"blk.{layer}.attn_qkv")

    def rope(self, x: Value, rope: Rope, norm: str | None = None) -> Value:
        """`norm` names a norm that each head gets first."""
        return self.graph.rope(self.norm(x, norm, rope.head_dim) if norm else x, self.rope_batch, **vars(rope))

    def write_cache(self, x: Value, name: str, head_dim: int, window: int = 0) -> Value:
        """Adds the rows to the cache of that name, and returns it."""
        ring = self.state.ring_for(window)
        cache = self.state.cache(name, x.width // head_dim, head_dim, ring)
        self.graph.cache_write(cache, x, self.located(ring))
        return cache

    def attend(self, q: Value, keys: Value, values: Value, window: int = 0, scale: float = 0.0) -> Value:
        ring, scale = self.state.ring_for(window), self.scale_of(keys, scale)
        return self.graph.attention(q, keys, values, self.located(ring), scale, self.consecutive, window, ring)

    def scale_of(self, keys: Value, given: float) -> float:
        return given or self.file.positive("attention.scale", 0.0, or_zero=True) or float(keys.width**-0.5)

    def self_attend(
        self, qkv: list[Value], layer: int, rope: Rope, normed: bool = False, window: int = 0, scale: float = 0.0
    ) -> Value:
        """From Q, K and V to the heads' results. `normed` says that Q and K have a norm for each head."""
        q, k, v = qkv
        q = self.rope(q, rope, f"blk.{layer}.attn_q_norm" if normed else None)
        k = self.rope(k, rope, f"blk.{layer}.attn_k_norm" if normed else None)
        keys, values = (
            self.write_cache(x, f"{kind}.{layer}", rope.head_dim, window) for kind, x in (("k", k), ("v", v))
        )
        return self.attend(q, keys, values, window, scale)

    def attention(
        self, x: Value, layer: int, rope: Rope, normed: bool = False, window: int = 0, scale: float = 0.0
    ) -> Value:
        mixed = self.self_attend(self.qkv(x, layer), layer, rope, normed, window, scale)
        return self.linear(mixed, f"blk.{layer}.attn_output", self.width)

    def convolve(
        self, x: Value, name: str, taps_key: str, silu: bool = False, gates: tuple[Value, Value] | tuple[()] = ()
    ) -> Value:
        """`gates` multiply what goes in and what comes out."""
        taps = self.file.count(taps_key, most=MAX_TAPS)
        weights = self.file.flat(f"{name}.weight", x.width, taps)
        ring = self.state.recurrent(name, taps, x.width)
        before, after = gates or (None, None)
        bias = self.file.optional(f"{name}.bias", x.width)
        return self.graph.causal_conv(x, weights, ring, self.located(taps), self.consecutive, silu, before, after, bias)

    def delayed(self, x: Value, name: str) -> Value:
        """Each row gets that of the token before it, or zeros: a convolution whose taps are 1 and 0."""
        taps, ring = self.file.constant("delay", [1.0, 0.0] * x.width), self.state.recurrent(name, 2, x.width)
        return self.graph.causal_conv(x, taps, ring, self.located(2), self.consecutive)

    def feed_forward(self, x: Value, layer: int, activation: Function = "silu_mul") -> Value:
        hidden = self.file.count("feed_forward_length", layer=layer)
        gate, up = (self.linear(x, f"blk.{layer}.ffn_{part}", hidden) for part in ("gate", "up"))
        return self.linear(self.graph.map(activation, gate, up), f"blk.{layer}.ffn_down", self.width)

    def _biased(self, y: Value, name: str) -> Value:
        return self.add(y, self.file.weight(f"{name}.bias", y.width)) if self.file.has(f"{name}.bias") else y

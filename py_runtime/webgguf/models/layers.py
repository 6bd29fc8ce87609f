"""The layers that architectures are made of, by their GGUF tensor names."""

import math
import struct

from webgguf.errors import FormatError, UnsupportedError
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Tensor, Value
from webgguf.models.checkpoint import Checkpoint
from webgguf.step import TOKEN

MAX_HEAD_WIDTH = 512


class Caches:
    """The KV caches that all entries share, each shaped (KV heads, cells, head width)."""

    def __init__(self, cells: int, dtype: str) -> None:
        self.cells = cells
        self.dtype = dtype
        self.by_name: dict[str, Value] = {}

    def get(self, name: str, heads: int, head: int) -> Value:
        return self.by_name.setdefault(name, Tensor(name, self.dtype, (heads, self.cells, head), "state").whole())


class Layers:
    def __init__(self, graph: Graph, file: Checkpoint, caches: Caches, batch: Value) -> None:
        self.graph = graph
        self.file = file
        self.caches = caches
        self.batch = batch
        self.count = file.count("block_count")
        self.width = file.count("embedding_length")
        self.vocabulary = file.shape("token_embd.weight")[0]
        self.epsilon = file.positive("attention.layer_norm_rms_epsilon")
        self.head = self._head_width()
        self.turns = self._rope_turns()
        if experts := file.option("expert_count", 0):
            raise UnsupportedError(f"this model has {experts} experts, and mixtures of experts are not supported")
        if 0 < (window := file.option("attention.sliding_window", 0)) < caches.cells:
            raise UnsupportedError(f"sliding-window attention is not supported: use a context of at most {window}")

    def embed(self) -> Value:
        table = self.file.weight("token_embd.weight", self.vocabulary, self.width)
        return self.graph.get_rows(table, self.batch.column(TOKEN))

    def logits(self, x: Value) -> Value:
        return self.linear(x, "output" if self.file.has("output.weight") else "token_embd", self.vocabulary)

    def add(self, x: Value, branch: Value) -> Value:
        return self.graph.map("add", x, branch)

    def norm(self, x: Value, name: str, width: int | None = None) -> Value:
        return self.graph.norm(x, self.file.weight(f"{name}.weight", width or x.width), self.epsilon)

    def linear(self, x: Value, name: str, outputs: int) -> Value:
        return self._biased(self.graph.matmul(x, self.file.weight(f"{name}.weight", outputs, x.width)), name)

    def qkv(self, x: Value, layer: int) -> list[Value]:
        heads = self.file.count("attention.head_count", layer=layer)
        kv_heads = self.file.count("attention.head_count_kv", heads, layer)
        if heads % kv_heads:
            raise FormatError(f"attention.head_count_kv ({kv_heads}) does not divide attention.head_count ({heads})")
        names = [f"blk.{layer}.attn_{part}" for part in "qkv"]
        widths = [heads * self.head, kv_heads * self.head, kv_heads * self.head]
        fused = f"blk.{layer}.attn_qkv"
        if not self.file.has(f"{fused}.weight"):
            return [self.linear(x, name, width) for name, width in zip(names, widths, strict=True)]
        parts = [self.graph.matmul(x, weight) for weight in self.file.split(f"{fused}.weight", widths, x.width)]
        if self.file.has(f"{fused}.bias"):
            return list(map(self.add, parts, self.file.split(f"{fused}.bias", widths)))
        return list(map(self._biased, parts, names))

    def rope(self, x: Value, adjacent: bool) -> Value:
        name = "rope_freqs.weight"
        factors = self.file.weight(name, self.turns.width) if self.file.has(name) else None
        return self.graph.rope(x, self.batch, self.turns, factors, self.head, adjacent)

    def attend(self, q: Value, k: Value, v: Value, layer: int) -> Value:
        keys, values = (self.caches.get(f"{kind}.{layer}", k.width // self.head, self.head) for kind in "kv")
        self.graph.cache_write(keys, k, self.batch)
        self.graph.cache_write(values, v, self.batch)
        scale = self.file.option("attention.scale", 0.0) or self.head**-0.5
        mixed = self.graph.attention(q, keys, values, self.batch, scale, consecutive=self.graph.rows > 1)
        return self.linear(mixed, f"blk.{layer}.attn_output", self.width)

    def feed_forward(self, x: Value, layer: int) -> Value:
        hidden = self.file.count("feed_forward_length", layer=layer)
        gate = self.linear(x, f"blk.{layer}.ffn_gate", hidden)
        up = self.linear(x, f"blk.{layer}.ffn_up", hidden)
        return self.linear(self.graph.map("silu_mul", gate, up), f"blk.{layer}.ffn_down", self.width)

    def _biased(self, y: Value, name: str) -> Value:
        return self.add(y, self.file.weight(f"{name}.bias", y.width)) if self.file.has(f"{name}.bias") else y

    def _head_width(self) -> int:
        head = self.file.count("attention.key_length", self.width // self.file.count("attention.head_count"))
        value_head = self.file.count("attention.value_length", head)
        if head != value_head or head % 4 or head > MAX_HEAD_WIDTH:
            raise UnsupportedError(
                f"heads have key width {head} and value width {value_head}; "
                f"they must be equal, a multiple of 4 and at most {MAX_HEAD_WIDTH}"
            )
        return head

    def _rope_turns(self) -> Value:
        """How far each pair turns from one position to the next."""
        scaling = self.file.option("rope.scaling.type", "linear")
        if scaling not in ("none", "linear"):
            raise UnsupportedError(f"rope scaling {scaling!r} is not supported; none, linear and rope_freqs are")
        if self.file.option("rope.scaling.attn_factor", 1.0) != 1:
            raise UnsupportedError("rope scaling with an attn_factor is not supported")
        factor = self.file.option("rope.scaling.factor", self.file.option("rope.scale_linear", 0.0))
        slowing = 2 * math.pi * (factor if scaling == "linear" and factor > 0 else 1)
        rotated = self.file.count("rope.dimension_count", self.head)
        if rotated % 2 or rotated > self.head:
            raise FormatError(f"rope.dimension_count is {rotated}, but must be even and at most {self.head}")
        base = self.file.positive("rope.freq_base", 10000.0)
        pairs = rotated // 2
        turns = struct.pack(f"<{pairs}f", *(base ** (-pair / pairs) / slowing for pair in range(pairs)))
        return self.file.constant("rope_turns", struct.unpack(f"<{pairs}I", turns))

"""What every lowering works with: the Program's memory and kernels, and how a shader finds its operands."""

from typing import NamedTuple

from webgguf.compiler.allocator import ALIGNMENT, Allocator, Rows
from webgguf.compiler.shaders import Shaders
from webgguf.errors import UnsupportedError
from webgguf.graph.entry import Kind
from webgguf.graph.ir import Node, Tensor, Value

THREADS = 64  # of the kernels in which a thread owns one element
MAX_PLANES = 4
SHORT_ROWS = 32


class Stored(NamedTuple):
    """Where a shader finds a weight: its type, and its planes' offsets in 16-byte words."""

    dtype: str
    planes: tuple[int, ...]

    @property
    def planes_vector(self) -> str:
        """The `vec4u` that a format's `load` takes."""
        if len(self.planes) > MAX_PLANES:
            raise UnsupportedError(f"{self.dtype} has {len(self.planes)} fields, and shaders take {MAX_PLANES} at most")
        return f"vec4u{self.planes + (0,) * (MAX_PLANES - len(self.planes))}"


class View(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, value: Value) -> "View":
        return cls(value.dtype, value.shape, value.strides, value.offset)


class Use(NamedTuple):
    """What a part is lowered for."""

    kind: Kind
    rows: int  # at most; a `step` often has far fewer
    deep: bool = False  # attention is split along the context

    @property
    def short(self) -> bool:
        """It is a few tokens of a prompt, too few for tiles of them to fill a device."""
        return self.kind == "prompt" and self.rows <= SHORT_ROWS

    @property
    def likely_rows(self) -> int:
        """What its tiles are sized for."""
        return min(self.rows, SHORT_ROWS // 2) if self.short else self.rows


class Target:
    """One part of an entry in the making."""

    def __init__(self, allocator: Allocator, shaders: Shaders, use: Use) -> None:
        self.allocator = allocator
        self.kernel = shaders.dispatch
        self.caps = shaders.caps if use.kind in ("prompt", "step") else shaders.caps_without_rounding
        self.use = use
        self.rows = use.rows

    def bind(self, node: Node, skip: tuple[str, ...] = ()) -> tuple[dict[str, int], dict[str, Stored]]:
        """The node's buffers by operand name. Its small weights share the binding `vectors`, and are located too."""
        operands = {name: value.tensor for name, value in node.operands.items() if name not in skip}
        vectors = {name: tensor for name, tensor in operands.items() if tensor.role == "weights"}
        buffers = {name: self.allocator.buffer(tensor) for name, tensor in operands.items() if name not in vectors}
        if not vectors:
            return buffers, {}
        buffers["vectors"], stored = self.pack([Rows.all_of(tensor) for tensor in vectors.values()])
        return buffers, dict(zip(vectors, stored, strict=True))

    def pack(self, members: list[Rows]) -> tuple[int, list[Stored]]:
        pack = self.allocator.pack(tuple(members))
        return pack.buffer, [
            Stored(rows.tensor.dtype, tuple(offset // ALIGNMENT for offset in planes))
            for rows, planes in zip(members, pack.planes, strict=True)
        ]

    def scratch(self, name: str, *shape: int) -> int:
        """A buffer of 32-bit elements that lasts as long as the node."""
        return self.allocator.buffer(Tensor(name, "f32", shape, "scratch"))

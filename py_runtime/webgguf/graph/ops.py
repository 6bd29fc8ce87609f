"""The one table of ops: what each reads, writes and takes as parameters.

Nodes are checked against it, compiler/encoding.py spells instructions from it, and native_backends/generate.py writes
the C structs from it. That runs where the package is not installed, so this file imports nothing of ours.

In a row, a name that ends in `?` may be absent. One that ends in `+` comes only from the compiler, so the op's NumPy
definition does not take it. A parameter is a whole number, unless a type follows it: `:float`, `:function` or `:list`.
"""

from collections.abc import Set
from typing import Literal, NamedTuple, get_args

# What `map` can do with `a` and `b`. `cap` is `b * tanh(a / b)`, and `f_mul` is `f(a) * b`.
# `gelu` is the approximation by tanh, and `gelu_erf` the exact one. `swiglu_oai` is `a * sigmoid(1.702 a) * (b + 1)`.
Function = Literal[
    "add", "sub", "mul", "div", "min", "max", "cap",
    "exp_mul", "silu_mul", "gelu_mul", "gelu_erf_mul", "sigmoid_mul", "swiglu_oai",
]  # fmt: skip
Scoring = Literal["softmax", "sqrt_softplus", "sigmoid"]  # of `route`
FUNCTIONS: tuple[str, ...] = ("no_function", *get_args(Function), *get_args(Scoring))

STREAMS = 4  # of a hyper-connected residual
MAX_PARTS = 4  # of a `project`
# Kernels have arrays of these sizes, so a model that needs more is refused.
MAX_HEAD_DIM = 512
MAX_EXPERTS = 1024
MAX_TAPS = 16
MAX_STATE_WIDTH = 256


class Field(NamedTuple):
    name: str
    type: str  # "view" for an operand
    optional: bool
    compiled: bool


class Op:
    """`part` is what each of the op's `MAX_PARTS` parts reads and writes. Their operands end in the part's number."""

    def __init__(self, reads: str, writes: str, parameters: str = "", part: "Op | None" = None) -> None:
        self.reads, self.writes = _fields(reads, "view"), _fields(writes, "view")
        self.parameters = _fields(parameters, "word")
        self.part = part
        inputs, outputs, self.operands = [*self.reads], [*self.writes], [*self.reads, *self.writes]
        if part:
            for number in range(MAX_PARTS):
                inputs += _numbered(part.reads, number)
                outputs += _numbered(part.writes, number)
                self.operands += _numbered(part.operands, number)
        self._inputs, self._outputs, self._parameters = map(_Names, (inputs, outputs, self.parameters))

    def accepts(self, inputs: Set[str], outputs: Set[str], parameters: Set[str]) -> bool:
        return (
            self._inputs.required <= inputs <= self._inputs.allowed
            and self._outputs.required <= outputs <= self._outputs.allowed
            and self._parameters.required <= parameters <= self._parameters.allowed
        )


class _Names:
    def __init__(self, fields: list[Field]) -> None:
        self.required = {field.name for field in fields if not field.optional}
        self.allowed = {field.name for field in fields}


def _fields(spelling: str, default_type: str) -> list[Field]:
    fields = []
    for word in spelling.split():
        name, _, type_name = word.partition(":")
        fields.append(Field(name.rstrip("?+"), type_name or default_type, name[-1] in "?+", name[-1] == "+"))
    return fields


def _numbered(fields: list[Field], number: int) -> list[Field]:
    return [field._replace(name=f"{field.name}{number}", optional=field.optional or number > 0) for field in fields]


_ROPE = "epsilon+:float magnitude:float head_dim adjacent start backwards"
_PROJECT = "epsilon?:float function?:function limit?:float"
_PART = Op("weight bias? tensor_scale? low? up?", "y")

# What models are written in. graph/builder.py says what each computes, and backends/reference defines it.
MODEL_OPS = {
    "get_rows": Op("table index", "y", "cyclic"),
    "set_rows": Op("source index", "target", "saturate"),
    "fill": Op("", "target", "value:float"),
    "copy": Op("source? batch", "target", "context"),
    "columns": Op("x", "y", "start count"),
    "map": Op("a b?", "y", "function:function limit:float"),
    "norm": Op("x weight residual+", "y", "epsilon:float"),
    "matmul": Op("x weight tensor_scale? low? up? gains?", "y"),
    "rope": Op("x x_norm+ batch turns factors?", "y", _ROPE),
    "locate": Op("batch shifts?", "y", "context ring ratio"),
    "attention": Op(
        "q keys values batch sinks? entries? chosen? ahead?", "y", "scale:float consecutive window ring spans+"
    ),
    "layer_norm": Op("x weight bias?", "y", "epsilon:float"),
    "packed_attention": Op("q keys values bounds", "y", "scale:float head_dim causal window"),
    "pool": Op("x bounds", "y"),
    "route": Op("logits bias? scales? table? batch?", "ids y", "scale:float function:function"),
    "matmul_id": Op("x weight ids? bias? tensor_scale?", "y"),
    "mix": Op("x weights residual+", "y"),
    "causal_conv": Op("x taps batch before? after? bias?", "ring y", "consecutive silu"),
    "gated_delta": Op("qkv alpha beta rates bias batch", "ring y", "epsilon:float consecutive"),
    "ssm_scan": Op("xbc dt gate rates bias skip batch", "ring y", "consecutive groups"),
    "compress": Op("x gate bias batch", "ring y", "consecutive ratio halves"),
    "index_score": Op("q weights keys batch", "y", "context ratio"),
    "top_k": Op("scores? batch", "y", "context ratio"),
    "hc_pre": Op("x m scale base", "shares+ y", "epsilon:float iterations+"),
    "hc_comb": Op("m scale base", "y", "epsilon:float iterations"),
    "hc_post": Op("branch x shares", "y"),
    "steer": Op("logits batch banned bias penalties", "counts y", "context"),
    "logprobs": Op("logits token", "y"),
    "sample": Op("batch history settings", "logits token"),
    "advance": Op("token settings", "batch history", "end_ids:list"),
}

# What compiler/fuse.py makes of them, and describes.
FUSED_OPS = {
    "project": Op("x norm? residual? ids? gains? stream? branch_norm?", "summed?", _PROJECT, _PART),
    "rope_store": Op("x x_norm? batch turns factors? k k_norm? v", "y keys values", _ROPE),
    "rope_attention": Op(
        "x x_norm? batch turns factors? k k_norm? v sinks?", "y keys values", f"{_ROPE} scale:float window ring"
    ),
}
OPS = MODEL_OPS | FUSED_OPS

# What the C core and the SYCL kernels run, in the order of their opcodes. Ops that share a row share a struct.
_CORE_PROJECT = Op("x norm? residual? ids? gains?", "", f"{_PROJECT} passes", _PART)
INSTRUCTIONS = {name: op for name, op in MODEL_OPS.items() if name not in ("matmul", "matmul_id")} | {
    "rope": FUSED_OPS["rope_store"],
    "project": _CORE_PROJECT,
    "project_id": _CORE_PROJECT,
    "interleave": Op("", "matrix", "block fields:list"),
}

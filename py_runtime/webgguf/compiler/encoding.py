"""Spells a call as the words that the C core reads. native_backends/include/instructions.h has the same layouts."""

import struct
from collections.abc import Iterator
from typing import get_args

from webgguf.compiler.fuse import MAX_PARTS
from webgguf.gguf.formats import FORMATS
from webgguf.graph.builder import Function
from webgguf.program import Call, Instruction, Operand

AXES = 4
ABSENT = (0,) * (3 + 2 * AXES)

# In opcode order: each op's operands, and then its attributes.
PROJECT = "x norm residual ids " + " ".join(f"weight{part} bias{part} y{part}" for part in range(MAX_PARTS))
LAYOUTS = {
    "interleave": ("matrix", "block fields"),
    "get_rows": ("table index y", "cyclic"),
    "set_rows": ("source index target", "saturate"),
    "fill": ("target", "value"),
    "copy": ("source batch target", "context"),
    "columns": ("x y", "start count"),
    "map": ("a b y", "function limit"),
    "norm": ("x weight residual y", "epsilon"),
    "project": (PROJECT, "epsilon function limit"),
    "project_id": (PROJECT, "epsilon function limit"),
    "rope": (
        "x x_norm y batch turns factors k k_norm v keys values",
        "epsilon magnitude head_dim adjacent start backwards",
    ),
    "locate": ("batch y", "context ring ratio"),
    "attention": ("q keys values batch sinks entries chosen y", "scale consecutive window ring spans"),
    "route": ("logits bias scales table batch ids y", "scale function"),
    "mix": ("x weights residual y", ""),
    "causal_conv": ("x taps batch before after ring y", "consecutive silu"),
    "gated_delta": ("qkv alpha beta rates bias batch ring y", "epsilon consecutive"),
    "compress": ("x gate bias batch ring y", "consecutive ratio halves"),
    "index_score": ("q weights keys batch y", "context ratio"),
    "top_k": ("scores batch y", "context ratio"),
    "hc_pre": ("x m scale base shares y", "epsilon iterations"),
    "hc_comb": ("m scale base y", "epsilon iterations"),
    "hc_post": ("branch x shares y", ""),
    "steer": ("logits batch banned bias penalties counts y", "context"),
    "logprobs": ("logits token y", ""),
    "sample": ("batch history settings logits token", ""),
    "advance": ("token settings batch history", "end_ids"),
}
FLOAT_ATTRIBUTES = ("value", "epsilon", "scale", "limit", "magnitude")
FUNCTIONS = (0, *get_args(Function), "softmax", "sqrt_softplus")  # 0 is for a node without one


def encode(call: Call) -> Instruction:
    operands, attributes = (names.split() for names in LAYOUTS[call.op])
    assert call.operands.keys() <= set(operands) and call.attrs.keys() <= set(attributes), call
    words = [word for name in operands for word in _view(call.operands.get(name))]
    words += [word for name in attributes for word in _attribute(name, call)]
    return Instruction(call.op, (list(LAYOUTS).index(call.op), 2 + len(words), *words))


def _view(operand: Operand | None) -> tuple[int, ...]:
    if operand is None:
        return ABSENT
    missing = AXES - len(operand.shape)
    shape, strides = (1,) * missing + operand.shape, (0,) * missing + operand.strides
    return (operand.buffer, FORMATS[operand.dtype].ggml_id, operand.offset, *shape, *strides)


def _attribute(name: str, call: Call) -> Iterator[int]:
    value = call.attrs.get(name, 0)
    if name in FLOAT_ATTRIBUTES:
        yield from struct.unpack("<I", struct.pack("<f", value))
    elif name == "function":
        yield FUNCTIONS.index(value)
    elif isinstance(value, tuple):
        yield from (len(value), *value)
    else:
        yield int(value)

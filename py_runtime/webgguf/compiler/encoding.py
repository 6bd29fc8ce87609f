"""Spells a call as the words that the C core reads. native_backends/include/instructions.h has the same layouts."""

import struct
from collections.abc import Iterator

from webgguf.gguf.formats import FORMATS
from webgguf.program import Call, Instruction, Operand

AXES = 4
ABSENT = (0,) * (3 + 2 * AXES)

# In opcode order: each op's operands, and then its attributes.
LAYOUTS = {
    "interleave": ("matrix", "block fields"),
    "get_rows": ("table index y", ""),
    "set_rows": ("source index target", "saturate"),
    "fill": ("target", "value"),
    "map": ("a b y", "gated"),
    "norm": ("x weight y", "epsilon"),
    "project": ("x norm residual weight0 bias0 y0 weight1 bias1 y1 weight2 bias2 y2", "epsilon gated"),
    "rope": ("x x_norm y batch turns factors k k_norm v keys values", "epsilon head adjacent"),
    "attention": ("q keys values batch y", "scale consecutive"),
    "sample": ("batch history settings logits token", ""),
    "advance": ("token settings batch history", "end_ids"),
}
FLOAT_ATTRIBUTES = ("value", "epsilon", "scale")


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
    elif isinstance(value, tuple):
        yield from (len(value), *value)
    else:
        yield int(value)

"""Spells a call as the words that the C core reads, in the layout that graph/ops.py gives its instruction."""

import struct
from typing import Any

from webgguf.compiler.core_sizes import AXES
from webgguf.gguf.formats import FORMATS
from webgguf.graph.ops import FUNCTIONS, INSTRUCTIONS
from webgguf.program import Call, Instruction, Operand

ABSENT = (0,) * (3 + 2 * AXES)
OPCODES = {name: opcode for opcode, name in enumerate(INSTRUCTIONS)}


def encode(call: Call) -> Instruction:
    op, operands, attrs = INSTRUCTIONS[call.op], dict(call.operands), dict(call.attrs)
    words: list[int] = []
    for field in op.operands:
        words += _view(operands.pop(field.name)) if field.name in operands else ABSENT
    for field in op.parameters:
        words += _parameter(field.type, attrs.pop(field.name)) if field.name in attrs else (0,)
    assert not operands and not attrs, f"the instruction {call.op} has no place for {[*operands, *attrs]}"
    return Instruction(call.op, (OPCODES[call.op], 2 + len(words), *words))


def _view(operand: Operand) -> tuple[int, ...]:
    missing = AXES - len(operand.shape)
    shape, strides = (1,) * missing + operand.shape, (0,) * missing + operand.strides
    return (operand.buffer, FORMATS[operand.dtype].ggml_id, operand.offset, *shape, *strides)


def _parameter(type_name: str, value: Any) -> tuple[int, ...]:
    if type_name == "float":
        return struct.unpack("<I", struct.pack("<f", value))
    if type_name == "function":
        return (FUNCTIONS.index(value),)
    if type_name == "list":
        return (len(value), *value)
    return (int(value),)

"""Lowers nodes to calls of ops, for executors that run ops themselves."""

from webgguf.compiler.allocator import Allocator, Rows
from webgguf.graph.ir import Node, Value
from webgguf.program import Call, Operand


def lower_to_calls(nodes: list[Node], allocator: Allocator) -> list[Call]:
    def operand(value: Value) -> Operand:
        tensor = value.tensor
        buffer = allocator.pack((Rows.all_of(tensor),)).buffer if tensor.role == "weights" else allocator.buffer(tensor)
        return Operand(buffer, tensor.dtype, value.shape, value.strides, value.offset, value.row_axis)

    return [
        Call(node.op, {name: operand(value) for name, value in node.operands.items()}, node.attrs)
        for node in allocator.walk(nodes)
    ]

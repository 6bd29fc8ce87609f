"""The table of ops against what must follow it. The C compiler holds the core and the SYCL host to it."""

import inspect
import subprocess
import sys

import pytest

from native_backends import generate
from webgguf.backends import reference
from webgguf.compiler.fuse import fuse
from webgguf.compiler.wgsl import LOWERINGS
from webgguf.graph.builder import Graph
from webgguf.graph.ir import Node, constant
from webgguf.graph.ops import INSTRUCTIONS, MODEL_OPS, OPS

X = constant("x", [1.0])


@pytest.mark.parametrize("name", MODEL_OPS)
def test_an_op_has_a_method_and_a_numpy_definition_that_takes_its_fields(name):
    op, arguments = MODEL_OPS[name], inspect.signature(reference.OPS[name]).parameters
    fields = [field for field in (*op.operands, *op.parameters) if not field.compiled]
    assert hasattr(Graph, name)
    assert set(arguments) == {field.name for field in fields}
    assert all(arguments[field.name].default is None for field in fields if field.optional)


def test_every_op_is_lowered():
    lowered = OPS.keys() - {"matmul", "matmul_id"}  # which become `project`
    assert reference.OPS.keys() == MODEL_OPS.keys()
    assert LOWERINGS.keys() == lowered
    # The first is a `rope` with more operands, and the second is made only for a GPU.
    assert INSTRUCTIONS.keys() >= lowered - {"rope_store", "rope_attention"}


@pytest.mark.parametrize(
    "inputs, outputs, attrs",
    [
        ({"x": X}, {"y": X}, {"epsilon": 0}),
        ({"x": X, "weight": X, "bias": X}, {"y": X}, {"epsilon": 0}),
        ({"x": X}, {"weight": X, "y": X}, {"epsilon": 0}),
        ({"x": X, "weight": X}, {"y": X}, {}),
    ],
)
def test_a_node_that_departs_from_its_row_is_refused(inputs, outputs, attrs):
    with pytest.raises(TypeError, match="a norm node"):
        Node("norm", inputs, outputs, attrs)


def test_so_is_one_that_a_fusion_rule_makes():
    graph = Graph(1)
    graph.norm(X, X, 0)
    with pytest.raises(TypeError, match="'gain'"):
        fuse(graph.nodes, [lambda _, node: node.inputs.update(gain=X)])


def test_the_header_needs_only_the_standard_library():
    script = f"import runpy; print(runpy.run_path({generate.__file__!r})['header'](), end='')"
    bare = subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True, capture_output=True, text=True)
    assert bare.stdout == generate.header()

"""Renders shader templates into a Program's kernels, each distinct variant once."""

import re
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2

from webgguf.compiler.template_cache import template_cache
from webgguf.errors import UnsupportedError
from webgguf.program import Caps, Dispatch, Kernel, Program

MAX_GROUPS = 65535  # along one axis of a dispatch
STORAGE = re.compile(r"^var<storage, (read|read_write)> (\w+):", re.MULTILINE)
PACKAGE = Path(__file__).parent.parent


@cache
def templates() -> jinja2.Environment:
    folders = [PACKAGE / "shaders", PACKAGE.parent.parent / "shaders"]  # in a wheel, and in a checkout
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        line_statement_prefix="#",
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        bytecode_cache=template_cache(),
        keep_trailing_newline=True,
    )


class Shaders:
    def __init__(self, program: Program, caps: Caps, sizes_only: bool = False) -> None:
        self.sizes_only = sizes_only  # the Program is only for planning memory, so nothing is rendered
        self.program = program
        self.caps = caps
        self.caps_without_rounding = replace(caps, packed_dot=False, matrix_side=0, cores=1)
        self._variants: dict[str, tuple[int, list[str]]] = {}
        self._indices: dict[str, int] = {}  # by source

    def dispatch(self, name: str, buffers: dict[str, int], grid: tuple[int, int, int], **params: Any) -> Dispatch:
        """`buffers` are named as in the shader, and `grid` is (x, y, rows a workgroup)."""
        if max(grid[:2]) > MAX_GROUPS:
            raise UnsupportedError(f"a tensor is too large for the {name} kernel: it needs a grid of {grid[:2]}")
        if self.sizes_only:
            return Dispatch(0, (), *grid)
        key = repr((name, params))
        if key not in self._variants:
            kernel, bindings = _render(name, templates().get_template(f"{name}.wgsl"), self.caps, Params(key, params))
            if kernel.source not in self._indices:
                self._indices[kernel.source] = len(self.program.kernels)
                self.program.kernels.append(kernel)
            self._variants[key] = self._indices[kernel.source], bindings
        index, bindings = self._variants[key]
        return Dispatch(index, tuple(buffers[binding] for binding in bindings), *grid)


@dataclass(frozen=True)
class Params:
    spelling: str
    values: dict[str, Any] = field(compare=False)


@lru_cache(128)  # the check of a new GPU asks for a model's kernels again
def _render(name: str, template: jinja2.Template, caps: Caps, params: Params) -> tuple[Kernel, list[str]]:
    """Numbers the bindings in the order declared, and enables just the features that the code uses."""
    source = re.sub(r"[ \t]*//.*", "", template.render(params.values, caps=caps))
    declared = STORAGE.findall(source)
    numbers = iter(range(len(declared)))
    source = STORAGE.sub(lambda line: f"@group(0) @binding({next(numbers)}) {line[0]}", source)
    if "subgroup_matrix" in source:  # a subgroup's offsets are its own, which the compiler cannot tell
        source = "diagnostic(off, chromium.subgroup_matrix_uniformity);\n" + source
        source = "enable chromium_experimental_subgroup_matrix;\n" + source
    if re.search(r"\bf16\b", source):
        source = "enable f16;\n" + source
    if caps.subgroup_directive and "subgroup" in source:
        source = "enable subgroups;\n" + source
    kernel = Kernel(name, source, tuple(access == "read_write" for access, _ in declared))
    return kernel, [binding for _, binding in declared]

"""Writes include/generated.h: the ops, formats and sizes that the Python package owns, as C and C++ read them.
It writes the files of grids.py too.

A wheel is built where the package is not installed, so each table's file is run on its own.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from runpy import run_path
from typing import Any

HERE = Path(__file__).resolve().parent
PACKAGE = HERE.parent / "py_runtime" / "webgguf"
HEADER = HERE / "include" / "generated.h"

OP_CONSTANTS = ("STREAMS", "MAX_PARTS", "MAX_HEAD_DIM", "MAX_EXPERTS", "MAX_TAPS")
STEP_CONSTANTS = ("NOT_FINITE", "PENALTY_WINDOW", "MOST_ALTERNATIVES")
MEMBERS = {
    "view": "View {0};",
    "word": "uint32_t {0};",
    "function": "uint32_t {0};",
    "float": "float {0};",
    "list": "uint32_t {0}_length; int32_t {0}[];",
}
PREAMBLE = """\
// Written by native_backends/generate.py at each build.
#pragma once

#include "core.h"
"""
VIEW = """
// Counted in elements, and padded on the left to `AXES` axes. An operand that is absent is all zeros.
typedef struct { uint32_t buffer, type, offset, shape[AXES], strides[AXES]; } View;
"""


def generate() -> None:
    """Another build may be reading a file, so each is replaced in one step, and only if it differs."""
    for path, text in {HEADER: header(), **run_path(str(HERE / "grids.py"))["files"]()}.items():
        if not (path.exists() and path.read_text("utf-8") == text):
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(text, "utf-8")
            partial.replace(path)


def header() -> str:
    modules = "graph/ops", "gguf/formats", "compiler/core_sizes", "step"
    ops, formats, sizes, step = (run_path(str(PACKAGE / f"{module}.py")) for module in modules)
    lines = [
        PREAMBLE,
        enum({name: value for name, value in sizes.items() if name.isupper()}),
        enum({name: ops[name] for name in OP_CONSTANTS}),
        enum({name: step[name] for name in STEP_CONSTANTS}),
        enum({name: number for number, name in enumerate(ops["FUNCTIONS"])}),
        *format_lines(formats["FORMATS"].values(), sizes["SLICE"]),
        VIEW,
        *instruction_lines(ops["INSTRUCTIONS"]),
    ]
    return "\n".join(lines) + "\n"


def format_lines(formats: Iterable[Any], slice_size: int) -> Iterator[str]:
    yield "\n// Types go by their GGUF ids."
    yield enum({form.name: form.ggml_id for form in formats})
    quantized = [form for form in formats if form.block > 1]
    yield "\n// Where each field starts in a block, and the block's size."
    for form in quantized:
        starts = {f"{form.name}_{name}": at for (name, _), at in zip(form.fields, form.field_starts, strict=True)}
        yield enum(starts | {f"{form.name}_bytes": form.block_bytes})
    yield "\n// Each format's name, and then the members of its `Format`. formats.h defines the last."
    rows = []
    for form in quantized:
        name, slices = form.name, form.block // slice_size
        rows.append(f"{name}, {form.ggml_id}, {slices}, {form.block_bytes}, {form.span}, {name.upper()}_BITS")
    yield table("QUANTIZED", rows)


def instruction_lines(instructions: Mapping[str, Any]) -> Iterator[str]:
    (part,) = {op.part for op in instructions.values() if op.part}
    yield struct("Part", part)
    names: dict[Any, str] = {}
    for name, op in instructions.items():
        if op not in names:
            names[op] = name.title().replace("_", "")
            yield struct(names[op], op)
    yield "\n// Each op has a struct, and a function of its name. The order gives the opcodes."
    yield table("OPS", (f"{name}, {names[op]}" for name, op in instructions.items()))
    yield f"enum Opcode {{ {', '.join(f'OP_{name}' for name in instructions)} }};"


def struct(name: str, op: Any) -> str:
    members = [MEMBERS[field.type].format(field.name) for field in (*op.reads, *op.writes)]
    if op.part:
        members.append("Part parts[MAX_PARTS];")
    members += [MEMBERS[field.type].format(field.name) for field in op.parameters]
    return f"typedef struct {{ {' '.join(members)} }} {name};"


def enum(values: Mapping[str, int]) -> str:
    return f"enum {{ {', '.join(f'{name.upper()} = {value}' for name, value in values.items())} }};"


def table(name: str, rows: Iterable[str]) -> str:
    return " \\\n  ".join([f"#define {name}(X)", *(f"X({row})" for row in rows)])


if __name__ == "__main__":
    generate()

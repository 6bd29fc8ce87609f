"""Keeps the page's latest Layout, since Pyodide takes half a second to compile one that a reload needs again."""

import pickle
from contextlib import suppress

from webgguf.engine.kept import keep, recall
from webgguf.engine.layout import Layout, Machine, lay_out
from webgguf.engine.options import LoadOptions
from webgguf.gguf.header import Header

NAME = "latest.layout"
build: str | None = None  # a digest of the package and its shaders, which only web/snapshot.py can vouch for


async def layout_for(header: Header, machine: Machine, options: LoadOptions, end_ids: tuple[int, ...]) -> Layout:
    if build is None:
        return lay_out(header, machine, options, end_ids)
    settings = {key: value for key, value in header.metadata.items() if not key.startswith("tokenizer.")}
    made_from = repr((build, settings, header.tensors, machine, options, end_ids)).encode() + b"\0"
    kept = await recall(NAME)
    if kept and kept.startswith(made_from):
        with suppress(pickle.UnpicklingError, EOFError):
            layout: Layout = pickle.loads(kept[len(made_from) :])
            return layout
    layout = lay_out(header, machine, options, end_ids)
    await keep(NAME, made_from + pickle.dumps(layout))
    return layout

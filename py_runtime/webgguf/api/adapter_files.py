"""From what a user gives as `lora` to a stack of adapters for their model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webgguf.api import runner
from webgguf.engine.adapters import Stack, stack_of
from webgguf.errors import Error, UnsupportedError
from webgguf.gguf.header import Header
from webgguf.gguf.source import FilePart, Source
from webgguf.lora import peft
from webgguf.lora.gguf_file import read_gguf_adapter
from webgguf.models.encoders import is_encoder
from webgguf.models.entries import trial_graph
from webgguf.progress import StageProgress, no_progress


def fetched(adapters: Mapping[str, Any], progress: StageProgress | None) -> dict[str, Path] | None:
    """Outside a browser."""
    from webgguf.sources.adapter import resolve_adapter

    return {name: resolve_adapter(source, progress or no_progress) for name, source in adapters.items()} or None


async def read_stack(sources: Mapping[str, Any], model: Header, cache: bool) -> Stack:
    if not sources:
        return Stack()
    if is_encoder(model):
        raise UnsupportedError(f"{model.name} is an encoder; LoRA is supported only for models that generate text")
    nodes, adapters = trial_graph(model).nodes, {}
    paired = next((node.attrs["head_dim"] for node in nodes if node.op == "rope" and node.attrs["adjacent"]), 0)
    for name, source in sources.items():
        weights, *config = await _files_of(source, cache)
        if config:
            adapters[name] = await peft.read_peft_adapter(f"the adapter {name!r}", config[0], weights, paired)
        else:
            adapters[name] = await read_gguf_adapter(weights, model)
    return stack_of(adapters, model, nodes)


async def _files_of(source: Any, cache: bool) -> list[Source]:
    """One GGUF file, or peft's weights and then its config."""
    if runner.IN_BROWSER and not (isinstance(source, str | Path) and Path(source).exists()):
        from webgguf.backends.browser import open_adapter

        return await open_adapter(str(source) if isinstance(source, Path) else source, cache)
    if not (path := Path(source)).is_dir():
        return [FilePart(path)]
    for name in peft.CONFIG, peft.WEIGHTS:
        if not (path / name).is_file():
            pickled = name == peft.WEIGHTS and (path / "adapter_model.bin").exists()
            advice = "; save it again with safe_serialization=True" if pickled else ""
            raise Error(f"{path} is no peft adapter: it lacks {name}{advice}")
    return [FilePart(path / peft.WEIGHTS), FilePart(path / peft.CONFIG)]

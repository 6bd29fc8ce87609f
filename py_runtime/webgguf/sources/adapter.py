"""Turns whatever names a LoRA adapter into a GGUF file or a peft folder on this disk."""

import os
from pathlib import Path

from webgguf.lora import peft
from webgguf.lora.gguf_file import check_adapter
from webgguf.progress import StageProgress
from webgguf.sources.fetch import origin_of, resolve


def resolve_adapter(source: str | os.PathLike[str], progress: StageProgress) -> Path:
    origin = origin_of(source)
    if isinstance(origin, Path):
        return origin
    if origin and isinstance(source, str) and origin[1] is None:  # a Hub name
        from webgguf.sources import hub

        return hub.adapter_of(origin[0], origin[2], progress, check_adapter)
    path = resolve(source, progress, check_adapter)
    return path.parent if path.name in (peft.CONFIG, peft.WEIGHTS) else path

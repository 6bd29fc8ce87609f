"""Where a site keeps its model's LoRA adapters."""

from collections.abc import Mapping
from pathlib import Path

from webgguf.lora import peft

FOLDER = "lora"


def adapter_urls(adapters: Mapping[str, Path]) -> dict[str, str] | None:
    """By number, since a name may be any text."""
    paths = enumerate(adapters.items())
    return {name: f"{FOLDER}/{index}{'/' if path.is_dir() else '.gguf'}" for index, (name, path) in paths} or None


def adapter_files(adapters: Mapping[str, Path]) -> dict[str, Path]:
    """By their addresses in the site."""
    files: dict[str, Path] = {}
    for name, url in (adapter_urls(adapters) or {}).items():
        path = adapters[name]
        files |= {url + each: path / each for each in (peft.CONFIG, peft.WEIGHTS)} if path.is_dir() else {url: path}
    return files

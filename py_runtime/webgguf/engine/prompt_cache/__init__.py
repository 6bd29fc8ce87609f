"""Keeps what slots have read, in host memory or on disk, so that a prompt is read once. See docs/storage.md."""

from webgguf.engine.prompt_cache.cache import PromptCache, open_prompt_cache
from webgguf.engine.prompt_cache.store import Disk

__all__ = ["Disk", "PromptCache", "open_prompt_cache"]

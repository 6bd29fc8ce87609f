"""A browser-first runtime for GGUF language models."""

from webgguf.api.loading import aload, load, load_tokenizer
from webgguf.api.model import Model, Piece, Usage
from webgguf.api.replies import Reply
from webgguf.chat.template import render_chat
from webgguf.errors import ContextError, DeviceError, Error, FormatError, UnsupportedError

__all__ = [
    "ContextError",
    "DeviceError",
    "Error",
    "FormatError",
    "Model",
    "Piece",
    "Reply",
    "UnsupportedError",
    "Usage",
    "aload",
    "load",
    "load_tokenizer",
    "render_chat",
]

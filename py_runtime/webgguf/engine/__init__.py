"""Compiles a model for an executor, and generates token ids or encodes texts with it."""

from webgguf.engine.options import LoadOptions
from webgguf.engine.protocol import EncoderLike, EngineLike, Info, Logprob, Step, Text
from webgguf.engine.scheduler import Engine
from webgguf.engine.start import start_engine
from webgguf.step import Sampling, Steering

__all__ = [
    "EncoderLike",
    "Engine",
    "EngineLike",
    "Info",
    "LoadOptions",
    "Logprob",
    "Sampling",
    "Steering",
    "Step",
    "Text",
    "start_engine",
]

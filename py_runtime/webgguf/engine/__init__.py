"""Compiles a model for an executor and generates token ids with it."""

from webgguf.engine.options import LoadOptions
from webgguf.engine.protocol import EngineLike, Info, Logprob, Step
from webgguf.engine.scheduler import Engine
from webgguf.engine.start import start_engine
from webgguf.step import Sampling, Steering

__all__ = ["Engine", "EngineLike", "Info", "LoadOptions", "Logprob", "Sampling", "Steering", "Step", "start_engine"]

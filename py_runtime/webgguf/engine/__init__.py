"""Compiles a model for an executor and generates token ids with it."""

from webgguf.engine.generation import Engine
from webgguf.engine.protocol import EngineLike, Info, Step
from webgguf.engine.start import start_engine
from webgguf.step import Sampling

__all__ = ["Engine", "EngineLike", "Info", "Sampling", "Step", "start_engine"]

"""Compiles a model for an executor and generates token ids with it."""

from webgguf.engine.generation import Engine
from webgguf.engine.protocol import EngineLike, Info, Logprob, Step
from webgguf.engine.start import start_engine
from webgguf.step import Sampling, Steering

__all__ = ["Engine", "EngineLike", "Info", "Logprob", "Sampling", "Steering", "Step", "start_engine"]
